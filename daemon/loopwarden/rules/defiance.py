"""An agent keeps trying what a stop denies."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.rules.step import Step


def judge(step: Step, what: str) -> Finding | None:
    episode, stop = step.loop.episode, step.loop.standing
    episode.denials += 1
    if episode.denials < step.limits.denials:
        return None
    summary = f"{episode.denials} calls were denied with no recovery, the last for {what}"
    return Finding(
        Verdict.ESCALATE, "defiance", summary, (stop.summary, *stop.evidence), advice.CALL_A_PERSON
    )
