// One loop: where it stands, how it got there, and what to do.

import { h } from "../dom.js";
import { capital, number, receiptLines } from "../format.js";
import { state } from "../state.js";
import { KINDS, VERDICTS, halts, isTroubled } from "../verdicts.js";
import { itemButtons, loopButton } from "./actions.js";
import { attempts } from "./attempts.js";
import { edits } from "./edits.js";
import { waiting } from "./inbox.js";
import { copyPrompt, escalationPackage } from "./package.js";
import { badge, empty, facts, icon, loopNamed, outsideLink, prose, quoted, when } from "./parts.js";
import { plot } from "./plot.js";
import { timeline } from "./timeline.js";

export function loopPage() {
  const loop = loopNamed(state.open);
  if (!loop)
    return h(
      "div.card",
      empty("No such loop", h("code", state.open), " has had no event, or is no longer kept."),
    );
  const report = state.report.value;
  return [
    h("header.headline", h("h1", { title: loop.loop }, loop.short), about(loop)),
    standing(loop, report),
    h("div.pair", plot(), edits(loop)),
    report ? attempts(report.package) : null,
    report && isTroubled(loop.verdict) ? escalationPackage(report) : null,
    timeline(),
  ];
}

function about(loop) {
  const { contract } = loop;
  return facts({
    Kind: KINDS[loop.kind],
    Goal: contract?.goal,
    Check: contract?.check && h("code", contract.check),
    Iterations: (loop.iterations > 0 || contract) && number(loop.iterations),
    Maximum: contract?.max,
    Branch: loop.branch,
    Head: loop.head && h("code", loop.head.slice(0, 7)),
    Known:
      loop.known.length > 0 &&
      h("span", { title: loop.known.join("\n") }, `${number(loop.known.length)} left out`),
    "Last event": when(loop.updated),
  });
}

function standing(loop, report) {
  const troubled = isTroubled(loop.verdict);
  const failures = failing(loop, report);
  return h(
    "div.card.standing",
    { "data-tone": loop.verdict },
    h(
      "header",
      icon(loop.verdict),
      h("strong", VERDICTS[loop.verdict]),
      loop.rule && badge("quiet", loop.rule),
      when(loop.since),
    ),
    h(
      "div.actions",
      troubled && report ? copyPrompt(report.prompt) : null,
      outsideLink(loop.url, "Open"),
      buttons(loop),
    ),
    loop.summary && h("p.summary", prose(loop.summary)),
    receiptLines(loop).map((line) => h("p.receipt", prose(line))),
    failures && quoted(failures),
    troubled && report?.package.effect ? h("p.faint", prose(capital(report.package.effect))) : null,
  );
}

function failing(loop, report) {
  const messages = new Map(report?.package.problem.failure?.failures.map(({ id, message }) => [id, message]));
  return loop.failing.map((id) => [id, messages.get(id)].filter(Boolean).join("  ")).join("\n");
}

// These hold a loop to its contract, and have answers of their own: Approve, Extend and Resume.
const CONTRACT_RULES = ["budget", "gate", "max-iterations"];

function buttons(loop) {
  const item = waiting().find((each) => each.loop === loop.loop);
  const extensible = (loop.contract || loop.kind === "pull-request") && loop.verdict !== "done";
  const extend = extensible && !item?.actions.includes("extend") && loopButton("extend", loop);
  const wrong = loop.rule && !CONTRACT_RULES.includes(loop.rule) && loopButton("wrong", loop);
  if (item) return [loop.rule === "max-iterations" && extend, itemButtons(item), wrong];
  return [extend, halts(loop.verdict) && loopButton("resume", loop), wrong];
}
