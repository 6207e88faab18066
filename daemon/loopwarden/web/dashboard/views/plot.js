// Failing tests, or the score, by iteration.

import { h } from "../dom.js";
import { number } from "../format.js";
import { state } from "../state.js";
import { ending } from "./attempts.js";
import { empty, fetched, section } from "./parts.js";

const [HEIGHT, TOP, BOTTOM] = [150, 24, 122];
const MOST_LABELS = 12;

export function plot() {
  const series = seriesOf(state.report.value?.package);
  const content = () =>
    series.points.length ? drawing(series) : empty("No results yet", "Each run of a check adds a point.");
  return section(
    `${series.name} by iteration`,
    series.points.length > 0 && series.hint,
    h("div.card.plot", fetched(state.report, content)),
  );
}

function seriesOf(found) {
  const runs = found ? [found.baseline, ...found.attempts].filter(Boolean) : [];
  const scored = runs.some((run) => run.score !== null);
  const valueOf = (run) => (scored ? run.score : run.result === "pass" ? 0 : run.failing);
  const points = runs.map((run) => ({ ...run, value: valueOf(run) })).filter(({ value }) => value !== null);
  return scored
    ? {
        name: "Score",
        hint: "higher is better",
        points,
        floor: Math.min(...points.map(({ value }) => value)),
      }
    : { name: "Failing tests", hint: "fewer is better", points, floor: 0 };
}

/** Across in percent and down in pixels, so that the text keeps its size at any width. */
function drawing({ name, points, floor }) {
  const ceiling = Math.max(...points.map(({ value }) => value));
  const x = (at) => `${((at + 0.5) / points.length) * 100}%`;
  const y = (value) => BOTTOM - ((value - floor) / (ceiling - floor || 1)) * (BOTTOM - TOP);
  const every = Math.ceil(points.length / MOST_LABELS);
  const labelled = (at) => (points.length - 1 - at) % every === 0;
  const label = `${name} by iteration: ${points.map(({ value }) => number(value)).join(", ")}`;
  return h(
    "svg",
    { role: "img", "aria-label": label, height: HEIGHT },
    [TOP, (TOP + BOTTOM) / 2, BOTTOM].map((level) =>
      h("line.grid", { x1: 0, x2: "100%", y1: level, y2: level }),
    ),
    points
      .slice(1)
      .map(({ value }, at) =>
        h("line.course", { x1: x(at), y1: y(points[at].value), x2: x(at + 1), y2: y(value) }),
      ),
    points.map((point, at) =>
      h(
        "g",
        { "data-tone": ending(point).tone },
        h("title", `${point.number ? `Iteration ${point.number}` : "Baseline"}: ${number(point.value)}`),
        h("circle", { cx: x(at), cy: y(point.value), r: every > 2 ? 2 : 4.5 }),
        labelled(at) && h("text.value", { x: x(at), y: y(point.value) - 10 }, number(point.value)),
        labelled(at) && h("text", { x: x(at), y: HEIGHT - 6 }, point.number || "base"),
      ),
    ),
  );
}
