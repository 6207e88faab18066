// One loop: where it stands, how it got there, and what to do.

import { h } from "../dom.js";
import { capital, number, receiptLines, spent } from "../format.js";
import { state } from "../state.js";
import { KINDS, VERDICTS, isTroubled, standingOf } from "../verdicts.js";
import { loopButtons, whatHolds } from "./actions.js";
import { attempts } from "./attempts.js";
import { edits } from "./edits.js";
import { hearersOfVerdict, notices } from "./notices.js";
import { badge, facts, failureList, icon, loopNamed, outsideLink, prose, when } from "./parts.js";
import { plot } from "./plot.js";
import { copyPrompt, reportSection } from "./report.js";
import { timeline } from "./timeline.js";

export function loopPage() {
  const loop = loopNamed(state.open);
  const report = state.report.value;
  return [
    h("header.headline", h("h1", { title: loop.loop }, loop.short), about(loop)),
    standing(loop, report),
    h("div.pair", plot(), edits(loop)),
    report ? attempts(report.package) : null,
    report && isTroubled(loop.verdict) ? reportSection(report) : null,
    notices(),
    timeline(),
  ];
}

function about(loop) {
  const { contract } = loop;
  const folder = loop.loop.match(/^[^:]*@[^:@]+:(?:[^:/][^:]*:)?(\/.*)/s)?.[1];
  return facts({
    Kind: KINDS[loop.kind],
    Goal: contract?.goal,
    Check: contract?.check && h("code", contract.check),
    Iterations: (loop.iterations > 0 || contract) && number(loop.iterations),
    Maximum: contract?.max,
    Owner: loop.owner,
    Spent: (loop.tokens > 0 || loop.cost > 0) && spent(loop),
    Folder: folder && h("code", folder),
    Branch: loop.branch,
    Head: loop.head && h("code", loop.head.slice(0, 7)),
    Known:
      loop.known.length > 0 &&
      h("span", { title: loop.known.join("\n") }, `${number(loop.known.length)} left out`),
    "Last event": when(loop.updated),
  });
}

function standing(loop, report) {
  const [shown, troubled] = [standingOf(loop), isTroubled(loop.verdict)];
  const held = whatHolds();
  // The summary of a halted run only repeats the verdict, and what holds the loop says that it has ended.
  const isTold =
    ["running", "done"].includes(loop.run?.state) || (troubled && held && loop.run?.state === "halted");
  const ended = !isTold && loop.run;
  // Without a rule, the summary only says what last lifted a verdict.
  const summary = shown === "ended" && !loop.rule ? "" : loop.summary;
  const effect = troubled && report?.package.effect;
  return h(
    "div.card.standing",
    { "data-tone": shown },
    h(
      "header",
      icon(shown),
      h("strong", VERDICTS[shown]),
      loop.rule && badge("quiet", loop.rule),
      when(shown === "ended" ? loop.run.time : loop.since),
    ),
    h(
      "div.actions",
      troubled && report ? copyPrompt(report.prompt) : null,
      outsideLink(loop.url, "Open"),
      loopButtons(loop),
    ),
    summary && h("p.summary", prose(summary)),
    ended && h(summary ? "p" : "p.summary", prose(capital(ended.summary))),
    held,
    receipt(loop),
    failing(loop, report),
    effect ? h("p.faint", prose(capital(effect))) : null,
    troubled && hearersOfVerdict(loop),
  );
}

function receipt(loop) {
  const lines = receiptLines(loop).map((line) => h("p", prose(line)));
  return lines.length > 0 && h("div.receipt", h("h2", "Receipt"), lines);
}

function failing({ failing: ids, failing_count: count, red, summary, receipt }, report) {
  if (!count) return red && !summary && !receipt && h("p.summary", "A check fails, and names no failure.");
  const messages = new Map(report?.package.problem.failure?.failures.map(({ id, message }) => [id, message]));
  const failures = ids.map((id) => ({ id, message: messages.get(id) }));
  return h(
    "div.failing",
    h("h2", `${number(count)} failing`, count > ids.length && `, ${number(ids.length)} of them named`),
    ids.length > 0 && failureList(failures, ids.length),
  );
}
