"""Too much active time has gone into one failure."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext


def judge(step: RuleContext) -> Finding | None:
    seconds = step.loop.activity.stall.seconds
    if seconds < step.limits.failure_minutes * 60 or step.loop.standing.verdict is Verdict.ESCALATE:
        return None
    if not (red := step.loop.ledger.failing):
        return None
    summary = f"{seconds / 60:.0f} active minutes have gone into one failure: {red.headline}"
    return Finding(Verdict.ESCALATE, "time", summary, advice.what_fails(step.loop), advice.CALL_A_PERSON)
