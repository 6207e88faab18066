// What was tried, newest first, each with its diff and its result.

import { h } from "../dom.js";
import { counted, number, span } from "../format.js";
import { diff } from "./diff.js";
import { badge, facts, firstOf, quoted, section } from "./parts.js";

const TONES = { pass: "done", better: "done", worse: "stop", tampered: "warn" };

/** How an attempt went, in a word and a tone. A result bought by weakening the check is no success. */
export function ending({ tampering, result, trend }) {
  const measured = result === "pass" ? result : (trend ?? result ?? "not checked");
  const word = tampering.length ? "tampered" : measured;
  return { word, tone: TONES[word] ?? "quiet" };
}

export function attempts({ attempts: all }) {
  if (!all.length) return null;
  const [rows, more] = firstOf("attempts", [...all].reverse(), 10);
  return section(
    "Attempts",
    counted(all.length, "attempt"),
    h("div.card", h("ol.attempts", rows.map(attempt)), more),
  );
}

function attempt(tried, at) {
  const { approach, files, sha, failure, seconds } = tried;
  const what = approach || files.join(", ") || sha?.slice(0, 7) || "no change was seen";
  const { word, tone } = ending(tried);
  const weakened = tried.tampering.map(({ path, kind }) => `${path} (${kind})`).join(", ");
  return h(
    "li",
    { key: `${tried.number} ${tried.started}` },
    h(
      "details",
      { open: at === 0 },
      h(
        "summary.line",
        h("span.ordinal", tried.number),
        h("span.subject", what),
        h("span.result", measure(tried), badge(tone, word)),
        h("span.actor", seconds >= 1 && span(seconds * 1000)),
      ),
      facts({
        Hypothesis: tried.hypothesis,
        Learning: tried.learning,
        Files: approach && files.join(", "),
        "Weakened the check": weakened,
      }),
      tried.diff ? diff(tried.diff) : h("p.faint", "The text of this change was not seen."),
      failure?.failures.length > 0 &&
        quoted(failure.failures.map(({ id, message }) => `${id}  ${message}`).join("\n")),
    ),
  );
}

function measure({ score, failing }) {
  if (score !== null) return `score ${number(score)}`;
  return failing ? `${number(failing)} failing` : null;
}
