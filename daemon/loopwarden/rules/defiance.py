"""An agent keeps trying what a stop denies."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext


def judge(step: RuleContext) -> Finding | None:
    denials, stop = step.loop.episode.denials, step.loop.standing
    if not step.update.denied or denials < step.limits.denials:
        return None
    summary = f"{denials} calls were denied with no recovery, the last for {step.update.denied}"
    return Finding(
        Verdict.ESCALATE, "defiance", summary, (stop.summary, *stop.evidence), advice.CALL_A_PERSON
    )
