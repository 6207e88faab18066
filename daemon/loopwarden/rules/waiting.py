"""Polling something unfinished, or a pending check, is waiting and not looping, until the deadline."""

from loopwarden.evidence.text import one_line
from loopwarden.model.bounded import remember
from loopwarden.model.episode import Caller, Poll
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.rules.step import Step

_MOST_ASIDES = 3
_MOST_RESULTS = 8
_NEXT = f"Whatever is awaited may never finish. {advice.CALL_A_PERSON}"


def is_waiting(step: Step, caller: Caller, *, sleeps: bool) -> bool:
    slow = bool(caller.last) and step.now - caller.last >= step.limits.poll_minutes * 60
    waits = sleeps or caller.slept or step.facts.unfinished or slow
    caller.last, caller.slept = step.now, sleeps
    if not waits and (poll := step.loop.episode.poll):
        poll.asides += 1
        if poll.asides > _MOST_ASIDES:
            step.loop.episode.poll = None
    return waits


def judge(step: Step, call: str) -> Finding | None:
    """The clock starts again with each new answer, unless that one too says "unfinished"."""
    episode, facts, deadline = step.loop.episode, step.facts, step.limits.waiting_minutes * 60
    poll = episode.poll
    if poll is None or step.now - poll.last > deadline / 2:
        poll = episode.poll = Poll(since=step.now, last=step.now)
    answer = facts.said if facts.unfinished else facts.heard or facts.said
    if answer not in poll.results:
        poll.since = step.now
        remember(poll.results, [answer], _MOST_RESULTS)
    poll.last, poll.asides = step.now, 0
    if step.now - poll.since < deadline:
        return None
    summary = f"{one_line(call, 120)} has been polled for {(step.now - poll.since) / 60:.0f} minutes"
    shown = getattr(step.event, "output", None) or "(no output)"
    return Finding(Verdict.ESCALATE, "waiting", summary, (shown,), _NEXT)


def due(step: Step) -> float | None:
    pending = step.loop.activity.pending
    return min(pending.values()) + step.limits.waiting_minutes * 60 if pending else None


def judge_pending(step: Step) -> Finding | None:
    if (deadline := due(step)) is None or step.now < deadline:
        return None
    pending = step.loop.activity.pending
    name = min(pending, key=pending.__getitem__)
    summary = f"{name} has been pending for {(step.now - pending[name]) / 60:.0f} minutes"
    return Finding(Verdict.ESCALATE, "waiting", summary, (f"{name}: pending",), _NEXT)
