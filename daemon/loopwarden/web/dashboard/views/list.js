// Every loop, those that need a person first, with filters and search.

import { h } from "../dom.js";
import { counted, number, receiptLines } from "../format.js";
import { loopAddress, narrow } from "../places.js";
import { state, update, visibleLoops } from "../state.js";
import { KINDS, VERDICTS, standingOf } from "../verdicts.js";
import { empty, firstOf, icon, prose, when } from "./parts.js";

const ROWS = 100;
const texts = new WeakMap();

export function loopList() {
  const found = matching();
  const counts = Object.fromEntries(Object.keys(VERDICTS).map((verdict) => [verdict, 0]));
  for (const loop of found) counts[standingOf(loop)] += 1;
  const [rows, more] = firstOf("loops", listed(found), ROWS);
  return h(
    "aside.list",
    { "aria-label": "Loops" },
    filters(counts, found.length),
    h("div.rows", rows.length ? grouped(rows, counts) : nothing(), more),
  );
}

/** Every loop that the filters let through, drawn or not. */
export const listed = (found = matching()) =>
  found.filter((loop) => !state.verdict || standingOf(loop) === state.verdict);

export function showRow(index) {
  const loops = Math.max(state.shown.loops ?? 0, ROWS * Math.ceil((index + 1) / ROWS));
  update({ shown: { ...state.shown, loops } });
}

const searchWords = () => state.search.toLowerCase().split(/\s+/).filter(Boolean);

function matching() {
  const words = searchWords();
  return visibleLoops().filter(
    (loop) => (!state.kind || loop.kind === state.kind) && words.every((word) => textOf(loop).includes(word)),
  );
}

const testsAndFiles = (loop) => [...loop.failing, ...loop.files];

function textOf(loop) {
  if (!texts.has(loop)) {
    const { loop: name, short, branch, owner, rule, summary, receipt, contract } = loop;
    const parts = [name, short, branch, owner, standingOf(loop), rule, summary, receipt, contract?.goal];
    texts.set(loop, [...parts, ...testsAndFiles(loop)].join("\n").toLowerCase());
  }
  return texts.get(loop);
}

function filters(counts, total) {
  const present = new Set([state.verdict, ...state.loops.map(standingOf)]);
  const chip = (verdict, label, ...content) =>
    h(
      "button",
      {
        key: verdict,
        "aria-pressed": String(state.verdict === verdict),
        "aria-label": label,
        title: label,
        onclick: () => narrow({ verdict: state.verdict === verdict ? "" : verdict }),
      },
      content,
    );
  return h(
    "div.filters",
    h("input", {
      id: "search",
      type: "search",
      placeholder: "Search loops, files, tests",
      "aria-label": "Search loops",
      autocomplete: "off",
      value: state.search,
      oninput: (event) => narrow({ search: event.target.value }),
    }),
    h(
      "select",
      {
        "aria-label": "Kind of loop",
        value: state.kind,
        onchange: (event) => narrow({ kind: event.target.value }),
      },
      Object.entries({ "": "Any kind", ...KINDS }).map(([value, text]) =>
        h("option", { value, selected: value === state.kind }, text),
      ),
    ),
    h(
      "div.segments",
      { role: "group", "aria-label": "Verdict" },
      chip("", `All: ${number(total)}`, "All"),
      Object.entries(counts)
        .filter(([verdict]) => present.has(verdict))
        .map(([verdict, count]) =>
          chip(verdict, `${VERDICTS[verdict]}: ${number(count)}`, icon(verdict), number(count)),
        ),
    ),
  );
}

function grouped(loops, counts) {
  return [...Map.groupBy(loops, standingOf)].map(([standing, alike]) => [
    h(
      "h2",
      { key: `verdict ${standing}` },
      VERDICTS[standing],
      " ",
      h("span.faint", number(counts[standing])),
    ),
    alike.map(row),
  ]);
}

function row(loop) {
  return h(
    "a.row",
    {
      key: `loop ${loop.loop}`,
      href: loopAddress(loop.loop),
      title: loop.loop,
      "aria-current": loop.loop === state.open && "true",
    },
    icon(standingOf(loop)),
    h("span.name", loop.short),
    when(loop.updated),
    h("span.gist", gist(loop)),
    found(loop),
  );
}

/** The test or the file that the search found, which the row would not show otherwise. */
function found(loop) {
  const words = searchWords().filter((word) => !loop.short.toLowerCase().includes(word));
  const fits = (text) => words.every((word) => text.toLowerCase().includes(word));
  const match = words.length > 0 && testsAndFiles(loop).find(fits);
  return match && h("code.found", match);
}

function gist(loop) {
  if (loop.summary && standingOf(loop) !== "ok") return prose(loop.summary);
  if (loop.receipt) return prose(receiptLines(loop)[0]);
  const files = loop.files.length;
  return [
    KINDS[loop.kind],
    loop.iterations && counted(loop.iterations, "iteration"),
    loop.failing_count ? `${number(loop.failing_count)} failing` : loop.red && "a check fails",
    files && `${counted(files, "file")} edited`,
  ]
    .filter(Boolean)
    .join(" · ");
}

function nothing() {
  if (state.loops.length) return empty("No loop matches", "Try fewer words, or another filter.");
  return empty("No loops yet", "One appears here with its first event.");
}
