"""Describes a run for the terminal: its plan, a line for each step, and the final report."""

import shlex
import textwrap
from collections.abc import Iterable

from msgspec.structs import asdict

from loopwarden.driver.model import (
    UNCOMMITTED_CHANGE,
    Note,
    Progress,
    RunPlan,
    RunResult,
    RunStarted,
    StartingPoint,
    describe_change,
    describe_result,
    fixed_and_broken,
    ran_no_test,
)
from loopwarden.evidence.quoting import abridged, duration, listed
from loopwarden.evidence.text import plural
from loopwarden.model.checks import LOST_TESTS, NEW_EXPECTATIONS, NO_TESTS_RAN, VAGUE_IDS
from loopwarden.model.outcomes import Verdict

_OUTPUT_SIZE = 4000
_RANKS = {"better": "best so far", "same": "no better", "worse": "worse than the best"}
_ADVICE_BY_RULE = {
    "tamper": "Do not merge this: the check was weakened. Restore the best checkpoint and read the report.",
    "degradation": "Restore the best checkpoint, and go on from there with another approach.",
    "infrastructure": "Mend the outage, then `loopwarden resume {loop}` and run the same command again.",
    "budget": (
        "The budget is spent. Answer in `loopwarden inbox` and run the same command again, "
        "or start a new run from the best checkpoint with --base {best}."
    ),
    "gate": "Take that step yourself, or `loopwarden approve {loop}` and run the same command again.",
}
_ADVICE_BY_OBJECTION = {
    LOST_TESTS: "Do not merge this unless those tests were meant to go; --may-drop-tests allows that.",
    NEW_EXPECTATIONS: "Read the diff, and merge only if the test was wrong; --may-rewrite-tests allows that.",
    NO_TESTS_RAN: "Do not merge this: the tests no longer run to their end. Restore the best checkpoint.",
    UNCOMMITTED_CHANGE: "If that change was right, make it in your own copy or in --setup, and run again.",
}
_EXTEND = "It was still improving. To go on, repeat the command with a higher --max and --override REASON."
_ANSWER = "Read the report and the diff, then answer the item in the inbox, or change the card."
_RETHINK = (
    "More of the same will not help. Read the report, then give a narrower goal or a hint with --prompt."
)


def progress_line(progress: Progress) -> str:
    if isinstance(progress, RunStarted):
        return f"{'resuming' if progress.resumed else 'starting'} {progress.run} in {progress.worktree.root}"
    if isinstance(progress, Note):
        return f"warning: {progress.text}" if progress.warning else progress.text
    checkpoint = progress.checkpoint
    parts = [describe_result(checkpoint)]
    if checkpoint.number:
        trend = [] if checkpoint.verified.result == "pass" else [_RANKS[checkpoint.against_best]]
        parts = [describe_change(checkpoint), *parts, *trend]
    if checkpoint.verdict is not Verdict.OK and checkpoint.rule:
        parts.append(f"{checkpoint.verdict}: {checkpoint.rule}")
    label = f"{checkpoint.number}/{progress.max}" if checkpoint.number else "baseline"
    return f"{label:8}  {'; '.join(parts)}  [{duration(checkpoint.seconds)}]"


def plan_report(plan: RunPlan, start: StartingPoint, resumes: str | None, warnings: list[str]) -> str:
    """Shows what a run would do, in order."""
    limits, budget = plan.verification, plan.budget
    place = "in place, in" if plan.in_place else f"a new worktree and branch, from {start.base[:12]} of"
    amounts = [f"{amount:g} {name}" for name, amount in asdict(budget).items() if amount] if budget else []
    score = plan.score and plan.score.pattern + (
        "" if plan.score.threshold is None else f", which must reach {plan.score.threshold:.15g}"
    )
    rows = [
        ("Goal", plan.goal),
        ("Resumes", resumes),
        ("Where", f"{place} {start.repository}"),
        ("Copy", ", ".join(start.copies)),
        *(("Set-up", command) for command in plan.setup),
        *(("Entry", command) for command in plan.entry),
        ("Agent", f"{shlex.join(plan.agent)}  (up to {duration(plan.agent_timeout)})"),
        ("Hooks", start.client),
        ("Check", f"{plan.check}  (up to {duration(plan.check_timeout)})"),
        ("Score", score),
        *(("Verify", command) for command in limits.commands),
        ("Diff", limits.max_diff_lines and f"at most {limits.max_diff_lines} lines"),
        ("Forbidden", ", ".join(limits.forbidden)),
        ("Judge", limits.judge and limits.judge.command),
        ("Limits", ", ".join([plural(plan.max, "iteration"), *amounts])),
        ("Allowed", ", ".join(plan.allow)),
        ("On a stall", plan.on_stall),
        ("On success", plan.on_success),
        ("On failure", plan.on_fail),
        *(("Warning", warning) for warning in warnings),
    ]
    return table([(label, str(text)) for label, text in rows if text])


