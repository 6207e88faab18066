// How the daemon, its sources and its sinks are doing.

import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { state } from "../state.js";
import { badge, empty, facts, fetched, loopLink, loopNamed, prose, section, when } from "./parts.js";

const SOURCE = /^(watch|watches|webhooks|receiver|events|poll|forge|errands|signature|token)(:|$)/;
const HAS_A_TABLE = /^(sink|schedule):/;
const STORES = { redis: "Redis", sqlite: "SQLite" };

const parts = () =>
  Object.entries(state.daemon.value?.health ?? {}).map(([name, health]) => ({ name, ...health }));

const elsewhere = () =>
  (state.daemon.value?.faults ?? [])
    .filter(({ site }) => site !== state.daemon.value.site)
    .map(({ part, site, detail, mend }) => ({ name: `${part} on ${site}`, ok: false, detail, mend }));

export const faults = () => [...parts().filter((part) => !part.ok), ...elsewhere()];

export function healthPage() {
  return fetched(state.daemon, (daemon) => {
    const sources = parts().filter(({ name }) => SOURCE.test(name));
    const others = parts().filter(({ name, ok }) => ok && !SOURCE.test(name) && !HAS_A_TABLE.test(name));
    return [
      h(
        "header.headline",
        h(
          "h1",
          faults().length
            ? `${counted(faults().length, "part is", "parts are")} not working`
            : "Everything is working",
        ),
        facts({
          Version: daemon.version,
          Store: STORES[daemon.store.kind],
          Mode: daemon.mode,
          "Listening on": daemon.address,
        }),
      ),
      faults().length > 0 && section("Not working", null, partTable(faults())),
      section("Sources", null, partTable(sources)),
      section("Sinks", null, fetched(state.sinks, sinkTable)),
      section("Schedules", null, fetched(state.schedules, scheduleTable)),
      section("Agents' hooks", null, fetched(state.agents, agentTable)),
      section(
        "Also working",
        null,
        h(
          "div.tags",
          others.map(({ name }) => badge("quiet", name)),
        ),
      ),
    ];
  });
}

const none = (heading, advice) => h("div.card", empty(heading, prose(advice)));
const working = (ok) => (ok ? badge("done", "working") : badge("stop", "failing"));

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

function partTable(rows) {
  return table(
    ["Name", "State", "Detail"],
    rows.map(({ name, ok, detail, mend }) => [
      name,
      working(ok),
      [h("div", prose(detail)), mend && h("div.faint", prose(mend))],
    ]),
  );
}

function sinkTable({ sinks }) {
  if (!sinks.length)
    return none("No sinks", "Nobody is told of an escalation. Add `[sinks.NAME]` to the settings.");
  return [
    table(
      ["Name", "State", "Kind", "Delivered", "Waiting", "Set aside"],
      sinks.map((sink) => [
        sink.name,
        working(!sink.error),
        sink.kind,
        ...[sink.delivered, sink.waiting, sink.kept].map(number),
      ]),
    ),
    sinks.some((sink) => sink.kept) &&
      h("p.faint", prose("`loopwarden sinks retry` sends again what was set aside.")),
  ];
}

function scheduleTable({ schedules }) {
  if (!schedules.length)
    return none("No schedules", "Add `[schedules.NAME]` to the settings to run a check on a timetable.");
  return table(
    ["Name", "State", "When", "Last run", "Next run"],
    schedules.map(({ name, loop, obstacle, when: timetable, last, next }) => [
      loopNamed(loop) ? loopLink(loop) : name,
      working(!obstacle),
      h("code", timetable),
      last ? [`${last.result}, `, when(last.started)] : "never",
      next && when(next),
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
