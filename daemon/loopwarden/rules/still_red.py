"""A schedule's check, or a branch with no pull request, keeps failing."""

from loopwarden.model.finding import Finding
from loopwarden.model.names import short
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import RedStreak

rule = Rule(
    "still-red",
    "The check has failed run after run, and nobody has mended it.",
    "Find the change that broke the check, and mend or revert it.",
)


@rule.on(RedStreak)
def judge(streak: RedStreak, context: RuleContext) -> Finding | None:
    if streak.times < context.limits.still_red:
        return None
    if context.loop.forge:
        summary = f"the branch is still red: {streak.times} heads in a row have failed CI"
        advice = f"A person needs to look at {short(context.loop.name)}. A green head lifts this."
    else:
        summary = f"{streak.check} failed {streak.times} times in a row: {streak.headline}".removesuffix(": ")
        advice = f"{streak.advice} A pass, or `loopwarden resume`, lifts this."
    return Finding(Verdict.ESCALATE, summary=summary, evidence=streak.evidence, next=advice)
