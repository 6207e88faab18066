"""A declared loop has spent its minutes, tokens or cost."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.progress import what_fails
from loopwarden.tracking.records import BudgetUse

rule = Rule(
    "budget", "The loop's budget is spent.", "Judge whether the goal is worth more, or how to narrow it."
)


@rule.on(BudgetUse)
def judge(use: BudgetUse, context: RuleContext) -> Finding | None:
    budget = use.budget
    if budget.minutes is not None and use.minutes >= budget.minutes:
        spent = f"{use.minutes:.1f} of {budget.minutes:g} minutes"
    elif budget.tokens is not None and use.tokens >= budget.tokens:
        spent = f"{use.tokens} of {budget.tokens} tokens"
    elif budget.cost is not None and use.cost >= budget.cost:
        spent = f"a cost of {use.cost:.2f} against {budget.cost:.2f}"
    else:
        return None
    evidence = what_fails(context.loop) or (spent,)
    return Finding(Verdict.ESCALATE, summary=f"the budget is spent: {spent}", evidence=evidence)
