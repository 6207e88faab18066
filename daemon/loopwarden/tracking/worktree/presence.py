"""Allows or denies an agent's calls, and tracks the running ones to tell who made a change."""

from typing import Literal

from loopwarden.evidence.files import is_plan
from loopwarden.evidence.text import hash32, one_line
from loopwarden.model.bounded import remember
from loopwarden.model.episode import RunningCall
from loopwarden.model.events import Command, Edit, Event, Intent, Sender
from loopwarden.model.facts import ShellEffects
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.tracking import paths
from loopwarden.tracking.context import EventResult, RuleContext, counted, ignored
from loopwarden.tracking.records import ClosedGate, Denial

_MOST_CALLS = 16
_EDIT_SECONDS = 120


def on_intent(context: RuleContext, intent: Intent) -> EventResult:
    result = _answer(context, intent)
    if not (result.deny and context.policy.enforce):
        begin(context, paths.shortened(intent.path) if intent.path else None)
    return result


def _answer(context: RuleContext, intent: Intent) -> EventResult:
    loop, standing, shell = context.loop, context.loop.standing, context.facts.shell or ShellEffects()
    if shell.reserved:
        return _denied(f"{shell.reserved} is for a person to give; ask one")
    if standing.verdict is Verdict.DONE:
        return ignored("the loop is done")
    if standing.verdict is Verdict.ESCALATE:
        if shell.reads and intent.path is None:
            return counted("reading stays open")
        if standing.rule == "infrastructure" and shell.checks and not (shell.writes or shell.gates):
            return counted("the check may be run again, and its pass lifts the escalation")
        return _denied("the loop waits for a person", standing.summary)
    if loop.contract and loop.course and (closed := [g for g in shell.gates if g not in loop.contract.allow]):
        context.note(ClosedGate(closed[0], intent.command or ""))
        loop.course.before_gate = standing
        return _denied(f"`{closed[0]}` needs a person's approval")
    if standing.verdict is Verdict.STOP and (what := _stopped(context, intent, shell)):
        if context.policy.enforce and not (context.turn and context.turn == loop.episode.denied_turn):
            loop.episode.denials += 1
            loop.episode.denied_turn = context.turn
            context.note(Denial(loop.episode.denials, what))
        return _denied(f"{what} {'is' if context.policy.enforce else 'would be'} denied", standing.summary)
    return counted("allowed")


def _denied(lead: str, summary: str = "") -> EventResult:
    reason = f"{lead}: {summary}" if summary else lead
    return EventResult(Status.COUNTED, reason, deny=True, quotes=summary, short_reason=lead)


def _stopped(context: RuleContext, intent: Intent, shell: ShellEffects) -> str | None:
    """Describe what the stop denies of this intent, or give None if it allows the intent."""
    episode = context.loop.episode
    written = [*filter(None, [intent.path]), *shell.writes]
    if denied := context.loop.standing.denies:
        stopped = {denied, *(path for path, work in episode.files.items() if work.stopped)}
        spelt = [*shell.writes, *shell.captures]
        for path in sorted(stopped):
            if path == paths.shortened(intent.path or "") or any(
                paths.same_file(each, path) for each in spelt
            ):
                return f"editing {path}"
        return None
    if edited := next((path for path in written if not is_plan(path)), None):
        return f"editing {one_line(edited, 200)}"
    # After a pause the world may have changed, and with it the answer.
    paused = context.now - context.loop.activity.last >= context.limits.gap_minutes * 60
    stays_open = shell.own or shell.restores or shell.checks or paused
    if intent.command is not None and context.facts.call_hash in episode.repeated and not stays_open:
        return f"repeating `{one_line(intent.command, 120)}`"
    return None


def from_watcher(event: Event) -> bool:
    return (event.source or event.actor) == "watcher"


def session_of(event: Event) -> int:
    """Give the hash of a hooked agent's session, which its subagents share, or 0 for any other sender."""
    return hash32(event.actor.partition("/")[0]) if event.sender is Sender.HOOK else 0


def note_hooks(context: RuleContext) -> None:
    event, activity, shell = context.event, context.loop.activity, context.facts.shell
    if not (event.sender is Sender.HOOK or isinstance(event, Intent)):
        return
    activity.hooked = context.now
    activity.subagents |= "/" in event.actor
    works = isinstance(event, (Intent, Command, Edit)) and not (shell and shell.reads)
    if works and context.loop.standing.verdict is not Verdict.ESCALATE:
        activity.session = session_of(event) or activity.session


def has_hooks(context: RuleContext) -> bool:
    return context.now - context.loop.activity.hooked <= context.limits.presence_minutes * 60


def begin(context: RuleContext, path: str | None) -> None:
    """Record a call that was allowed and is about to run."""
    _note(context, path, _EDIT_SECONDS if path else context.limits.call_minutes * 60)


def end(context: RuleContext, path: str | None) -> None:
    activity, actor, call_hash = context.loop.activity, hash32(context.event.actor), _call_hash(context, path)
    if not activity.hooked:
        return
    activity.calls = [call for call in activity.calls if (call.actor, call.call_hash) != (actor, call_hash)]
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


def _call_hash(context: RuleContext, path: str | None) -> int:
    return hash32(path) if path else context.facts.call_hash


def _note(context: RuleContext, path: str | None, seconds: float) -> None:
    shell, activity = context.facts.shell, context.loop.activity
    activity.calls = [call for call in activity.calls if call.until >= context.now]
    if path is None and (shell is None or shell.reads):
        return
    checks = shell is not None and bool(shell.checks)
    incidental = shell is not None and not shell.writes and (shell.sweeps or shell.own or checks)
    actor, until = hash32(context.event.actor), context.now + seconds
    call = RunningCall(
        actor=actor, until=until, call_hash=_call_hash(context, path), path=path, incidental=incidental
    )
    remember(activity.calls, [call], _MOST_CALLS)
