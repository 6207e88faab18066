"""Applies an event to an observed, declared or scheduled loop."""

from collections.abc import Callable
from typing import Any

from loopwarden.model import events
from loopwarden.model.names import SCHEDULE_PREFIX
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules import (
    attempts,
    budget,
    calls,
    checks,
    clocks,
    contracts,
    denial,
    false_claim,
    recovery,
    saves,
    still_red,
    terms,
    turns,
    waiting,
)
from loopwarden.rules.standing import failing, impose
from loopwarden.rules.step import Ruling, Step

_HANDLERS: dict[type, Callable[[Step, Any], Ruling]] = {
    events.Edit: saves.on_edit,
    events.Command: calls.on_command,
    events.Tool: calls.on_tool,
    events.Intent: denial.on_intent,
    events.Prompt: recovery.on_prompt,
    events.Turn: turns.on_turn,
    events.Claim: false_claim.on_claim,
    events.Attempt: attempts.on_attempt,
    events.Check: checks.on_check,
    events.Commit: checks.on_commit,
    events.Open: contracts.on_open,
    events.Extend: contracts.on_extend,
    events.Approve: contracts.on_approve,
    events.Reset: recovery.on_reset,
    events.Resume: recovery.on_resume,
    events.Known: recovery.on_known,
    events.Tick: lambda step, tick: Ruling(Status.COUNTED, "time passed"),
}
# The rules that any event can set off, since they depend on time and totals alone.
_STANDING_RULES = (budget.judge, waiting.judge_pending, clocks.judge)
_HEARD_WHEN_CLOSED = (*terms.A_PERSONS, events.Open, events.Reset, events.Intent)


def apply(step: Step) -> Ruling:
    loop, event = step.loop, step.event
    if refusal := terms.from_an_agent(event):
        return refusal
    fired = isinstance(event, events.Tick) and bool(event.schedule)
    if not loop.started and isinstance(event, events.Tick) and not fired:
        return Ruling(Status.IGNORED, "there is no such loop")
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


def _apply_to_work(step: Step) -> Ruling:
    loop, event = step.loop, step.event
    if not (handle := _HANDLERS.get(type(event))):
        return Ruling(Status.IGNORED, f"`{event.type}` bears only on a pull request or a branch")
    if contracts.is_closed(loop):
        done = loop.standing.verdict is Verdict.DONE
        if not isinstance(event, _HEARD_WHEN_CLOSED) or (done and isinstance(event, events.Reset)):
            return Ruling(Status.IGNORED, "the loop is closed until a new `open`")
    clocks.lapse_if_idle(step)
    if event.source.startswith("hook") or isinstance(event, events.Intent):
        loop.activity.hooked = step.now
    was_failing = failing(loop) is not None
    ruling = handle(step, event)
    if ruling.status is Status.COUNTED and not isinstance(event, events.Tick):
        clocks.note_activity(step, was_failing=was_failing)
    if loop.standing.verdict not in (Verdict.ESCALATE, Verdict.DONE):
        for judge in _STANDING_RULES:
            if finding := judge(step):
                pending = next(iter(loop.activity.pending)) if finding.rule == "waiting" else None
                impose(step, finding, blocker=pending)
                return ruling._replace(reason=finding.summary) if ruling.status is Status.COUNTED else ruling
    return ruling
