// How the daemon is doing: the diagnoses that `loopwarden doctor` prints, and what its parts have done.

import { h } from "../dom.js";
import { capital, counted, number, upcoming } from "../format.js";
import { loopAddress } from "../places.js";
import { isCurrent, state } from "../state.js";
import { badge, empty, facts, fetched, icon, loopLink, loopNamed, prose, section, when } from "./parts.js";

const STORES = { redis: "Redis", sqlite: "SQLite" };
const RESULTS = { pass: "done", fail: "stop" };
const STATES = {
  broken: { heading: "Not working", tone: "stop" },
  warn: { heading: "Needs a look", tone: "warn" },
  ok: { heading: "Working", tone: "done" },
};
const ONLY_IN_A_TERMINAL =
  "Run `loopwarden doctor` in a repository for what only a terminal can check: that repository's hooks, " +
  "a test call of each hook, and settings that are not loaded yet.";

/** What the daemon has found to be "broken", "warn" or "ok". Nothing, if that is out of date. */
export const diagnosed = (wanted) =>
  isCurrent(state.diagnoses) ? state.diagnoses.value.diagnoses.filter((each) => each.state === wanted) : [];

export const notWorking = (count) => `${counted(count, "part is", "parts are")} not working`;

export function healthPage() {
  const daemon = isCurrent(state.daemon) && state.daemon.value;
  const storeWorks = !diagnosed("broken").some(({ name }) => name === "store");
  return [
    h(
      "header.headline",
      h("h1", headline()),
      state.diagnoses.error &&
        h("p.error", prose(`${capital(state.diagnoses.error)}. Run \`loopwarden doctor\`.`)),
      daemon &&
        facts({
          Version: daemon.version,
          Store: STORES[daemon.store.kind],
          Mode: daemon.mode,
          "Listening on": daemon.address,
        }),
    ),
    Object.keys(STATES).map(diagnosisList),
    isCurrent(state.diagnoses) && h("p.faint", prose(ONLY_IN_A_TERMINAL)),
    isCurrent(state.diagnoses) &&
      storeWorks && [
        section("Sinks", null, fetched(state.sinks, sinkTable)),
        section("Schedules", null, fetched(state.schedules, scheduleTable)),
        section("Agents' hooks", null, fetched(state.agents, agentTable)),
      ],
  ];
}

function headline() {
  const [broken, doubtful] = [diagnosed("broken").length, diagnosed("warn").length];
  if (broken) return notWorking(broken);
  if (state.diagnoses.error || state.connection === "lost") return "The daemon's health is unknown";
  if (!isCurrent(state.diagnoses)) return "Looking…";
  return doubtful ? `${counted(doubtful, "thing needs", "things need")} a look` : "The daemon is working";
}

function diagnosisList(wanted) {
  const { heading, tone } = STATES[wanted];
  const rows = diagnosed(wanted).map(({ title, detail, mend }) =>
    h(
      "li",
      icon(tone),
      h("span.name", title),
      h("div", h("p.says", prose(detail)), mend && h("p", prose(mend))),
    ),
  );
  return rows.length > 0 && section(heading, null, h("ul.card.lines", rows));
}

const none = (heading, advice) => h("div.card", empty(heading, prose(advice)));

function table(headings, rows) {
  return h(
    "div.card",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          headings.map((heading) => h("th", heading)),
        ),
      ),
      h(
        "tbody",
        rows.map((cells) =>
          h(
            "tr",
            cells.map((cell, at) => h("td", { "data-heading": at > 0 && headings[at] }, cell)),
          ),
        ),
      ),
    ),
  );
}

function sinkTable({ sinks }) {
  if (!sinks.length)
    return none("No sinks", "Nobody is told of an escalation. Add `[sinks.NAME]` to the settings.");
  return table(
    ["Name", "Kind", "Delivered", "Waiting", "Set aside"],
    sinks.map((sink) => [sink.name, sink.kind, ...[sink.delivered, sink.waiting, sink.kept].map(number)]),
  );
}

function scheduleTable({ schedules }) {
  if (!schedules.length)
    return none("No schedules", "Add `[schedules.NAME]` to the settings to run a check on a timetable.");
  return table(
    ["Name", "When", "Last run", "Next run"],
    schedules.map(({ name, loop, when: timetable, last, next }) => [
      loopNamed(loop) ? h("a.name", { href: loopAddress(loop) }, name) : name,
      h("code", timetable),
      last ? [badge(RESULTS[last.result] ?? "quiet", last.result), " ", when(last.started)] : "never",
      next && when(next, upcoming),
    ]),
  );
}

function agentTable({ clients }) {
  return table(
    ["Client", "Last heard", "In"],
    clients.map(({ client, last_heard, loop }) => [
      client,
      last_heard ? when(last_heard) : h("span.faint", "never"),
      loop && loopLink(loop),
    ]),
  );
}
