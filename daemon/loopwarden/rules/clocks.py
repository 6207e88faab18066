"""What the passing of time does: the lapse of idle counters, the `time` rule, and the next deadline."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice, budget, waiting
from loopwarden.rules.standing import failing, start_afresh
from loopwarden.rules.step import Step

_FARTHEST = 10 * 365 * 86400


def lapse_if_idle(step: Step) -> None:
    loop, due = step.loop, _lapse_due(step)
    if due is not None and step.now >= due:
        loop.failure, loop.activity.red, loop.activity.saves, loop.activity.last = None, [], [], 0.0
        start_afresh(step, f"the counters lapsed after {step.limits.lapse_hours:g} idle hours")


def note_activity(step: Step, *, was_failing: bool) -> None:
    activity = step.loop.activity
    gap = step.now - activity.last
    if was_failing and step.loop.episode.started < step.now and 0 < gap <= step.limits.gap_minutes * 60:
        activity.stall.seconds += gap
    activity.last = max(activity.last, step.now)


def judge(step: Step) -> Finding | None:
    seconds = step.loop.activity.stall.seconds
    if seconds < step.limits.failure_minutes * 60 or not (red := failing(step.loop)):
        return None
    summary = f"{seconds / 60:.0f} active minutes have gone into one failure: {red.headline}"
    return Finding(Verdict.ESCALATE, "time", summary, advice.what_fails(step.loop), advice.CALL_A_PERSON)


def next_deadline(step: Step) -> float | None:
    """An `ok` loop's counters lapse when its next event comes; nobody is waiting to hear of it."""
    verdict = step.loop.standing.verdict
    if verdict is Verdict.ESCALATE or verdict is Verdict.DONE:
        return None
    times = (waiting.due(step), budget.due(step.loop), None if verdict is Verdict.OK else _lapse_due(step))
    due = [time for time in times if time is not None and time < step.now + _FARTHEST]
    # A tick's time is rounded, and must not fall just short.
    return min(due) + 0.001 if due else None


def _lapse_due(step: Step) -> float | None:
    loop = step.loop
    if loop.kind != "observed" or not loop.activity.last or loop.standing.verdict is Verdict.ESCALATE:
        return None
    return loop.activity.last + step.limits.lapse_hours * 3600
