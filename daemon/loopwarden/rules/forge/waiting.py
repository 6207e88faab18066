"""A job that stays pending, or a required one that never starts."""

from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import Head
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.forge.advice import listed
from loopwarden.rules.forge.case import ForgeContext
from loopwarden.rules.forge.readiness import is_running, missing_checks

RULE = "waiting"


def deadlines(case: ForgeContext, head: Head) -> dict[str, float]:
    """For each job that is awaited. A person's word starts the clock again."""
    if not case.state.strict:
        return {}
    since = {job.name: float(job.pending or 0) for job in head.current.values() if is_running(job)}
    since |= dict.fromkeys(missing_checks(case, head), 0.0)
    patience = case.step.limits.waiting_minutes * 60
    return {name: max(moment, head.since) + patience for name, moment in since.items()}


def judge(case: ForgeContext, head: Head) -> Finding | None:
    late = [f"job {name}" for name, deadline in deadlines(case, head).items() if deadline <= case.now]
    if not late:
        return None
    summary = f"CI has not finished on {head.sha[:7]} after {case.step.limits.waiting_minutes:g} minutes"
    advice = "Stop waiting. A person needs to see whether the job lacks a runner or an approval, or hangs."
    return Finding(Verdict.ESCALATE, RULE, summary, listed(late), advice)
