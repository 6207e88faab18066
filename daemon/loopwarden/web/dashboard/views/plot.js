// Failing tests, or the score, by iteration.

import { h } from "../dom.js";
import { figures } from "../format.js";
import { state } from "../state.js";
import { ending, obstacle } from "./attempts.js";
import { empty, fetched, section } from "./parts.js";

const [HEIGHT, TOP, BOTTOM] = [150, 24, 122];
/** The room between the measured points and those that have no figure. */
const LANE = 26;
/** How many letters of labels fit side by side in the narrowest card. */
const LETTERS = 46;
/** How far a check can come. A build that gave up at an error has not come as far as one that lists them all. */
const STAGES = ["setup", "gave up", "build", "test"];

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

/** Every result is a point. One that cannot be compared with the others has a word in place of a value. */
function seriesOf(found) {
  const runs = found ? [found.baseline, ...found.attempts].filter((run) => run?.result) : [];
  const scored = runs.findLast((run) => run.score !== null);
  const reached = ({ failure }) => STAGES.indexOf(failure?.gave_up ? "gave up" : failure?.stage);
  const furthest = Math.max(...runs.map(reached));
  const points = runs.map((run) => {
    const fellShort = reached(run) >= 0 && reached(run) < furthest;
    const word = obstacle(run) ?? (fellShort ? "broken" : null);
    const value = word ? null : scored ? run.score : run.result === "pass" ? 0 : run.failing;
    const tone = fellShort ? "stop" : ending(run).tone;
    return {
      number: run.number,
      value,
      word: word ?? run.result,
      passes: !word && run.result === "pass",
      tone,
    };
  });
  if (scored) {
    const falls = scored.lower_is_better;
    return { name: "Score", hint: `${falls ? "lower" : "higher"} is better`, points, falls };
  }
  const name = furthest < 0 || STAGES[furthest] === "test" ? "Failing tests" : "Errors";
  return { name, hint: "fewer is better", points, falls: true, floor: 0 };
}

/** Each point's height. One with no value lies beyond all that have one: on the worse side, unless it passes. */
function heights({ points, falls, floor }) {
  const values = points.map(({ value }) => value).filter((value) => value !== null);
  const edges = points.map(({ value, passes }) => (value !== null ? null : passes === falls ? BOTTOM : TOP));
  const [top, bottom] = [TOP + LANE * edges.includes(TOP), BOTTOM - LANE * edges.includes(BOTTOM)];
  const [low, high] = [floor ?? Math.min(...values), Math.max(...values)];
  // The halves keep the difference of two huge values finite.
  const share = (value) =>
    high > low ? (value / 2 - low / 2) / (high / 2 - low / 2) : floor === undefined ? 0.5 : 0;
  return points.map(({ value }, at) => edges[at] ?? bottom - share(value) * (bottom - top));
}

/** Across in percent and down in pixels, so that the text keeps its size at any width. */
function drawing(series) {
  const { name, points } = series;
  const measured = points.filter(({ value }) => value !== null);
  const written = figures(measured.map(({ value }) => value));
  const labels = points.map((point) => written[measured.indexOf(point)] ?? point.word);
  const x = (at) => `${((at + 0.5) / points.length) * 100}%`;
  const y = heights(series);
  const every = Math.ceil(
    (points.length * (Math.max(2, ...labels.map(({ length }) => length)) + 1)) / LETTERS,
  );
  const labelled = (at) => (points.length - 1 - at) % every === 0;
  return h(
    "svg",
    { role: "img", "aria-label": `${name} by iteration: ${labels.join(", ")}`, height: HEIGHT },
    [TOP, (TOP + BOTTOM) / 2, BOTTOM].map((level) =>
      h("line.grid", { x1: 0, x2: "100%", y1: level, y2: level }),
    ),
    points.slice(1).map(({ value }, at) => {
      const unmeasured = value === null || points[at].value === null;
      return h("line.course", {
        class: unmeasured && "unmeasured",
        x1: x(at),
        y1: y[at],
        x2: x(at + 1),
        y2: y[at + 1],
      });
    }),
    points.map((point, at) =>
      h(
        "g",
        { "data-tone": point.tone, class: point.value === null && "unmeasured" },
        h("title", `${point.number ? `Iteration ${point.number}` : "Baseline"}: ${labels[at]}`),
        h("circle", { cx: x(at), cy: y[at], r: points.length > 24 ? 2 : 4.5 }),
        labelled(at) && h("text.value", { x: x(at), y: y[at] - 10 }, labels[at]),
        labelled(at) && h("text", { x: x(at), y: HEIGHT - 6 }, point.number || "base"),
      ),
    ),
  );
}
