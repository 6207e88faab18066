// A loop's events, newest first, each with what became of it and why.

import { h } from "../dom.js";
import { clock, counted, day, figure, plain } from "../format.js";
import { state } from "../state.js";
import { diff, replacement } from "./diff.js";
import { badge, empty, failureList, fetched, firstOf, prose, quoted, section, when } from "./parts.js";

const FEW_FAILURES = 3;
const SUBJECTS = {
  edit: (event) => event.path,
  intent: (event) => event.path ?? event.command,
  command: (event) => event.command,
  tool: (event) => event.name,
  check: (event) => `${event.name ?? "check"}: ${event.result}`,
  log: (event) => event.name,
  commit: (event) => `${event.sha.slice(0, 7)} ${event.title ?? ""}`,
  review: (event) => event.result.replace("_", " "),
  comment: (event) => event.body,
  attempt: (event) => `${event.approach ?? ""} (${event.result})`,
  open: (event) => event.goal,
  close: (event) => (event.merged ? "merged" : ""),
  prompt: (event) => event.text,
  claim: (event) => event.text,
  tick: (event) => event.schedule,
};

export function timeline() {
  const records = state.history.value?.records;
  return section(
    "Timeline",
    records && `${counted(records.length, "event")}, newest first`,
    fetched(state.history, entries),
  );
}

function entries({ records }) {
  if (!records.length) return h("div.card", empty("No history", "Its events are no longer kept."));
  const turning = records.map((record, at) => [
    record,
    record.outcome.verdict !== (records[at - 1]?.outcome.verdict ?? "ok"),
  ]);
  const [rows, more] = firstOf("timeline", turning.reverse(), 40);
  const dayOf = (at) => (rows[at] ? day(rows[at][0].outcome.time) : day(Date.now()));
  const items = rows.map(([record, turns], at) => [
    dayOf(at) !== dayOf(at - 1) ? h("li.day", dayOf(at)) : [],
    entry(record, turns),
  ]);
  return h("div.card", h("ol.timeline", items), more);
}

function entry({ outcome, event, facts }, turns) {
  const line = [
    when(outcome.time, clock),
    h("span.type", outcome.type ?? "event"),
    h(
      "span.what",
      h("span.subject", event && plain(SUBJECTS[event.type]?.(event) ?? "")),
      outcome.status !== "counted" && badge(outcome.status === "rejected" ? "stop" : "quiet", outcome.status),
      outcome.deny && badge("stop", "denied"),
      turns && badge(outcome.verdict, [outcome.verdict, outcome.rule].filter(Boolean).join(" · ")),
      h("span.reason", prose(outcome.reason)),
    ),
    h("span.actor", { title: event?.actor }, event?.actor ?? event?.source),
  ];
  const evidence = event && evidenceOf(event, facts?.triage);
  return h(
    "li",
    { key: `${outcome.event} ${outcome.status} ${outcome.time}`, "data-tone": turns && outcome.verdict },
    evidence ? h("details", h("summary.line", line), evidence) : h("div.line", line),
  );
}

function evidenceOf(event, triage) {
  if (event.diff) return diff(event.diff);
  if (event.old || event.new) return diff(replacement(event.old, event.new));
  const output = typeof event.output === "string" ? event.output : JSON.stringify(event.output);
  const score = event.score === undefined ? "" : `score ${figure(event.score)}`;
  const findings = [event.findings ?? []].flat().join("\n");
  const text = triage?.excerpt || output || event.body || event.text || event.learning || findings || score;
  // An excerpt shows only the first few failures.
  const lists = triage?.failures.length > (text ? FEW_FAILURES : 0);
  return text || lists ? [text && quoted(text), lists && failureList(triage.failures, triage.failed)] : null;
}
