// What was spent in the period, by day and by loop.

import { h } from "../dom.js";
import { HOUR, brief, costOf, counted, date, number, spent } from "../format.js";
import { PERIODS, period } from "../places.js";
import { state } from "../state.js";
import { periodSwitch } from "./filters.js";
import { empty, fetched, firstOf, loopLink, prose, section } from "./parts.js";

const DAY = 24 * HOUR;
const MOST_DATES = 8;

export function spendPage() {
  return [
    h("header.headline.switched", h("h1", "Spend"), periodSwitch()),
    fetched(state.spend, (report) => (report.loops.length ? [byDay(report), byLoop(report)] : nothing())),
  ];
}

function nothing() {
  const heading = `No spend was reported${state.mine ? " for your loops" : ""} in the last ${PERIODS[period()]}`;
  return h("div.card", empty(heading, "Tokens come from an agent's hooks and from driven runs."));
}

/** Costs are compared only if every token has one, since a part of a cost would look like a small one. */
const measureOf = ({ total }) => (total.cost > 0 && !total.unpriced_tokens ? "cost" : "tokens");

function byDay(report) {
  const { total, days } = report;
  const [measure, dates] = [measureOf(report), datesOf(report)];
  const tallest = Math.max(...Object.values(days).map((spend) => spend[measure])) || 1;
  const every = Math.ceil(dates.length / MOST_DATES);
  const column = (each, at) => {
    const label = `${date(each)}: ${days[each] ? spent(days[each]) : "nothing"}`;
    return h(
      "li",
      { key: each, title: label, "aria-label": label },
      h(
        "div",
        days[each] && [
          every === 1 && h("b", brief(days[each][measure] ?? 0)),
          h("i", { "--share": (days[each][measure] ?? 0) / tallest }),
        ],
      ),
      h("span", (dates.length - 1 - at) % every === 0 && date(each)),
    );
  };
  const tally = (value, name) => h("li", h("strong", value), " ", h("span", name));
  return section(
    "By day",
    `${measure} by day in UTC`,
    h(
      "div.card",
      h("ul.tallies.totals", tally(number(total.tokens), "tokens"), tally(costOf(total), "cost")),
      h("ol.days", dates.map(column)),
    ),
    total.unpriced_tokens > 0 &&
      h(
        "p.faint",
        prose(
          `The cost leaves out ${counted(total.unpriced_tokens, "token")} with no price; set \`prices\` to count them from now on.`,
        ),
      ),
  );
}

/** Every day of the period, and any later one that an event has claimed. */
function datesOf({ since, days }) {
  const first = Math.floor(Date.parse(since) / DAY);
  const length = Math.floor(Date.now() / DAY) - first + 1;
  const all = Array.from({ length }, (_, at) => new Date((first + at) * DAY).toISOString().slice(0, 10));
  return [...new Set([...all, ...Object.keys(days)])].sort();
}

function byLoop(report) {
  const measure = measureOf(report);
  const loops = report.loops.toSorted((a, b) => b.total[measure] - a.total[measure]);
  const [rows, more] = firstOf("spend", loops, 20);
  const showsOwners = new Set(loops.map(({ owner }) => owner).filter(Boolean)).size > 1;
  const amounts = (spend) => [
    h("span.amount", counted(spend.tokens, "token")),
    h("span.amount", spend.cost === null ? "cost unknown" : costOf(spend)),
  ];
  const row = (key, name, meter, { total, days }) =>
    h(
      "li",
      { key },
      h(
        "details",
        h("summary.line", h("span", name), meter, amounts(total)),
        Object.entries(days).map(([each, spend]) => h("div.line", h("span", date(each)), amounts(spend))),
      ),
    );
  const loopRow = (spender) => {
    const { loop, owner, total } = spender;
    const name = [loopLink(loop), showsOwners && owner && h("span.faint", ` ${owner}`)];
    const share = total[measure] / (loops[0].total[measure] || 1);
    return row(`loop ${loop}`, name, h("div.meter", { "data-tone": "ok", "--share": share }), spender);
  };
  const sum = loops.length > 1 && row("all", "All loops", h("div"), report);
  return section(
    "By loop",
    counted(loops.length, "loop"),
    h("div.card", h("ol.ruled.spenders", sum, rows.map(loopRow)), more),
  );
}
