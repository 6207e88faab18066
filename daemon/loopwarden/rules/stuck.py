"""A work list on which nothing gets done."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext


def judge(step: RuleContext) -> Finding | None:
    if not step.update.work_item or (course := step.loop.course) is None:
        return None
    if course.blocked >= step.limits.stuck_items:
        summary = f"{course.blocked} work items in a row are blocked"
    elif course.idle >= step.limits.stuck_iterations:
        summary = f"{course.idle} iterations in a row got no work item done"
    else:
        return None
    evidence = (getattr(step.event, "output", "") or summary,)
    return Finding(Verdict.ESCALATE, "stuck", summary, evidence, advice.CALL_A_PERSON)
