"""A schedule's check that keeps failing. No other rule applies to a schedule, and it denies nothing."""

from loopwarden.model.events import Check, Known, Resume, Tick
from loopwarden.model.finding import Finding
from loopwarden.model.notices import Kind
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules import advice, recovery
from loopwarden.rules.progress import headline, kept, without_known
from loopwarden.rules.standing import begin_episode, clear, impose
from loopwarden.rules.step import Ruling, Step


def apply(step: Step) -> Ruling:
    event = step.event
    if isinstance(event, Check):
        return _on_check(step, event)
    if isinstance(event, Tick):
        return Ruling(Status.COUNTED, "the schedule fired")
    if isinstance(event, Resume):
        return recovery.on_resume(step, event)
    if isinstance(event, Known):
        return recovery.on_known(step, event)
    return Ruling(Status.IGNORED, f"a schedule has no use for `{event.type}`")


def _on_check(step: Step, check: Check) -> Ruling:
    loop, activity = step.loop, step.loop.activity
    if step.facts.triage is None:
        return Ruling(Status.IGNORED, f"{check.name} is {check.result}, which is no verdict")
    result = without_known(step.facts.triage, loop.known)
    if result.result == "pass":
        loop.failure, activity.red_runs = None, 0
        begin_episode(step)
        clear(step, f"{check.name} passes again")
        return Ruling(Status.COUNTED, f"{check.name} passes")
    newly, loop.failure = loop.failure is None, kept(result)
    activity.red_runs += 1
    summary = f"{check.name} fails: {headline(result)}".removesuffix(": ")
    evidence = tuple(filter(None, [loop.failure.excerpt])) or advice.what_fails(loop)
    machinery = result.category == "infrastructure"
    remedy = "The machinery failed, not the code: run it again." if machinery else "Find and fix the cause."
    if newly:
        step.notify(loop, Kind.FAILURE, Finding(summary=summary, evidence=evidence, next=remedy), check.url)
    if activity.red_runs >= step.limits.still_red:
        summary = f"{check.name} failed {activity.red_runs} times in a row: {headline(result)}"
        remedy += " A pass, or `loopwarden resume`, lifts this."
        impose(step, Finding(Verdict.ESCALATE, "still-red", summary.removesuffix(": "), evidence, remedy))
    return Ruling(Status.COUNTED, summary)
