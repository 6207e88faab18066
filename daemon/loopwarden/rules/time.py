"""Too much active time has gone into one failure."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import TimeOnFailure

rule = Rule("time", "One failure has taken more time than is allowed for it.")


@rule.on(TimeOnFailure)
def judge(spent: TimeOnFailure, context: RuleContext) -> Finding | None:
    minutes = spent.seconds / 60
    if minutes < context.limits.failure_minutes:
        return None
    if context.loop.forge:
        summary = f"{minutes:.0f} minutes of pushing have brought no progress"
    else:
        summary = f"{minutes:.0f} active minutes have gone into one failure: {spent.headline}"
    return Finding(Verdict.ESCALATE, summary=summary, evidence=spent.evidence)
