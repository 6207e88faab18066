"""A check keeps failing because of the machinery, not the code."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.progress import headline

_NEXT = (
    "Do not change the code. Tell a person; once the machinery is mended, run the check again. "
    "Its pass, or a person's `loopwarden resume`, lifts this."
)


def judge(step: RuleContext) -> Finding | None:
    result, outages, name = step.update.outage, step.loop.activity.outages, step.loop.activity.outage_of
    if result is None or outages < step.limits.infrastructure_failures:
        return None
    summary = f"{name} failed {outages} times in a row because of the machinery, not the code"
    evidence = (headline(result) or result.excerpt,)
    return Finding(Verdict.ESCALATE, "infrastructure", summary, evidence, _NEXT, subject=name)
