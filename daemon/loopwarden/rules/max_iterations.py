"""The last permitted iteration failed."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import FailedIteration

rule = Rule(
    "max-iterations",
    "Every permitted iteration is used, and the goal is not met.",
    "Judge whether more iterations would reach the goal. If not, propose a different approach.",
)

_SUMMARIES = {
    "iteration": "{} of {} permitted iterations are used, and the goal is not met",
    "head": "{} heads have failed CI with no green one, and the maximum is {}",
    "review": "changes were requested on {} heads, and the maximum is {}",
}
_EXTEND = (
    "Stop work and show a person the report: `loopwarden report`. "
    'A person can allow more with `loopwarden extend --max N --reason "..."`.'
)


@rule.on(FailedIteration)
def judge(iteration: FailedIteration, context: RuleContext) -> Finding | None:
    if iteration.number < iteration.maximum:
        return None
    summary = _SUMMARIES[iteration.unit].format(iteration.number, iteration.maximum)
    if contract := context.loop.contract:
        evidence = iteration.evidence or (f"goal: {contract.goal}",)
        return Finding(Verdict.ESCALATE, summary=summary, evidence=evidence, next=_EXTEND)
    return Finding(Verdict.ESCALATE, summary=summary, evidence=iteration.evidence)
