"""The work goes back and forth: failure A, then B, then A, or a file returns to earlier content."""

from loopwarden.evidence.text import plural
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import RECONSIDER, Rule, ways_out
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.progress import what_fails
from loopwarden.tracking.records import Evidence, FailedIteration, FailureSighting, RevertedFile

rule = Rule(
    "oscillation",
    "The work goes back and forth: each change undoes an earlier one.",
    "Find the requirements that pull against each other, and a change that meets them all.",
)

_CAME_BACK = "an earlier failure came back after a different one: {}"
_SUMMARIES = {
    "iteration": _CAME_BACK,
    "head": "an earlier head's failure is back: each fix undoes the one before",
}


@rule.on(RevertedFile)
def judge_file(reverted: RevertedFile, context: RuleContext) -> Finding | None:
    path = reverted.path
    if (work := context.loop.episode.files.get(path)) is None:
        return None
    # An agent may take back one trial within an iteration, so the first return does not count.
    verdict = Verdict.STOP if reverted.across_iterations else _grade(context, work.returns - 1)
    summary = f"{path} went back to content that it already had ({plural(work.returns, 'time')})"
    return _finding(verdict, summary, what_fails(context.loop), path, path) if verdict else None


@rule.on(FailedIteration)
def judge_iteration(iteration: FailedIteration, context: RuleContext) -> Finding | None:
    failures = list(filter(None, [iteration.baseline, *iteration.earlier]))
    if iteration.failure not in failures or iteration.failure == failures[-1]:
        return None
    summary = _SUMMARIES[iteration.unit].format(iteration.headline)
    return _finding(Verdict.STOP, summary, iteration.evidence, iteration.check)


@rule.on(FailureSighting)
def judge_sighting(sighting: FailureSighting, context: RuleContext) -> Finding | None:
    if not (sighting.came_back and (verdict := _grade(context, context.loop.episode.failure_returns))):
        return None
    check = sighting.check
    return _finding(verdict, _CAME_BACK.format(check.headline), what_fails(context.loop), check.selection.key)


def _grade(context: RuleContext, returns: int) -> Verdict | None:
    return rule.grade(context, returns, context.limits.warn_oscillation, context.limits.stop_oscillation)


def _finding(
    verdict: Verdict, summary: str, evidence: Evidence, subject: str | None, path: str | None = None
) -> Finding:
    remedy = ways_out(path=path, undo_first=True) if verdict.halts else RECONSIDER
    advice = f"Each change undoes the other. Find one change that meets both needs.\n{remedy}"
    return Finding(verdict, summary=summary, evidence=evidence or (summary,), next=advice, subject=subject)
