"""Tracks time: the lapse of idle counters, active time on a failure, and the next deadline."""

from loopwarden.model.checks import CheckLedger
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Verdict
from loopwarden.tracking import history
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.episodes import start_afresh

_FARTHEST = 10 * 365 * 86400


def lapse_if_idle(step: RuleContext) -> None:
    loop, due = step.loop, _lapse_due(step)
    if due is not None and step.now >= due:
        loop.failure, loop.ledger, loop.activity.saves, loop.activity.last = None, CheckLedger(), [], 0.0
        start_afresh(step, f"the counters lapsed after {step.limits.lapse_hours:g} idle hours")
        history.begin_series(loop)


def note_activity(step: RuleContext, *, was_failing: bool) -> None:
    activity = step.loop.activity
    gap = step.now - activity.last
    if was_failing and step.loop.episode.started < step.now and 0 < gap <= step.limits.gap_minutes * 60:
        activity.stall.seconds += gap
    activity.last = max(activity.last, step.now)


def next_deadline(step: RuleContext) -> float | None:
    """An `ok` loop's counters lapse when its next event comes; nobody is waiting to hear of it."""
    verdict = step.loop.standing.verdict
    if verdict is Verdict.ESCALATE or verdict is Verdict.DONE:
        return None
    times = (pending_due(step), budget_due(step.loop), None if verdict is Verdict.OK else _lapse_due(step))
    due = [time for time in times if time is not None and time < step.now + _FARTHEST]
    # A tick's time is rounded, and must not fall just short.
    return min(due) + 0.001 if due else None


def pending_due(step: RuleContext) -> float | None:
    pending = step.loop.activity.pending
    return min(pending.values()) + step.limits.waiting_minutes * 60 if pending else None


def budget_due(loop: Loop) -> float | None:
    budget = loop.contract.budget if loop.contract else None
    if budget is None or budget.minutes is None or loop.course is None:
        return None
    return loop.course.opened + budget.minutes * 60


def _lapse_due(step: RuleContext) -> float | None:
    loop = step.loop
    if loop.kind != "observed" or not loop.activity.last or loop.standing.verdict is Verdict.ESCALATE:
        return None
    return loop.activity.last + step.limits.lapse_hours * 3600
