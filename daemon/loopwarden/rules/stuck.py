"""A work list on which nothing gets done."""

from loopwarden.model.episode import Course
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.rules.standing import progress
from loopwarden.rules.step import Step


def judge(step: Step, course: Course, work: str) -> Finding | None:
    if work == "done":
        course.idle = course.blocked = 0
        progress(step, "a work item is done")
        return None
    if work == "blocked":
        # Moving past an item is how a list goes on, so it has a count of its own.
        course.idle, course.blocked = 0, course.blocked + 1
    else:
        course.idle += 1
    if course.blocked >= step.limits.stuck_items:
        summary = f"{course.blocked} work items in a row are blocked"
    elif course.idle >= step.limits.stuck_iterations:
        summary = f"{course.idle} iterations in a row got no work item done"
    else:
        return None
    evidence = (getattr(step.event, "output", "") or summary,)
    return Finding(Verdict.ESCALATE, "stuck", summary, evidence, advice.CALL_A_PERSON)
