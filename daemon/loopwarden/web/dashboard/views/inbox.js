// What waits for a person.

import { h } from "../dom.js";
import { counted } from "../format.js";
import { state } from "../state.js";
import { itemButtons, whatHolds } from "./actions.js";
import { badge, empty, fetched, firstOf, loopLink, prose, quoted, when } from "./parts.js";

const TONES = { escalation: "escalate", stopped: "stop" };

export const waiting = () => state.inbox.value?.items ?? [];

export function inboxPage() {
  const { value, error } = state.inbox;
  const whose = state.mine ? " of yours" : "";
  return [
    h(
      "header.headline",
      h("h1", "Inbox"),
      waiting().length > 0 && h("p", `${counted(waiting().length, "item")}${whose}, oldest first.`),
    ),
    value && error && h("p.error", `The inbox could not be read, so this may be out of date: ${error}`),
    fetched(state.inbox, ({ items }) => {
      if (!items.length) return !error && h("div.card.items", nothingWaits());
      const [rows, more] = firstOf("inbox", items, 50);
      return h(
        "div.card.items",
        rows.map((item) => inboxItem(item, true)),
        more,
      );
    }),
  ];
}

const nothingWaits = () =>
  empty(
    state.mine ? "Nothing of yours is in the inbox" : "The inbox is empty",
    "Escalations, stopped runs, gates, pilots and blocked items wait here for a person.",
  );

export function inboxItem(item, withEvidence) {
  // Nobody should approve a gate without having seen the command, which comes first in its evidence.
  const evidence = withEvidence ? item.evidence : item.evidence.slice(0, item.gate ? 1 : 0);
  return h(
    "article.item",
    { key: item.id },
    h(
      "header",
      loopLink(item.loop),
      badge(TONES[item.kind] ?? "ok", item.kind),
      when(item.time),
      item.loop_owner && h("span.faint", item.loop_owner),
    ),
    h("p", prose(item.summary)),
    h("div.actions", itemButtons(item)),
    evidence.some(Boolean) && quoted(evidence.join("\n")),
    whatHolds(item),
  );
}
