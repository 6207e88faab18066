// Every loop, those that need a person first, with filters and search.

import { h } from "../dom.js";
import { counted, number, receiptLines } from "../format.js";
import { loopAddress } from "../places.js";
import { state, update } from "../state.js";
import { KINDS, VERDICTS } from "../verdicts.js";
import { empty, firstOf, icon, prose, when } from "./parts.js";

const ROWS = 100;
const texts = new WeakMap();

const narrow = (change) => update({ ...change, shown: { ...state.shown, loops: undefined } });

export function loopList() {
  const found = matching();
  const counts = Object.fromEntries(Object.keys(VERDICTS).map((verdict) => [verdict, 0]));
  for (const loop of found) counts[loop.verdict] += 1;
  const chosen = state.verdict ? found.filter((loop) => loop.verdict === state.verdict) : found;
  const [rows, more] = firstOf("loops", chosen, ROWS);
  return h(
    "aside.list",
    { "aria-label": "Loops" },
    filters(counts, found.length),
    h("div.rows", rows.length ? grouped(rows, counts) : nothing(), more),
  );
}

function matching() {
  const words = state.search.toLowerCase().split(/\s+/).filter(Boolean);
  return state.loops.filter(
    (loop) => (!state.kind || loop.kind === state.kind) && words.every((word) => textOf(loop).includes(word)),
  );
}

function textOf(loop) {
  if (!texts.has(loop)) {
    const { loop: name, short, branch, verdict, rule, summary, contract, failing, edits } = loop;
    const parts = [name, short, branch, verdict, rule, summary, contract?.goal, failing, Object.keys(edits)];
    texts.set(loop, parts.flat().join("\n").toLowerCase());
  }
  return texts.get(loop);
}

function filters(counts, total) {
  const chip = (verdict, label, ...content) =>
    h(
      "button",
      {
        "aria-pressed": String(state.verdict === verdict),
        "aria-label": label,
        title: label,
        onclick: () => narrow({ verdict: state.verdict === verdict ? null : verdict }),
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
      { "aria-label": "Kind of loop", onchange: (event) => narrow({ kind: event.target.value }) },
      Object.entries({ "": "Any kind", ...KINDS }).map(([value, text]) => h("option", { value }, text)),
    ),
    h(
      "div.segments",
      { role: "group", "aria-label": "Verdict" },
      chip(null, `All: ${number(total)}`, "All"),
      Object.entries(counts).map(([verdict, count]) =>
        chip(verdict, `${VERDICTS[verdict]}: ${number(count)}`, icon(verdict), number(count)),
      ),
    ),
  );
}

function grouped(loops, counts) {
  return loops.map((loop, index) => [
    loop.verdict !== loops[index - 1]?.verdict
      ? h(
          "h2",
          { key: `verdict ${loop.verdict}` },
          VERDICTS[loop.verdict],
          " ",
          h("span.faint", number(counts[loop.verdict])),
        )
      : [],
    row(loop),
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
    icon(loop.verdict),
    h("span.name", loop.short),
    when(loop.updated),
    h("span.gist", gist(loop)),
  );
}

function gist(loop) {
  if (loop.summary && loop.verdict !== "ok") return prose(loop.summary);
  if (loop.receipt) return prose(receiptLines(loop)[0]);
  const files = Object.keys(loop.edits).length;
  return [
    KINDS[loop.kind],
    loop.iterations && counted(loop.iterations, "iteration"),
    loop.failing.length && `${number(loop.failing.length)} failing`,
    files && `${counted(files, "file")} edited`,
  ]
    .filter(Boolean)
    .join(" · ");
}

function nothing() {
  if (state.loops.length) return empty("No loop matches", "Try fewer words, or another filter.");
  return empty("No loops yet", "One appears here with its first event.");
}
