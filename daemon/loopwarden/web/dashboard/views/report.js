// The report of a stuck loop: the gist, the whole text, and the prompt for another model.

import { copy } from "../clipboard.js";
import { toast } from "../dialog.js";
import { h } from "../dom.js";
import { capital } from "../format.js";
import { facts, prose, quoted, section } from "./parts.js";

export function copyPrompt(prompt) {
  async function onclick() {
    toast(
      (await copy(prompt))
        ? "The prompt is copied."
        : "The browser refused to copy. The prompt is in the report below.",
    );
  }
  return h("button", { id: "copy-prompt", onclick }, "Copy prompt");
}

export function reportSection({ package: found, markdown, prompt }) {
  const { pattern, classification, collaborator, fallback, request } = found;
  const list = (rows) =>
    rows.length > 0 &&
    h(
      "ul",
      rows.map((row) => h("li", row)),
    );
  const named = ({ name, contact }) => (contact ? `${name} (${contact})` : name);
  const fold = (heading, text) => h("details", h("summary.line", heading), quoted(text));
  return section(
    "Report",
    !found.complete && "its earliest events are no longer kept",
    h(
      "div.card.package",
      facts({
        Pattern: pattern.meaning && prose(capital(pattern.meaning)),
        Evidence: found.evidence.length > 0 && quoted(found.evidence.join("\n")),
        "Never fixed": list(pattern.never_fixed.map((id) => h("code", id))),
        Fixed: list(pattern.fixed.map((id) => h("code", id))),
        "Newly broken": list(pattern.broken.map((id) => h("code", id))),
        Class: [h("strong", capital(classification.name)), ": ", prose(classification.reason)],
        "Whom to ask": `${named(collaborator)}${fallback ? `, or else ${named(fallback)}` : ""}`,
        Request: prose(request.help),
        Asked: list(
          found.consultations.map((asked) => [
            `${asked.collaborator}: ${asked.state}`,
            asked.answer && quoted(asked.answer),
          ]),
        ),
        "Seen before": list(
          found.seen_before.map(({ solution, likeness }) => [
            solution.text,
            " ",
            h("span.faint", `(${likeness})`),
          ]),
        ),
        "What to do": list(
          found.steps.map(({ text, command }) => [prose(text), command && h("code.command", command)]),
        ),
      }),
      fold("The prompt", prompt),
      fold("The whole report, as Markdown", markdown),
    ),
  );
}
