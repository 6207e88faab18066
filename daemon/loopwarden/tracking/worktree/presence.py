"""Which of an agent's calls are running, and so whose a change is that the watcher sees."""

from typing import Literal

from loopwarden.evidence.text import hash32
from loopwarden.model.bounded import remember
from loopwarden.model.episode import RunningCall
from loopwarden.model.events import Command, Edit, Event, Intent
from loopwarden.model.outcomes import Verdict
from loopwarden.tracking.context import RuleContext

_MOST_CALLS = 16
_EDIT_SECONDS = 120


def from_watcher(event: Event) -> bool:
    return (event.source or event.actor) == "watcher"


def session_of(event: Event) -> int:
    """The mark of a hooked agent's session, which its subagents share. 0 for any other sender."""
    return hash32(event.actor.partition("/")[0]) if event.source.startswith("hook") else 0


def note_hooks(step: RuleContext) -> None:
    event, activity = step.event, step.loop.activity
    if event.source.startswith("hook") or isinstance(event, Intent):
        activity.hooked = step.now
        activity.subagents |= "/" in event.actor
    works = isinstance(event, Edit | Command | Intent) and not (step.facts.shell and step.facts.shell.reads)
    if works and step.loop.standing.verdict is not Verdict.ESCALATE:
        activity.session = session_of(event) or activity.session


def has_hooks(step: RuleContext) -> bool:
    return step.now - step.loop.activity.hooked <= step.limits.presence_minutes * 60


def begin(step: RuleContext, path: str | None) -> None:
    """An intent was let through."""
    _note(step, path, _EDIT_SECONDS if path else step.limits.call_minutes * 60)


def end(step: RuleContext, path: str | None) -> None:
    activity, actor, said = step.loop.activity, hash32(step.event.actor), _said(step, path)
    if not activity.hooked:
        return
    activity.calls = [call for call in activity.calls if (call.actor, call.said) != (actor, said)]
    if path is None:  # an edit's own sighting is known by its digest
        _note(step, None, step.limits.settle_seconds)


def end_all(step: RuleContext) -> None:
    """The actor's turn is over, so a call whose end never came is over too."""
    actor = hash32(step.event.actor)
    for call in step.loop.activity.calls:
        if call.actor == actor:
            call.until = min(call.until, step.now + step.limits.settle_seconds)


def author(step: RuleContext, path: str) -> Literal["agent", "side effect", "person"]:
    activity = step.loop.activity
    calls = [call for call in activity.calls if call.until >= step.now and call.path in (None, path)]
    if calls:
        return "side effect" if all(call.incidental for call in calls) else "agent"
    return "person" if has_hooks(step) else "agent"


def _said(step: RuleContext, path: str | None) -> int:
    return hash32(path) if path else step.facts.said


def _note(step: RuleContext, path: str | None, seconds: float) -> None:
    shell, activity = step.facts.shell, step.loop.activity
    activity.calls = [call for call in activity.calls if call.until >= step.now]
    if path is None and (shell is None or shell.reads):
        return
    checks = shell is not None and bool(shell.checks)
    incidental = shell is not None and not shell.writes and (shell.sweeps or shell.own or checks)
    actor, until = hash32(step.event.actor), step.now + seconds
    call = RunningCall(actor=actor, until=until, said=_said(step, path), path=path, incidental=incidental)
    remember(activity.calls, [call], _MOST_CALLS)
