"""Applies an event to an observed, declared or scheduled loop: first its tracker, then the rules."""

from collections.abc import Callable
from typing import Any

from loopwarden.model import events
from loopwarden.model.names import SCHEDULE_PREFIX
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules import false_claim, still_red, verdicts
from loopwarden.tracking import attempts, preconditions, receipts
from loopwarden.tracking.context import EventResult, RuleContext, counted
from loopwarden.tracking.worktree import (
    calls,
    checks,
    clocks,
    contracts,
    edits,
    intents,
    presence,
    recovery,
    turns,
)

_TRACKERS: dict[type, Callable[[RuleContext, Any], EventResult]] = {
    events.Edit: edits.on_edit,
    events.Command: calls.on_command,
    events.Tool: calls.on_tool,
    events.Intent: intents.on_intent,
    events.Prompt: recovery.on_prompt,
    events.Turn: turns.on_turn,
    events.Claim: turns.on_claim,
    events.Attempt: attempts.on_attempt,
    events.Check: checks.on_check,
    events.Commit: checks.on_commit,
    events.Open: contracts.on_open,
    events.Extend: contracts.on_extend,
    events.Approve: contracts.on_approve,
    events.Reset: recovery.on_reset,
    events.Resume: recovery.on_resume,
    events.Known: recovery.on_known,
    events.Wrong: recovery.on_wrong,
    events.Tick: lambda step, tick: counted("time passed"),
}
_HEARD_WHEN_CLOSED = (*preconditions.A_PERSONS, events.Open, events.Reset, events.Intent)


def apply(step: RuleContext) -> EventResult:
    loop, event = step.loop, step.event
    if refusal := preconditions.from_an_agent(event):
        return refusal
    fired = isinstance(event, events.Tick) and bool(event.schedule)
    if not loop.started and isinstance(event, events.Tick) and not fired:
        return EventResult(Status.IGNORED, "there is no such loop")
    if loop.kind == "schedule" or (not loop.started and (fired or loop.name.startswith(SCHEDULE_PREFIX))):
        ruling = still_red.apply(step)
        if ruling.status is Status.COUNTED:
            loop.kind = "schedule"
    else:
        ruling = _apply_to_work(step)
        loop.deadline = clocks.next_deadline(step)
    if ruling.status is Status.COUNTED and not loop.episode.started:
        loop.episode.started = step.now
    return ruling


def _apply_to_work(step: RuleContext) -> EventResult:
    loop, event = step.loop, step.event
    if not (track := _TRACKERS.get(type(event))):
        return EventResult(Status.IGNORED, f"`{event.type}` bears only on a pull request or a branch")
    if contracts.is_closed(loop):
        done = loop.standing.verdict is Verdict.DONE
        if not isinstance(event, _HEARD_WHEN_CLOSED) or (done and isinstance(event, events.Reset)):
            return EventResult(Status.IGNORED, "the loop is closed until a new `open`")
    clocks.lapse_if_idle(step)
    if event.came_from:
        recovery.follow_branch(step)
    presence.note_hooks(step)
    was_failing = loop.ledger.failing is not None
    ruling = track(step, event)
    if ruling.status is Status.COUNTED and not isinstance(event, events.Tick):
        clocks.note_activity(step, was_failing=was_failing)
    # A receipt outlasts the lapse of the ledger, for a person who looks in the morning.
    # A claim has just made its own.
    if loop.receipt and not isinstance(event, events.Intent | events.Tick | events.Claim):
        loop.receipt = receipts.text_of(loop.ledger)
    if ruling.status is Status.REJECTED or not (finding := verdicts.apply(step)):
        return ruling
    if ruling.status is not Status.COUNTED or (ruling.deny and not step.update.gate):
        return ruling
    return EventResult(
        Status.COUNTED, finding.summary, ruling.deny or false_claim.refuses(finding, loop.standing.verdict)
    )
