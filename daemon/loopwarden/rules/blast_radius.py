"""Failing iterations that each touch more files than the one before."""

from loopwarden.model.bounded import remember
from loopwarden.model.episode import Course
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.rules.step import Step


def judge(step: Step, course: Course, touched: int) -> Finding | None:
    if not touched or (course.radius and touched <= course.radius[-1]):
        course.radius = []
    remember(course.radius, [touched] if touched else [], step.limits.blast_radius)
    if len(course.radius) < step.limits.blast_radius:
        return None
    summary = f"each failing iteration touches more files: {', '.join(map(str, course.radius))}"
    remedy = advice.recover("widen the change further")
    return Finding(Verdict.STOP, "blast-radius", summary, advice.what_fails(step.loop), remedy)
