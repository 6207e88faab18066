"""Hands an event of an observed or declared loop to its tracker, and keeps the loop's clocks."""

from collections.abc import Callable
from typing import Any

from loopwarden.model import events
from loopwarden.model.checks import CheckLedger
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.tracking import episodes, history, receipts, spend
from loopwarden.tracking.context import EventResult, RuleContext, counted, ignored
from loopwarden.tracking.episodes import start_afresh
from loopwarden.tracking.progress import what_fails
from loopwarden.tracking.records import BudgetUse, EditedFiles, PendingChecks, TimeOnFailure
from loopwarden.tracking.worktree import (
    calls,
    checks,
    declared,
    driven,
    edits,
    meters,
    presence,
    recovery,
    turns,
)

_TRACKERS: dict[type, Callable[[RuleContext, Any], EventResult]] = {
    events.Edit: edits.on_edit,
    events.Command: calls.on_command,
    events.Tool: calls.on_tool,
    events.Intent: presence.on_intent,
    events.Prompt: recovery.on_prompt,
    events.Turn: turns.on_turn,
    events.Claim: turns.on_claim,
    events.Attempt: turns.on_attempt,
    events.Check: checks.on_check,
    events.Commit: checks.on_commit,
    events.Open: declared.on_open,
    events.Finish: declared.on_finish,
    events.Handover: declared.on_handover,
    events.Extend: declared.on_extend,
    events.Approve: declared.on_approve,
    events.Reset: recovery.on_reset,
    events.Resume: recovery.on_resume,
    events.Known: recovery.on_known,
    events.Wrong: recovery.on_wrong,
    events.Tick: lambda context, tick: counted("time passed"),
}
_TAKEN_WHEN_CLOSED = (
    *episodes.PERSON_EVENTS,
    events.Open,
    events.Finish,
    events.Handover,
    events.Reset,
    events.Intent,
)
_FARTHEST_DEADLINE = 10 * 365 * 86400


def track(context: RuleContext) -> EventResult:
    loop, event = context.loop, context.event
    if isinstance(event, events.Turn) and spend.is_spending(event) and declared.is_closed(loop):
        return spend.on_turn(context, event)
    if isinstance(event, events.Run):
        return driven.on_run(context, event)
    if refusal := episodes.refuse_agent(event) or _refuse_event(loop, event):
        return refusal
    _lapse_if_idle(context)
    if event.came_from:
        recovery.follow_branch(context)
    presence.note_hooks(context)
    was_failing = loop.ledger.failing is not None
    context.note(event)
    result = _TRACKERS[type(event)](context, event)
    if edited := context.noted(EditedFiles):
        meters.update(context, edited)
    if result.status is Status.COUNTED:
        if not isinstance(event, events.Tick):
            _count_active_time(context, was_failing=was_failing)
        loop.episode.started = loop.episode.started or context.now
    # The receipt outlasts a lapse, for a person who looks in the morning. A claim has just made its own.
    if loop.receipt and not isinstance(event, events.Intent | events.Tick | events.Claim):
        loop.receipt = receipts.text_of(loop.ledger)
    if loop.standing.verdict is not Verdict.ESCALATE and not (declared.is_met(loop) or driven.is_over(loop)):
        _note_clocks(context)
    return result


def next_deadline(context: RuleContext) -> float | None:
    """Say when the loop needs a ``tick``. An ``ok`` loop lapses without one, as that sends no notice."""
    loop, verdict = context.loop, context.loop.standing.verdict
    has_clock = loop.activity.pending or loop.course or verdict is not Verdict.OK
    if not has_clock or verdict is Verdict.ESCALATE or declared.is_met(loop) or driven.has_ended(loop):
        return None
    times = [since + context.limits.waiting_minutes * 60 for since in loop.activity.pending.values()]
    if loop.course and loop.contract and loop.contract.budget and loop.contract.budget.minutes is not None:
        times.append(loop.course.opened + loop.contract.budget.minutes * 60)
    if verdict is not Verdict.OK and (lapse := _lapse_time(context)):
        times.append(lapse)
    due = [time for time in times if time < context.now + _FARTHEST_DEADLINE]
    # A tick's time is rounded, and must not fall just short of the deadline.
    return min(due) + 0.001 if due else None


def _refuse_event(loop: Loop, event: events.Event) -> EventResult | None:
    if not loop.started and isinstance(event, events.Tick):
        return ignored("there is no such loop")
    if type(event) not in _TRACKERS:
        return ignored(f"`{event.type}` bears only on a pull request or a branch")
    if declared.is_closed(loop):
        done = declared.is_met(loop)
        if not isinstance(event, _TAKEN_WHEN_CLOSED) or (done and isinstance(event, events.Reset)):
            return ignored("the loop is closed until a new `open`")
    return None


def _note_clocks(context: RuleContext) -> None:
    loop, course = context.loop, context.loop.course
    if course and loop.contract and (budget := loop.contract.budget):
        until = loop.run.time.timestamp() if loop.run and driven.has_ended(loop) else context.now
        context.note(BudgetUse(budget, (until - course.opened) / 60, course.tokens, course.cost))
    # A warning that stands need not be found again, but one that this event has cleared comes back at once.
    if isinstance(context.event, events.Turn) or loop.standing is not context.standing_before(loop):
        spend.note_caps(context)
    if loop.activity.pending:
        context.note(PendingChecks(loop.activity.pending))
    if loop.activity.stall.seconds and (red := loop.ledger.failing):
        context.note(TimeOnFailure(loop.activity.stall.seconds, what_fails(loop), red.headline))


def _count_active_time(context: RuleContext, *, was_failing: bool) -> None:
    activity = context.loop.activity
    gap = context.now - activity.last
    if (
        was_failing
        and context.loop.episode.started < context.now
        and 0 < gap <= context.limits.gap_minutes * 60
    ):
        activity.stall.seconds += gap
    activity.last = max(activity.last, context.now)


def _lapse_if_idle(context: RuleContext) -> None:
    loop, due = context.loop, _lapse_time(context)
    if due is not None and context.now >= due:
        loop.failure, loop.ledger, loop.activity.saves, loop.activity.last = None, CheckLedger(), [], 0.0
        start_afresh(context, f"the counters lapsed after {context.limits.lapse_hours:g} idle hours")
        history.begin_series(loop)


def _lapse_time(context: RuleContext) -> float | None:
    loop = context.loop
    if loop.kind != "observed" or not loop.activity.last or loop.shown.verdict is Verdict.ESCALATE:
        return None
    return loop.activity.last + context.limits.lapse_hours * 3600
