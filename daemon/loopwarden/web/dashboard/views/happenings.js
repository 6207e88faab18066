// The notices of the period: counted, drawn along it, and listed.

import { h } from "../dom.js";
import { HOUR, clock, day, number } from "../format.js";
import { KEPT_NOTICES } from "../live.js";
import { PERIODS, period } from "../places.js";
import { state, visibleLoops } from "../state.js";
import { empty, firstOf, icon, loopLink, prose, section, when } from "./parts.js";

const TALLIES = {
  escalate: "escalated",
  stop: "stopped",
  warn: "warned",
  failure: "turned red",
  resolved: "resolved",
  done: "done",
};
const COLUMNS = 48;

const periodLength = () => parseInt(period()) * (period().endsWith("d") ? 24 : 1) * HOUR;

export function happenings() {
  const start = Date.now() - periodLength();
  const loops = new Set(visibleLoops().map(({ loop }) => loop));
  const notices = state.notices
    .filter((notice) => Date.parse(notice.time) >= start && !notice.repeats && notice.kind !== "digest")
    .filter((notice) => !state.mine || notice.kind === "health" || loops.has(notice.loop))
    .sort((a, b) => Date.parse(b.time) - Date.parse(a.time));
  const cut = state.notices.length === KEPT_NOTICES && Date.parse(state.notices.at(-1).time) > start;
  const [rows, more] = firstOf("notices", notices, 30);
  return section(
    "What happened",
    null,
    h(
      "div.card",
      notices.length
        ? [tallies(notices), strip(notices, start), h("ol.notices", rows.map(noticeRow)), more]
        : empty("All quiet", `There was no notice in the last ${PERIODS[period()]}.`),
    ),
    cut &&
      h(
        "p.faint",
        `These are the latest ${number(KEPT_NOTICES)} notices; `,
        h("code", "loopwarden digest"),
        " counts them all.",
      ),
  );
}

function tallies(notices) {
  return h(
    "ul.tallies",
    Object.entries(TALLIES).map(([kind, word]) => {
      const count = notices.filter((notice) => notice.kind === kind).length;
      return h(
        "li",
        { class: count ? "" : "faint" },
        h("strong", number(count)),
        " ",
        h("span", icon(kind), word),
      );
    }),
  );
}

/** The notices along the period, stacked by kind. */
function strip(notices, start) {
  const length = periodLength();
  const columns = Array.from({ length: COLUMNS }, () => []);
  for (const { time, kind } of notices) {
    const column = Math.min(COLUMNS - 1, Math.floor(((Date.parse(time) - start) / length) * COLUMNS));
    if (kind in TALLIES) columns[column].push(kind);
  }
  const tallest = Math.max(3, ...columns.map((kinds) => kinds.length));
  const stack = (kinds) =>
    [...new Set(kinds)].sort().map((kind) => {
      const count = kinds.filter((each) => each === kind).length;
      return h("i", { "data-tone": kind, "--share": count / tallest, title: `${count} ${TALLIES[kind]}` });
    });
  const label = length > 24 * HOUR ? day : clock;
  return h(
    "div.strip",
    { "aria-hidden": "true" },
    h(
      "div.columns",
      columns.map((kinds) => h("div", stack(kinds))),
    ),
    h(
      "div.axis",
      [0, 1, 2, 3].map((quarter) => h("span", label(start + (quarter * length) / 4))),
      h("span", "now"),
    ),
  );
}

function noticeRow(notice) {
  const recent = Date.now() - Date.parse(notice.time) < 24 * HOUR;
  return h(
    "li",
    { key: notice.id },
    when(notice.time, recent ? clock : day),
    h("span", { role: "img", "aria-label": notice.kind, title: notice.kind }, icon(notice.kind)),
    loopLink(notice.loop),
    h("span.says", prose(notice.summary)),
  );
}
