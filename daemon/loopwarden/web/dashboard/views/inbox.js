// What waits for a person.

import { h } from "../dom.js";
import { counted } from "../format.js";
import { state } from "../state.js";
import { itemButtons } from "./actions.js";
import { badge, empty, fetched, firstOf, loopLink, prose, quoted, when } from "./parts.js";

export const waiting = () => state.inbox.value?.items ?? [];

export function inboxPage() {
  return [
    h(
      "header.headline",
      h("h1", "Inbox"),
      waiting().length > 0 && h("p", `${counted(waiting().length, "item")}, oldest first.`),
    ),
    fetched(state.inbox, ({ items }) => {
      const [rows, more] = firstOf("inbox", items, 50);
      const none = empty(
        "Nothing needs you",
        "Escalations, gates, pilots and blocked items wait here for a person.",
      );
      return h("div.card.items", rows.length ? rows.map((item) => inboxItem(item, true)) : none, more);
    }),
  ];
}

export function inboxItem(item, withEvidence) {
  return h(
    "article.item",
    { key: item.id },
    h(
      "header",
      loopLink(item.loop),
      badge(item.kind === "escalation" ? "escalate" : "ok", item.kind),
      when(item.time),
    ),
    h("p", prose(item.summary)),
    h("div.actions", itemButtons(item)),
    withEvidence && item.evidence.length > 0 && quoted(item.evidence.join("\n")),
  );
}
