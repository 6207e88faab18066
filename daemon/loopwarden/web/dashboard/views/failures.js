// Which tests are flaky, and what fails most often, in CI and in scheduled checks.

import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { PERIODS, period } from "../places.js";
import { state } from "../state.js";
import { periodSwitch } from "./filters.js";
import { badge, empty, facts, failureList, fetched, firstOf, loopLink, section, when } from "./parts.js";

const TONES = { new: "stop", ongoing: "warn", mended: "done" };

export function failuresPage() {
  const scope = state.mine ? " These belong to a repository, so they are everyone's, not only yours." : "";
  return [
    h(
      "header.headline.switched",
      h("h1", "Failures"),
      periodSwitch(),
      h("p", `From CI and scheduled checks.${scope}`),
    ),
    listing("Flaky tests", "flaky", flakyTest, "No test both failed and passed on one commit"),
    listing("Commonest failures", "failures", cause, "No CI job or scheduled check was seen to fail"),
  ];
}

/** `name` is the key both of the state and of the daemon's answer. */
function listing(heading, name, row, whyNone) {
  const list = ({ [name]: all }) => {
    const [rows, more] = firstOf(name, all, 10);
    const none = empty("None", `${whyNone} in the last ${PERIODS[period()]}.`);
    return h("div.card", rows.length ? h("ol.ruled.causes", rows.map(row)) : none, more);
  };
  const count = state[name].value?.[name].length;
  return section(heading, count > 0 && `${number(count)} in all`, fetched(state[name], list));
}

function entry(key, subject, result, repository, ...details) {
  const line = h(
    "summary.line",
    h("span.subject", subject),
    h("span.result", result),
    h("span.faint", repository),
  );
  return h("li", { key: `${repository} ${key}` }, h("details", line, details));
}

function flakyTest(test) {
  return entry(
    test.id,
    h("code", test.id),
    [`flaked ${counted(test.count, "time")}`, test.fails_every_time && badge("stop", "now fails every time")],
    test.repository,
    facts({
      Jobs: test.jobs.join(", "),
      "Turned red": test.red_heads > 0 && counted(test.red_heads, "commit or run", "commits or runs"),
      First: when(test.first),
      Last: when(test.last),
    }),
  );
}

function cause(found) {
  const { began, category, failures, loops, red_heads: heads, scheduled_runs: runs } = found;
  const toll = [heads && counted(heads, "red commit"), runs && counted(runs, "scheduled run")];
  return entry(
    `${found.summary} ${found.first} ${found.jobs}`,
    found.summary,
    [
      toll.filter(Boolean).join(", "),
      ["flaky", "infrastructure"].includes(category) && badge("quiet", category),
      badge(TONES[found.status], found.status),
    ],
    found.repository,
    facts({
      Jobs: found.jobs.join(", "),
      Loops: loops.map((loop, at) => [at > 0 && ", ", loopLink(loop)]),
      "Began with": began && [h("code", began.sha.slice(0, 7)), began.branch && ` on ${began.branch}`],
      First: when(found.first),
      Last: when(found.last),
    }),
    failures.length > 0 && failureList(failures, failures.length),
  );
}
