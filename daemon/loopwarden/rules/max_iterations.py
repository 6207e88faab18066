"""The last permitted iteration failed."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext

_NEXT = (
    "Stop work and show a person the report: `loopwarden report`. "
    'A person can allow more with `loopwarden extend --max N --reason "..."`.'
)


def judge(step: RuleContext) -> Finding | None:
    contract, course = step.loop.contract, step.loop.course
    failed = step.update.iteration or step.update.work_item
    if not failed or contract is None or course is None or course.used < contract.max:
        return None
    summary = f"{course.used} of {contract.max} permitted iterations are used, and the goal is not met"
    evidence = advice.what_fails(step.loop) or (f"goal: {contract.goal}",)
    return Finding(Verdict.ESCALATE, "max-iterations", summary, evidence, _NEXT)
