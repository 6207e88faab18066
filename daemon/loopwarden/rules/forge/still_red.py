"""A branch with no pull request that stays red."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.forge.advice import after_an_escalation
from loopwarden.rules.forge.case import ForgeContext


def judge(case: ForgeContext) -> Finding | None:
    red_heads = case.state.streak.red + 1
    if red_heads < case.step.limits.still_red:
        return None
    summary = f"the branch is still red: {red_heads} heads in a row have failed CI"
    return Finding(Verdict.ESCALATE, "still-red", summary, next=after_an_escalation(case))
