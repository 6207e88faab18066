// What was tried, newest first, each with its diff and its result.

import { h } from "../dom.js";
import { counted, figure, number, span } from "../format.js";
import { diff } from "./diff.js";
import { badge, facts, failureList, firstOf, section } from "./parts.js";

const MOST_NAMED = 4;
const TONES = { pass: "done", better: "done", worse: "stop", tampered: "warn" };

/** How an attempt went, in a word and a tone. A result bought by weakening the check is no success. */
export function ending({ tampering, result, trend }) {
  const measured = result === "pass" ? result : (trend ?? result ?? "not checked");
  const word = tampering.length ? "tampered" : measured;
  return { word, tone: TONES[word] ?? "quiet" };
}

/** Why an attempt's figures say nothing about the work, if that is so. */
export function obstacle({ tampering, failure }) {
  if (tampering.length) return "tampered";
  if (failure?.category === "infrastructure") return "outage";
  if (failure?.failures.some(({ id }) => id === "check:cut-short")) return "cut short";
  return failure?.refused ? "refused" : null;
}

export function attempts({ attempts: all, attempt_count: count }) {
  if (!all.length) return null;
  const [rows, more] = firstOf("attempts", [...all].reverse(), 10);
  return section(
    "Attempts",
    count > all.length
      ? `the last ${number(all.length)} of ${number(count)}`
      : counted(all.length, "attempt"),
    h("div.card", h("ol.attempts", rows.map(attempt)), more),
  );
}

function attempt(tried, at) {
  const { approach, files, sha, failure, seconds, unchanged } = tried;
  const isNamedByFiles = !approach && files.length <= MOST_NAMED;
  const changed = isNamedByFiles ? files.join(", ") : counted(files.length, "file");
  const what = approach || changed || sha?.slice(0, 7) || "no change was seen";
  const noDiff = unchanged ? "This attempt changed nothing." : "The text of this change was not seen.";
  const { word, tone } = ending(tried);
  const weakened = tried.tampering.map(({ path, kind }) => `${path} (${kind})`).join(", ");
  return h(
    "li",
    { key: `${tried.number} ${tried.started}` },
    h(
      "details",
      { open: at === 0 },
      h(
        "summary.line",
        h("span.ordinal", tried.number),
        h("span.subject", what),
        h("span.result", measure(tried), badge(tone, word)),
        h("span.actor", seconds >= 1 && span(seconds * 1000)),
      ),
      facts({
        Hypothesis: tried.hypothesis,
        Learning: tried.learning,
        Files: !isNamedByFiles && files.join(", "),
        "Weakened the check": weakened,
      }),
      tried.diff ? diff(tried.diff) : h("p.faint", noDiff),
      failure?.failures.length > 0 && failureList(failure.failures, failure.count),
    ),
  );
}

function measure({ score, failing, failure, result, trend }) {
  if (score !== null) return `score ${figure(score)}`;
  if (!failing) return trend && result === "fail" ? "fails" : null; // with no trend, the badge says so
  const stage = failure?.stage ?? "test";
  return stage === "test" ? `${number(failing)} failing` : counted(failing, `${stage} error`);
}
