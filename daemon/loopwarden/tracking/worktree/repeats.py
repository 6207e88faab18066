"""Tracks each actor's calls since the last change: what they repeat, show and wait for."""

from msgspec import Struct

from loopwarden.evidence.text import clip, hash32, pack_hashes, unpack_hashes
from loopwarden.model.bounded import remember, touch
from loopwarden.model.episode import ActorCalls, Poll
from loopwarden.model.events import Event
from loopwarden.model.loop import Loop
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.documents import SEEN_PREFIX
from loopwarden.tracking.update import Repeats

_MOST_ACTORS = 8
_MOST_CALLS = 16
_MOST_SEEN = 4096
_MOST_ASIDES = 3
_MOST_RESULTS = 8


class SeenLines(Struct, omit_defaults=True):
    """The short marks of the latest lines that one actor was shown. It is a document of its own."""

    marks: bytes = b""


def seen_key(event: Event) -> str:
    return f"{SEEN_PREFIX}{event.loop}:{hash32(event.actor):x}"


def forget(loop: Loop) -> None:
    """Something changed, so the same call may now give another answer."""
    loop.episode.callers, loop.episode.idle_turns = {}, 0


def is_repeated(step: RuleContext) -> bool:
    return _signature(step) in _caller(step).repeats


def on_miss(step: RuleContext, path: str) -> None:
    caller = _caller(step)
    if _begins_a_turn(step, caller, 0):
        caller.misses += 1
        step.update.repeats = Repeats(path, misses=caller.misses)


def on_call(step: RuleContext, call: str, *, failed: bool = False, reads: bool = True) -> None:
    facts, caller = step.facts, _caller(step)
    step.loop.episode.idle_turns = 0
    signature = _signature_despite_counter(step, caller, failed=failed)
    is_new = _shows_something_new(step) and signature == _signature(step) | failed
    if _is_waiting(step, caller):
        _poll(step, call)
        return
    if is_new:
        # A call that succeeds between new ones is no repeat, but one that keeps failing is.
        caller.repeats, caller.idle = {each: n for each, n in caller.repeats.items() if each & 1}, 0
    if facts.answer == "acknowledgement" and not failed:
        caller.errors = 0
        return
    count = caller.repeats.get(signature, 0)
    if not count or _begins_a_turn(step, caller, signature):
        touch(caller.repeats, signature, count + 1, _MOST_CALLS)
    if not _begins_a_turn(step, caller, 0):
        return
    if failed and facts.error:
        caller.errors, caller.error = caller.errors + 1 if facts.error == caller.error else 1, facts.error
    elif not reads:
        caller.errors = 0
    caller.idle += not is_new and not failed
    errors = caller.errors if failed and facts.error else 0
    step.update.repeats = Repeats(call, caller.repeats[signature], errors, nothing_new=caller.idle)


def _caller(step: RuleContext) -> ActorCalls:
    """A script that repeats its prompt to one new agent after another is one caller."""
    callers, actor = step.loop.episode.callers, clip(step.event.actor, 60)
    if step.loop.activity.prompt_repeated and "/" not in actor:
        actor = ""
    caller = callers.get(actor) or ActorCalls()
    touch(callers, actor, caller, _MOST_ACTORS)
    return caller


def _signature(step: RuleContext) -> int:
    """Of the call and its result. The lowest bit is left for whether it failed."""
    return (step.facts.said * 31 + step.facts.heard) & 0xFFFFFFFE


def _signature_despite_counter(step: RuleContext, caller: ActorCalls, *, failed: bool) -> int:
    """A result is the last one again if only a counter has risen: in an error, or by one in a command's."""
    signature, last, caller.counter = _signature(step) | failed, caller.counter, None
    if step.facts.counter is None:
        return signature
    shape, total = step.facts.counter[0] ^ step.facts.said, step.facts.counter[1]
    rise = total - last[1] if last and last[0] == shape else 0
    if last and (rise > 0 if failed else rise == 1 and step.facts.shell):
        signature = last[2]
    caller.counter = shape, total, signature
    return signature


def _begins_a_turn(step: RuleContext, caller: ActorCalls, what: int) -> bool:
    """True once for each turn of the model, since it makes those calls before it reads any answer."""
    if not step.turn:
        return True
    if (counted := step.turn ^ what) in caller.turns:
        return False
    remember(caller.turns, [counted], _MOST_CALLS)
    return True


def _shows_something_new(step: RuleContext) -> bool:
    """That a new search finds nothing is news too."""
    facts = step.facts
    lines = pack_hashes([facts.said]) if facts.answer == "nothing found" else facts.lines
    if not lines:
        return False
    seen = step.documents.get(seen_key(step.event), SeenLines, SeenLines)
    if not (new := unpack_hashes(lines) - unpack_hashes(seen.marks)):
        return False
    fresh = b"".join(
        lines[2 * at : 2 * at + 2] for at, each in enumerate(memoryview(lines).cast("H")) if each in new
    )
    seen.marks = (seen.marks + fresh)[-2 * _MOST_SEEN :]
    return True


def _is_waiting(step: RuleContext, caller: ActorCalls) -> bool:
    facts = step.facts
    slow = bool(caller.last) and step.now - caller.last >= step.limits.poll_minutes * 60
    activity = step.loop.activity
    if facts.job == "over" or (facts.triage and facts.triage.tool):
        activity.job_started = 0.0
    elif facts.job == "started" or facts.unfinished:
        activity.job_started = step.now
    watches = facts.job == "watched" and step.now - activity.job_started < step.limits.waiting_minutes * 120
    waits = facts.job != "over" and (facts.sleeps or caller.slept or facts.unfinished or slow or watches)
    caller.last, caller.slept = step.now, facts.sleeps
    if not waits and (poll := step.loop.episode.poll):
        poll.asides += 1
        if poll.asides > _MOST_ASIDES:
            step.loop.episode.poll = None
    return waits


def _poll(step: RuleContext, call: str) -> None:
    """The clock starts again with each new answer, unless that one too says "unfinished"."""
    episode, facts = step.loop.episode, step.facts
    poll = episode.poll
    if poll is None or step.now - poll.last > step.limits.waiting_minutes * 30:
        poll = episode.poll = Poll(since=step.now, last=step.now)
    answer = facts.said if facts.unfinished else facts.heard or facts.said
    if answer not in poll.results:
        poll.since = step.now
        remember(poll.results, [answer], _MOST_RESULTS)
    poll.last, poll.asides = step.now, 0
    step.update.polled = call
