"""Too long on one failure. Only pushes show activity: slow CI is no fault of the agent's."""

from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import Head
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.forge.advice import after_an_escalation
from loopwarden.rules.forge.case import ForgeContext


def spend(case: ForgeContext, replaced: Head) -> None:
    gap = case.now - replaced.since
    if case.state.streak.last and 0 < gap <= case.step.limits.gap_minutes * 60:
        case.state.streak.seconds += gap


def judge(case: ForgeContext) -> Finding | None:
    minutes = case.state.streak.seconds / 60
    if minutes < case.step.limits.failure_minutes:
        return None
    summary = f"{minutes:.0f} minutes of pushing have brought no progress"
    return Finding(Verdict.ESCALATE, "time", summary, next=after_an_escalation(case))
