// What needs a person, and what happened while they were away.

import { h } from "../dom.js";
import { counted, number, receiptLines } from "../format.js";
import { address } from "../places.js";
import { isCurrent, state, visibleLoops } from "../state.js";
import { standingOf } from "../verdicts.js";
import { periodSwitch } from "./filters.js";
import { happenings } from "./happenings.js";
import { diagnosed, notWorking } from "./health.js";
import { inboxItem, waiting } from "./inbox.js";
import { fetched, firstOf, icon, loopLink, prose, section, when } from "./parts.js";

const STANDINGS = {
  escalate: "escalated",
  stop: "stopped",
  warn: "warned",
  failure: "failing",
  ended: "ended",
  ok: "on track",
  done: "done",
};
/** The digest's groups of loops that fail with no agent's turn to end, such as a schedule. */
const FAILING = ["failing", "flapping"];
const MOST_ITEMS = 4;
const MOST_LINES = 5;

export function overviewPage() {
  const items = waiting();
  const unused = !state.loops.length && !items.length && !diagnosed("broken").length;
  if (unused && !doubt()) return welcome();
  return [
    h("header.headline.with-switch", h("h1", headline()), periodSwitch(), h("p", standing())),
    items.length > 0 &&
      section(
        "Waiting for you",
        h(
          "a",
          { href: address("inbox") },
          items.length > MOST_ITEMS ? `All ${number(items.length)} in the inbox` : "See the evidence",
        ),
        h(
          "div.card.items",
          items.slice(0, MOST_ITEMS).map((item) => inboxItem(item, false)),
        ),
      ),
    h("div.endings", fetched(state.digest, endings)),
    happenings(),
  ];
}

/** Why the page cannot say how things stand now, or null. */
function doubt() {
  if (state.connection === "lost") return "This page is out of date";
  if (state.inbox.error) return "The inbox could not be read";
  if (state.diagnoses.error && !waiting().length) return "The daemon's health is unknown";
  const known = isCurrent(state.inbox) && (waiting().length || isCurrent(state.diagnoses));
  return known ? null : "Looking…";
}

const count = (standing) => visibleLoops().filter((loop) => standingOf(loop) === standing).length;

function headline() {
  if (doubt()) return doubt();
  if (waiting().length) return `${counted(waiting().length, "thing needs", "things need")} you`;
  if (diagnosed("broken").length) return notWorking(diagnosed("broken").length);
  // A stop has no item in the inbox, and neither has an escalation that was dismissed.
  const halted = count("escalate") + count("stop");
  if (halted) return `${counted(halted, "loop is", "loops are")} halted`;
  return state.mine ? "Nothing of yours needs you" : "Nothing needs you";
}

function standing() {
  const parts = Object.entries(STANDINGS).filter(([each]) => count(each));
  const words = parts.map(([each, word]) => `${number(count(each))} ${word}`).join(", ");
  const broken = diagnosed("broken").length;
  return [
    `${counted(visibleLoops().length, "loop")}${state.mine ? " of yours" : ""}${words && `: ${words}`}. `,
    broken > 0 && h("a", { href: address("health") }, `${notWorking(broken)}.`),
  ];
}

function endings({ digest }) {
  const lines = Object.entries(digest.groups)
    .flatMap(([group, each]) => each.filter((line) => line.receipt || (line.red && FAILING.includes(group))))
    .sort((a, b) => Date.parse(b.time) - Date.parse(a.time));
  const { red = [], others = [] } = Object.groupBy(lines, (line) => (line.red ? "red" : "others"));
  return [
    endingList("Ended red", "The last check failed", "failure", red),
    endingList("Receipts", "Changes that no test proves", "note", others),
  ];
}

function endingList(heading, meaning, shape, lines) {
  const [rows, more] = firstOf(heading, lines, MOST_LINES);
  const row = (line) =>
    h(
      "li",
      { key: line.loop },
      icon(shape),
      loopLink(line.loop),
      h(
        "div.says",
        (line.receipt ? receiptLines(line) : [line.summary]).map((text) => h("p", prose(text))),
      ),
      when(line.time),
    );
  return lines.length > 0 && section(heading, meaning, h("div.card", h("ul.lines", rows.map(row)), more));
}

function welcome() {
  const ways = {
    "loopwarden init": "Set up the repository that you are in",
    "loopwarden install claude-code":
      "Guard an agent; also codex, gemini-cli, opencode, copilot-cli and cursor",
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
