// What needs a person, and what happened while they were away.

import { h } from "../dom.js";
import { HOUR, clock, counted, day, number } from "../format.js";
import { KEPT_NOTICES } from "../live.js";
import { state, update } from "../state.js";
import { faults } from "./health.js";
import { inboxItem, waiting } from "./inbox.js";
import { empty, firstOf, icon, loopLink, prose, section, when } from "./parts.js";

const WINDOWS = { 12: "12 hours", 24: "24 hours", 168: "7 days" };
const TALLIES = {
  escalate: "escalated",
  stop: "stopped",
  warn: "warned",
  failure: "turned red",
  resolved: "resolved",
  done: "done",
};
const COLUMNS = 48;
const MOST_ITEMS = 4;

export function overviewPage() {
  const items = waiting();
  if (!state.loops.length && !items.length) return welcome();
  return [
    h("header.headline", h("h1", headline(items.length)), h("p", standing())),
    items.length > 0 &&
      section(
        "Waiting for you",
        h(
          "a",
          { href: "#/inbox" },
          items.length > MOST_ITEMS ? `All ${number(items.length)} in the inbox` : "See the evidence",
        ),
        h(
          "div.card.items",
          items.slice(0, MOST_ITEMS).map((item) => inboxItem(item, false)),
        ),
      ),
    happenings(),
  ];
}

function headline(count) {
  // Until the inbox has answered, "nothing" would be a guess.
  if (!state.inbox.value) return state.inbox.error ? "The inbox could not be read" : "Looking…";
  return count ? `${counted(count, "thing needs", "things need")} you` : "Nothing needs you";
}

function standing() {
  const count = (verdict) => state.loops.filter((loop) => loop.verdict === verdict).length;
  const words = { escalate: "escalated", stop: "stopped", warn: "warned", ok: "on track", done: "done" };
  const parts = Object.entries(words).filter(([verdict]) => count(verdict));
  const broken = faults().length;
  return [
    `${counted(state.loops.length, "loop")}: ${parts.map(([verdict, word]) => `${number(count(verdict))} ${word}`).join(", ")}. `,
    broken > 0 && h("a", { href: "#/health" }, `${counted(broken, "part is", "parts are")} not working.`),
  ];
}

function happenings() {
  const start = Date.now() - state.hours * HOUR;
  const notices = state.notices
    .filter((notice) => Date.parse(notice.time) >= start && !notice.repeats && notice.kind !== "digest")
    .sort((a, b) => Date.parse(b.time) - Date.parse(a.time));
  const cut = state.notices.length === KEPT_NOTICES && Date.parse(state.notices.at(-1).time) > start;
  const [rows, more] = firstOf("notices", notices, 30);
  return section(
    "What happened",
    h(
      "div.segments",
      { role: "group", "aria-label": "Period" },
      Object.entries(WINDOWS).map(([hours, text]) =>
        h(
          "button",
          { "aria-pressed": String(state.hours === +hours), onclick: () => update({ hours: +hours }) },
          text,
        ),
      ),
    ),
    h(
      "div.card",
      notices.length
        ? [tallies(notices), strip(notices, start), h("ol.notices", rows.map(noticeRow)), more]
        : empty("All quiet", `There was no notice in the last ${WINDOWS[state.hours]}.`),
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
  const length = state.hours * HOUR;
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
  const label = state.hours > 24 ? day : clock;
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

function welcome() {
  const ways = {
    "loopwarden init": "Set up the repository that you are in",
    "loopwarden install claude-code": "Guard an agent; also codex, gemini-cli, opencode, copilot-cli and cursor",
    "loopwarden watch add .": "Watch a folder for edits that go round in circles",
  };
  return [
    h(
      "header.headline",
      h("h1", "Nothing to watch yet"),
      h("p", "The daemon is running. Give it some work, and loops appear here as they happen."),
    ),
    h(
      "dl.card.ways",
      Object.entries(ways).map(([command, does]) => h("div", h("dt", h("code", command)), h("dd", does))),
    ),
  ];
}
