"""Tracks which of an agent's calls are running, to tell who made a change that the watcher sees."""

from typing import Literal

from loopwarden.evidence.text import hash32
from loopwarden.model.bounded import remember
from loopwarden.model.episode import RunningCall
from loopwarden.model.events import Command, Edit, Event, Intent, Sender
from loopwarden.model.outcomes import Verdict
from loopwarden.tracking.context import RuleContext

_MOST_CALLS = 16
_EDIT_SECONDS = 120


def from_watcher(event: Event) -> bool:
    return (event.source or event.actor) == "watcher"


def session_of(event: Event) -> int:
    """Give the hash of a hooked agent's session, which its subagents share, or 0 for any other sender."""
    return hash32(event.actor.partition("/")[0]) if event.sender is Sender.HOOK else 0


def note_hooks(context: RuleContext) -> None:
    event, activity = context.event, context.loop.activity
    if event.sender is Sender.HOOK or isinstance(event, Intent):
        activity.hooked = context.now
        activity.subagents |= "/" in event.actor
    works = isinstance(event, Edit | Command | Intent) and not (
        context.facts.shell and context.facts.shell.reads
    )
    if works and context.loop.standing.verdict is not Verdict.ESCALATE:
        activity.session = session_of(event) or activity.session


def has_hooks(context: RuleContext) -> bool:
    return context.now - context.loop.activity.hooked <= context.limits.presence_minutes * 60


def begin(context: RuleContext, path: str | None) -> None:
    """Record a call that was allowed and is about to run."""
    _note(context, path, _EDIT_SECONDS if path else context.limits.call_minutes * 60)


def end(context: RuleContext, path: str | None) -> None:
    activity, actor, said = context.loop.activity, hash32(context.event.actor), _said(context, path)
    if not activity.hooked:
        return
    activity.calls = [call for call in activity.calls if (call.actor, call.said) != (actor, said)]
    if path is None:  # An edit needs no such grace, because the watcher's report of it is matched by digest.
        _note(context, None, context.limits.settle_seconds)


def end_all(context: RuleContext) -> None:
    """End the actor's calls at the end of its turn, including those whose end was never reported."""
    actor = hash32(context.event.actor)
    for call in context.loop.activity.calls:
        if call.actor == actor:
            call.until = min(call.until, context.now + context.limits.settle_seconds)


def author(context: RuleContext, path: str) -> Literal["agent", "side effect", "person"]:
    activity = context.loop.activity
    calls = [call for call in activity.calls if call.until >= context.now and call.path in (None, path)]
    if calls:
        return "side effect" if all(call.incidental for call in calls) else "agent"
    return "person" if has_hooks(context) else "agent"


def _said(context: RuleContext, path: str | None) -> int:
    return hash32(path) if path else context.facts.said


def _note(context: RuleContext, path: str | None, seconds: float) -> None:
    shell, activity = context.facts.shell, context.loop.activity
    activity.calls = [call for call in activity.calls if call.until >= context.now]
    if path is None and (shell is None or shell.reads):
        return
    checks = shell is not None and bool(shell.checks)
    incidental = shell is not None and not shell.writes and (shell.sweeps or shell.own or checks)
    actor, until = hash32(context.event.actor), context.now + seconds
    call = RunningCall(actor=actor, until=until, said=_said(context, path), path=path, incidental=incidental)
    remember(activity.calls, [call], _MOST_CALLS)
