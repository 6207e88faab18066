"""Failing iterations that each touch more files than the one before."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext


def judge(step: RuleContext) -> Finding | None:
    course = step.loop.course
    if not step.update.iteration or course is None or len(course.radius) < step.limits.blast_radius:
        return None
    summary = f"each failing iteration touches more files: {', '.join(map(str, course.radius))}"
    remedy = advice.recover("widen the change further")
    return Finding(Verdict.STOP, "blast-radius", summary, advice.what_fails(step.loop), remedy)
