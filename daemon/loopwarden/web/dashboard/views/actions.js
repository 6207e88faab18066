// What a person can decide, each asked for in a dialog and put on record with its reason.

import { post } from "../api.js";
import { showDialog } from "../dialog.js";
import { h } from "../dom.js";
import { capital } from "../format.js";
import { refreshInbox } from "../reading.js";
import { loopNamed, prose } from "./parts.js";

const ACTIONS = {
  resume: { done: "Resumed", effect: "The loop goes on, and its counters start again." },
  wrong: {
    label: "False alarm",
    done: "Called wrong",
    effect: "The verdict is lifted, and this rule stays quiet about the same thing for the rest of the episode.",
  },
  extend: { done: "Extended", effect: "The loop gets more iterations." },
  approve: { done: "Approved", effect: "The work that waits for this goes ahead." },
  retry: { done: "Retrying", effect: "The work is tried again." },
  dismiss: { done: "Dismissed", effect: "It leaves the inbox. An escalated loop stays halted." },
};
const MORE_ITERATIONS = 2;

const labelOf = (action) => ACTIONS[action].label ?? capital(action);

export function itemButtons(item) {
  const send = (action, grounds) => post(`v1/inbox/${encodeURIComponent(item.id)}/${action}`, grounds);
  return item.actions.map((action, at) => button(action, item, send, at === 0 && action !== "dismiss"));
}

/** For a loop that has no item in the inbox. */
export const loopButton = (action, loop) =>
  button(action, loop, (type, grounds) => emit(type, loop, grounds), false);

async function emit(type, { loop }, grounds) {
  const { outcomes } = await post("v1/events", {
    type,
    loop,
    actor: "person",
    source: "dashboard",
    ...grounds,
  });
  if (outcomes[0].status !== "counted") throw new Error(outcomes[0].reason);
}

function button(action, subject, send, primary) {
  const onclick = () => ask(action, subject, send);
  return h(
    "button",
    { key: `${subject.id} ${action}`, class: primary && "primary", onclick },
    labelOf(action),
  );
}

function ask(action, subject, send) {
  const loop = loopNamed(subject.loop);
  const name = loop?.short ?? subject.loop;
  const extending = action === "extend";
  const present = loop?.contract?.max;
  const max = { type: "number", name: "max", required: true, min: (present ?? 0) + 1 };
  showDialog(
    `${labelOf(action)}${ACTIONS[action].label ? ":" : ""} ${name}`,
    [
      subject.summary && h("p", prose(subject.summary)),
      h("p.faint", ACTIONS[action].effect),
      extending &&
        h(
          "label",
          `Iterations in all${present ? ` (now ${present})` : ""}`,
          h("input", { ...max, value: (present ?? loop?.iterations ?? 0) + MORE_ITERATIONS }),
        ),
      h(
        "label",
        extending ? "Reason" : "Reason (optional)",
        h("input", {
          name: "reason",
          required: extending,
          maxlength: 4096,
          autocomplete: "off",
          autofocus: true,
        }),
      ),
    ],
    {
      confirm: labelOf(action),
      async act({ reason, max }) {
        await send(action, { reason, max: max && Number(max) }).finally(refreshInbox);
        return `${ACTIONS[action].done}: ${name}`;
      },
    },
  );
}
