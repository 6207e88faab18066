"""A declared loop's minutes, tokens or cost are spent."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.worktree.clocks import budget_due


def judge(step: RuleContext) -> Finding | None:
    contract, course = step.loop.contract, step.loop.course
    if (
        contract is None
        or contract.budget is None
        or course is None
        or step.loop.standing.verdict is Verdict.ESCALATE
    ):
        return None
    deadline = budget_due(step.loop)
    if deadline is not None and step.now >= deadline:
        spent = f"{(step.now - course.opened) / 60:.1f} of {contract.budget.minutes:g} minutes"
    elif contract.budget.tokens is not None and course.tokens >= contract.budget.tokens:
        spent = f"{course.tokens} of {contract.budget.tokens} tokens"
    elif contract.budget.cost is not None and course.cost >= contract.budget.cost:
        spent = f"a cost of {course.cost:.2f} against {contract.budget.cost:.2f}"
    else:
        return None
    evidence = advice.what_fails(step.loop) or (spent,)
    return Finding(
        Verdict.ESCALATE, "budget", f"the budget is spent: {spent}", evidence, advice.CALL_A_PERSON
    )
