"""Failure A, then B, then A again."""

from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import HeadFailure
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.forge.advice import after_a_stop
from loopwarden.rules.forge.case import ForgeContext


def judge(case: ForgeContext, failure: HeadFailure) -> Finding | None:
    signatures = case.state.streak.signatures
    if failure.signature not in signatures or failure.signature == signatures[-1]:
        return None
    summary = "an earlier head's failure is back: each fix undoes the one before"
    return Finding(Verdict.STOP, "oscillation", summary, next=after_a_stop(case))
