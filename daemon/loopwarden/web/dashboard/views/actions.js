// The answers that the daemon offers, each confirmed in a dialog. What they do is told in the daemon's words.

import { Refusal, post } from "../api.js";
import { copy } from "../clipboard.js";
import { showDialog, toast } from "../dialog.js";
import { h } from "../dom.js";
import { refreshInbox, refreshOpenLoop } from "../reading.js";
import { state } from "../state.js";
import { loopNamed, prose, quoted } from "./parts.js";

export function itemButtons(item) {
  const path = (action) => `v1/inbox/${encodeURIComponent(item.id)}/${action}`;
  return item.offers.map((offer, at) => button(offer, item, path, at === 0));
}

/** Every button of the open loop's page. */
export function loopButtons(loop) {
  const { offers = [], item, evidence } = state.answers.value ?? {};
  const path = (action) => `v1/answers/${action}?${new URLSearchParams({ loop: loop.loop })}`;
  return offers.map((offer, at) => button(offer, { ...loop, evidence }, path, at === 0 && item));
}

/** What holds an item, or the open loop, and the command that a person must run. */
export function whatHolds({ held, command } = state.answers.value ?? {}) {
  const onclick = async () =>
    toast((await copy(command)) ? "The command is copied." : "The browser refused to copy.");
  return (
    held &&
    h(
      "div.held",
      h("p", prose(held), command && [" ", h("button", { onclick }, "Copy command")]),
      command && quoted(command),
    )
  );
}

function button(offer, subject, path, isFirst) {
  const primary = isFirst && !["dismiss", "wrong"].includes(offer.action);
  const onclick = () => ask(offer, subject, path(offer.action));
  return h(
    "button",
    { key: `${subject.id} ${offer.action}`, class: primary && "primary", title: offer.effect, onclick },
    offer.label,
  );
}

function ask(offer, subject, path) {
  const loop = loopNamed(subject.loop);
  const name = loop?.short ?? subject.loop;
  const extending = offer.action === "extend";
  const present = loop?.contract?.max;
  const max = { type: "number", name: "max", required: true, min: (present ?? 0) + 1, value: offer.max };
  const reason = { name: "reason", required: extending, maxlength: 4096, autocomplete: "off", autofocus: true };
  showDialog(
    `${offer.label}: ${name}`,
    [
      subject.summary && h("p", prose(subject.summary)),
      offer.action === "approve" && subject.gate && quoted(subject.evidence[0] ?? subject.gate),
      h("p.faint", prose(offer.effect)),
      extending && h("label", `Iterations in all${present ? ` (now ${present})` : ""}`, h("input", max)),
      h(
        "label",
        `Reason${offer.reaches_agent ? ", which the agent reads" : ""}${extending ? "" : " (optional)"}`,
        h("input", reason),
      ),
    ],
    {
      confirm: offer.label,
      async act({ reason, max }) {
        const { result, outcome } = await post(path, { reason, max: max && Number(max) }).finally(() => {
          refreshInbox();
          refreshOpenLoop();
        });
        if (outcome?.status === "rejected") throw new Refusal(result);
        return `${name}: ${(result || outcome.reason).replaceAll("`", "")}`;
      },
    },
  );
}
