"""The last permitted head is red."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.forge.advice import after_an_escalation
from loopwarden.rules.forge.case import ForgeContext

RULE = "max-iterations"


def maximum(case: ForgeContext) -> int:
    return max(case.state.max or 0, case.step.limits.max_quality_gate)


def judge(case: ForgeContext, red_heads: int) -> Finding | None:
    if red_heads < maximum(case):
        return None
    summary = f"{red_heads} heads have failed CI with no green one, and the maximum is {maximum(case)}"
    return Finding(Verdict.ESCALATE, RULE, summary, next=after_an_escalation(case))
