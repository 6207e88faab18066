"""A loop has spent its budget: that of its contract, or the caps that the settings put on every loop."""

from loopwarden.evidence.quoting import money
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.model.spend import CAP
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.progress import what_fails
from loopwarden.tracking.records import BudgetUse, CapUse

rule = Rule(
    "budget", "The loop's budget is spent.", "Judge whether the goal is worth more, or how to narrow it."
)
_WRAP_UP = "Finish the most important part, and write down what is left: at the cap, a person must decide."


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


@rule.on(CapUse)
def judge_caps(use: CapUse, context: RuleContext) -> Finding | None:
    limits, shares = context.policy.limits_for(context.loop.name), {}
    if most := limits.max_tokens:
        shares[f"{use.tokens:,} of {most:,} tokens (rules.max_tokens)"] = use.tokens / most
    if limits.max_cost and use.cost is not None:
        amounts = f"a cost of {money(use.cost)} against {money(limits.max_cost)} (rules.max_cost)"
        shares[amounts] = round(use.cost / limits.max_cost, 9)
    spent, share = max(shares.items(), key=lambda each: each[1], default=("", 0.0))
    if share >= 1:
        evidence = what_fails(context.loop) or (spent,)
        return Finding(Verdict.ESCALATE, None, f"the budget is spent: {spent}", evidence, subject=CAP)
    if share >= limits.warn_spend:
        return Finding(
            Verdict.WARN, None, f"the budget is nearly spent: {spent}", (spent,), _WRAP_UP, subject=CAP
        )
    return None
