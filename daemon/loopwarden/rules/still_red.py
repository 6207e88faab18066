"""A schedule's check that keeps failing, or flaps. No other rule applies to it, and it denies nothing."""

from msgspec.structs import replace

from loopwarden.model.events import Check, Known, Resume, Tick, Wrong
from loopwarden.model.finding import Finding
from loopwarden.model.loop import Flapping
from loopwarden.model.notices import Kind
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.model.triage import Triage
from loopwarden.rules import advice
from loopwarden.rules.verdicts import impose
from loopwarden.tracking.context import EventResult, RuleContext
from loopwarden.tracking.episodes import begin_episode, clear
from loopwarden.tracking.progress import headline, kept, without_known
from loopwarden.tracking.worktree import recovery

FLAPPING = "flapping"


def apply(step: RuleContext) -> EventResult:
    event = step.event
    if isinstance(event, Check):
        return _on_check(step, event)
    if isinstance(event, Tick):
        return EventResult(Status.COUNTED, "the schedule fired")
    if isinstance(event, Resume):
        step.loop.flapping = None
        return recovery.on_resume(step, event)
    if isinstance(event, Wrong):
        return recovery.on_wrong(step, event)
    if isinstance(event, Known):
        return recovery.on_known(step, event)
    return EventResult(Status.IGNORED, f"a schedule has no use for `{event.type}`")


def _on_check(step: RuleContext, check: Check) -> EventResult:
    if step.facts.triage is None:
        return EventResult(Status.IGNORED, f"{check.name} is {check.result}, which is no verdict")
    result = without_known(step.facts.triage, step.loop.known)
    return _on_pass(step, check) if result.result == "pass" else _on_failure(step, check, result)


def _on_pass(step: RuleContext, check: Check) -> EventResult:
    loop = step.loop
    was_quiet = _is_quiet(step)
    _track(step, changed=loop.failure is not None)
    loop.failure, loop.activity.red_runs = None, 0
    begin_episode(step)
    clear(step, f"{check.name} passes again")
    if _is_quiet(step):
        loop.standing = Finding(summary=_flaps(check))
    elif was_quiet:
        loop.standing = Finding(
            summary=f"{check.name} passes steadily again, and its next failure is announced"
        )
        step.notify(loop, Kind.RESOLVED, replace(loop.standing, rule=FLAPPING), check.url)
    return EventResult(Status.COUNTED, f"{check.name} passes")


def _on_failure(step: RuleContext, check: Check, result: Triage) -> EventResult:
    loop, activity, limits = step.loop, step.loop.activity, step.limits
    newly, loop.failure = loop.failure is None, kept(result)
    activity.red_runs += 1
    summary = f"{check.name} fails: {headline(result)}".removesuffix(": ")
    evidence = tuple(filter(None, [loop.failure.excerpt])) or advice.what_fails(loop)
    machinery = result.category == "infrastructure"
    remedy = "The machinery failed, not the code: run it again." if machinery else "Find and fix the cause."
    if newly and not _is_quiet(step):
        flapping = loop.flapping = loop.flapping or Flapping()
        flapping.breakages += 1
        finding = Finding(summary=summary, evidence=evidence, next=remedy)
        if _is_quiet(step):
            loop.standing = Finding(summary=_flaps(check))
            finding = Finding(rule=FLAPPING, summary=_flaps(check), evidence=evidence, next=_silence(step))
        step.notify(loop, Kind.FAILURE, finding, check.url)
    _track(step, changed=newly)
    # A check that flaps in long strokes would otherwise escalate and resolve at every one.
    already_told = _is_quiet(step) and loop.flapping is not None and loop.flapping.escalated
    if activity.red_runs >= limits.still_red and not already_told:
        summary = f"{check.name} failed {activity.red_runs} times in a row: {headline(result)}"
        remedy += " A pass, or `loopwarden resume`, lifts this."
        impose(step, Finding(Verdict.ESCALATE, "still-red", summary.removesuffix(": "), evidence, remedy))
        if loop.flapping:
            loop.flapping.escalated = True
    return EventResult(Status.COUNTED, summary)


def _track(step: RuleContext, *, changed: bool) -> None:
    """Count this run, and forget the earlier changes once the result is steady."""
    if (flapping := step.loop.flapping) is None:
        return
    if changed:
        flapping.changed, flapping.runs = step.now, 0
    flapping.runs += 1
    minutes = (step.now - flapping.changed) / 60
    if flapping.runs >= step.limits.steady_runs and minutes >= step.limits.steady_minutes:
        step.loop.flapping = None


def _is_quiet(step: RuleContext) -> bool:
    return step.loop.flapping is not None and step.loop.flapping.breakages >= step.limits.flapping


def _flaps(check: Check) -> str:
    return f"{check.name} is flapping between passing and failing, so its notices go quiet"


def _silence(step: RuleContext) -> str:
    limits = step.limits
    return (
        f"Find what makes it flaky. You will hear when it has passed {limits.steady_runs} times in a row "
        f"over at least {limits.steady_minutes:g} minutes, or if it stays red."
    )
