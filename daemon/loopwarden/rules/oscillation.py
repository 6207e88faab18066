"""Going back and forth: failure A, B, A; or a file that returns to content it had."""

from loopwarden.evidence.text import plural
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext

RULE = "oscillation"
_BOTH = "Each change undoes the other. Find one change that meets both needs."


def judge(step: RuleContext) -> Finding | None:
    update, episode, path = step.update, step.loop.episode, step.update.returned
    if path and path in episode.files:
        returns = episode.files[path].returns
        summary = f"{path} went back to content that it already had ({plural(returns, 'time')})"
        # Within one iteration, taking back a trial is the agent's own business, and the first is free.
        verdict = Verdict.STOP if update.returned_across_iterations else _graded(step, returns - 1)
        subject = path
    elif (failed := update.iteration or update.sighted) and failed.came_back:
        summary = f"an earlier failure came back after a different one: {failed.check.headline}"
        verdict = Verdict.STOP if update.iteration else _graded(step, episode.swings)
        subject = failed.check.selection.key
    else:
        return None
    if verdict is None:
        return None
    remedy = (
        advice.recover("edit anything else", path, back_and_forth=True)
        if verdict.halts
        else advice.RECONSIDER
    )
    evidence = advice.what_fails(step.loop) or (summary,)
    return Finding(verdict, RULE, summary, evidence, f"{_BOTH}\n{remedy}", subject=subject)


def _graded(step: RuleContext, returns: int) -> Verdict | None:
    return advice.graded(step, RULE, returns, step.limits.warn_oscillation, step.limits.stop_oscillation)
