// A loop's notices, and who has heard each.

import { h } from "../dom.js";
import { clock, counted, day } from "../format.js";
import { state } from "../state.js";
import { empty, fetched, firstOf, icon, prose, section, when } from "./parts.js";

const HOW = { given: "Given to", acknowledged: "Acknowledged by" };
const SENT = {
  delivered: "Delivered by the sink",
  retrying: "Still undelivered after a failure at the sink",
  failed: "Given up by the sink",
};

export function notices() {
  const count = state.heard.value?.notices.length;
  return section(
    "Notices",
    count > 0 && `${counted(count, "notice")}, newest first`,
    fetched(state.heard, list),
  );
}

function list({ notices: all }) {
  const [rows, more] = firstOf("heard", all, 5);
  const none = empty("No recent notice", "A warning, a stop or a failure is listed here with who heard it.");
  return h("div.card", rows.length ? h("ol.ruled.heard", rows.map(row)) : none, more);
}

function row(notice) {
  return h(
    "li.line",
    { key: notice.id },
    when(notice.time, day(notice.time) === day(Date.now()) ? clock : day),
    h("span", { role: "img", "aria-label": notice.kind, title: notice.kind }, icon(notice.kind)),
    h("div", h("p", prose(notice.summary)), hearers(notice)),
  );
}

/** Who has heard the notice that announced the loop's present verdict. */
export function hearersOfVerdict(loop) {
  const notice = state.heard.value?.notices.find(({ id }) => id === loop.notice);
  return notice ? hearers(notice) : null;
}

function hearers({ heard, sinks, complete }) {
  const sentence = (words, name, time, cause) => [
    `${words} `,
    h("span.name", name),
    " ",
    when(time),
    cause && [": ", prose(cause.replace(/\.$/, ""))],
    ". ",
  ];
  const unheard = !heard.length && !sinks.some((sink) => sink.state === "delivered");
  return h(
    "p.hearers",
    complete && unheard && "Nobody is known to have heard this. ",
    heard.map(({ who, how, time }) => sentence(HOW[how], who, time)),
    sinks.map((each) => sentence(SENT[each.state], each.sink, each.time, each.cause)),
    !complete && "Who heard it at the time is no longer kept.",
  );
}