def final_report(result: RunResult, of_a_card: bool = False) -> str:
    """The caller puts the verdict in front of the first line."""
    last = result.checkpoints[-1]
    spent = f"{plural(result.iterations, 'iteration')}, {duration(result.seconds)}"
    heading = f"{result.summary} ({result.rule}; {spent})" if result.rule else f"{result.summary} ({spent})"
    output = abridged(last.verified.output, _OUTPUT_SIZE) or "(no output)"
    blocks = [
        f"the check passes ({spent})" if result.verdict is Verdict.DONE else heading,
        f"$ {last.verified.command}  (exit {last.verified.exit_code})\n{quoted(output)}",
        table(
            [
                *_findings(result),
                ("Next", _ANSWER if of_a_card and result.verdict.halts else recommendation(result)),
            ]
        ),
        table(_next_commands(result)),
    ]
    return "\n\n".join(blocks)


def recommendation(result: RunResult) -> str:
    if result.verdict is Verdict.DONE:
        if result.head == result.base:
            return "Nothing was changed, so there is nothing to merge."
        return "Read the diff, then " + ("merge the branch." if result.worktree.branch else "commit it.")
    if result.rule == "on-success":
        return result.next
    for objection in result.checkpoints[-1].verified.objections:
        if objection.id in _ADVICE_BY_OBJECTION:
            return _ADVICE_BY_OBJECTION[objection.id]
    if all(ran_no_test(each.verified) for each in result.checkpoints):
        return "The check never ran a test. Mend its command, and run again."
    if result.rule == "max-iterations" and result.best == result.iterations:
        return _EXTEND
    last = result.checkpoints[-1]
    if last.faults and not last.changed.files and result.rule not in ("gate", "budget"):
        return "The agent did not do its work. Mend its command, permissions or time-out, and run again."
    text = _ADVICE_BY_RULE.get(result.rule or "", _RETHINK)
    return text.format(loop=result.run, best=result.checkpoints[result.best].commit[:12])


def _findings(result: RunResult) -> list[tuple[str, str]]:
    first, best, last = result.checkpoints[0], result.checkpoints[result.best], result.checkpoints[-1]
    fixed = _named(fixed_and_broken(first, best)[0])
    only_passes = best.verdict is Verdict.DONE and best.verified.score is None
    reached = "a pass" if only_passes else describe_result(best)
    gain = f"from {describe_result(first)} to {reached}" + (f"; fixed {fixed}" if fixed else "")
    rows = [("Improved", gain if result.best else "nothing")] if result.iterations else []
    if result.verdict is not Verdict.DONE and result.rule != "on-success":
        rows.append(("Did not", _named(best.verified.failing) or describe_result(best)))
        if last is not best and (broken := _named(fixed_and_broken(best, last)[1])):
            rows.append(("Broke since", broken))
        rows += [("In the way", objection.message) for objection in last.verified.objections]
        rows.append(("Best", f"checkpoint {best.number}" + ("" if best.number else ", the baseline")))
        if last.agent_said:
            rows.append(("Agent said", quoted(last.agent_said)))
    if unchanged := [str(each.number) for each in result.checkpoints[1:] if not each.changed.files]:
        label = "iterations" if len(unchanged) > 1 else "iteration"
        rows.append(("No change", f"{label} {', '.join(unchanged)} changed nothing"))
    for each in result.checkpoints:
        rows += [("Fault", f"iteration {each.number}: {fault}") for fault in each.faults]
    return rows + [("Warning", note) for note in result.notes]


def _named(failures: Iterable[str]) -> str:
    return listed([each for each in failures if each not in VAGUE_IDS])


def _next_commands(result: RunResult) -> list[tuple[str, str]]:
    worktree, last = result.worktree, result.checkpoints[-1]
    rows = [("Branch", worktree.branch or "none: the work is in place"), ("Worktree", str(worktree.root))]
    if result.report:
        rows.append(("Report", result.report))
    rows.append(("See", f"loopwarden diff {result.run}"))
    if result.verdict is Verdict.DONE:
        if worktree.branch and result.head != result.base:
            rows.append(("Take", f"git merge {worktree.branch}"))
    elif result.checkpoints[result.best].commit != last.commit:
        rows.append(("Restore", f"loopwarden restore {result.run} --best"))
    if not worktree.branch and result.head != result.base:
        rows.append(("Undo", f"loopwarden restore {result.run} --iteration 0"))
    return [*rows, ("Clean up", f"loopwarden clean {result.run}")]


def quoted(text: str) -> str:
    return textwrap.indent(text, "| ", bool)


def table(rows: list[tuple[str, str]]) -> str:
    return "\n".join(f"{label:12} {text}".replace("\n", "\n" + " " * 13) for label, text in rows)
