"""Tracks a schedule's check: its failures in a row, and whether it flaps between passing and failing."""

from msgspec.structs import replace

from loopwarden.model.events import Check, Known, Resume, Tick, Wrong
from loopwarden.model.finding import Finding
from loopwarden.model.loop import Flapping
from loopwarden.model.names import SCHEDULE_PREFIX
from loopwarden.model.notices import Kind
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.model.triage import Triage
from loopwarden.tracking import episodes, memory
from loopwarden.tracking.context import EventResult, RuleContext, counted, ignored
from loopwarden.tracking.episodes import begin_episode, clear
from loopwarden.tracking.progress import headline, trimmed, what_fails, without_known
from loopwarden.tracking.records import RedStreak
from loopwarden.tracking.worktree import recovery

FLAPPING = "flapping"


def owns(context: RuleContext) -> bool:
    """True if the event's loop is a schedule, or if this event makes it one."""
    loop, event = context.loop, context.event
    if loop.started:
        return loop.kind == "schedule"
    return bool(event.schedule) if isinstance(event, Tick) else loop.name.startswith(SCHEDULE_PREFIX)


def track(context: RuleContext) -> EventResult:
    loop = context.loop
    if loop.flapping and loop.standing.verdict is Verdict.ESCALATE:
        loop.flapping.escalated = True
    result = episodes.refuse_agent(context.event) or _track(context)
    if result.status is Status.COUNTED:
        loop.kind, loop.episode.started = "schedule", loop.episode.started or context.now
    return result


def _track(context: RuleContext) -> EventResult:
    match event := context.event:
        case Check() if context.facts.triage:
            result = without_known(context.facts.triage, context.loop.known)
            memory.record_run(context, event, result)
            return (
                _on_pass(context, event) if result.result == "pass" else _on_failure(context, event, result)
            )
        case Check():
            return ignored(f"{event.name} is {event.result}, which is no verdict")
        case Tick():
            return counted("the schedule fired")
        case Resume():
            context.loop.flapping = None
            return recovery.on_resume(context, event)
        case Wrong():
            return recovery.on_wrong(context, event)
        case Known():
            return recovery.on_known(context, event)
        case _:
            return ignored(f"a schedule has no use for `{event.type}`")


def _on_pass(context: RuleContext, check: Check) -> EventResult:
    loop = context.loop
    was_quiet = _is_quiet(context)
    _count_run(context, changed=loop.failure is not None)
    loop.failure, loop.activity.red_runs = None, 0
    begin_episode(context)
    clear(context, f"{check.name} passes again")
    if _is_quiet(context):
        loop.standing = Finding(summary=_flapping_summary(check))
    elif was_quiet:
        loop.standing = Finding(
            summary=f"{check.name} passes steadily again, and its next failure is announced"
        )
        context.notify(loop, Kind.RESOLVED, replace(loop.standing, rule=FLAPPING), check.url)
    return counted(f"{check.name} passes")


def _on_failure(context: RuleContext, check: Check, result: Triage) -> EventResult:
    loop, limits = context.loop, context.limits
    is_new, loop.failure = loop.failure is None, trimmed(result)
    loop.activity.red_runs += 1
    summary = f"{check.name} fails: {headline(result)}".removesuffix(": ")
    evidence = (loop.failure.excerpt,) if loop.failure.excerpt else what_fails(loop)
    outage = result.category == "infrastructure"
    advice = "The machinery failed, not the code: run it again." if outage else "Find and fix the cause."
    if is_new and not _is_quiet(context):
        flapping = loop.flapping = loop.flapping or Flapping()
        flapping.breakages += 1
        finding = Finding(summary=summary, evidence=evidence, next=advice)
        if _is_quiet(context):
            loop.standing = Finding(summary=_flapping_summary(check))
            until = (
                f"Find what makes it flaky. You will hear when it has passed {limits.steady_runs} times "
                f"in a row over at least {limits.steady_minutes:g} minutes, or if it stays red."
            )
            finding = replace(loop.standing, rule=FLAPPING, evidence=evidence, next=until)
        context.notify(loop, Kind.FAILURE, finding, check.url)
    _count_run(context, changed=is_new)
    # A check that flaps slowly would otherwise escalate and resolve on every swing.
    if not (loop.flapping and loop.flapping.escalated and _is_quiet(context)):
        context.note(RedStreak(loop.activity.red_runs, evidence, check.name, headline(result), advice))
    return counted(summary)


def _count_run(context: RuleContext, *, changed: bool) -> None:
    """Count this run, and forget the earlier swings once the result is steady."""
    if (flapping := context.loop.flapping) is None:
        return
    if changed:
        flapping.changed, flapping.runs = context.now, 0
    flapping.runs += 1
    minutes = (context.now - flapping.changed) / 60
    if flapping.runs >= context.limits.steady_runs and minutes >= context.limits.steady_minutes:
        context.loop.flapping = None


def _is_quiet(context: RuleContext) -> bool:
    return context.loop.flapping is not None and context.loop.flapping.breakages >= context.limits.flapping


def _flapping_summary(check: Check) -> str:
    return f"{check.name} is flapping between passing and failing, so its notices go quiet"
