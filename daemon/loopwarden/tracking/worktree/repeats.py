"""Tracks each actor's calls since the last change: what they repeat, show and wait for."""

from msgspec import Struct

from loopwarden.evidence.text import clip, hash32, hashes_not_in, pack_hashes
from loopwarden.model.bounded import remember, touch
from loopwarden.model.episode import ActorCalls, Poll
from loopwarden.model.events import Event
from loopwarden.model.loop import Loop
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.documents import SEEN_PREFIX
from loopwarden.tracking.records import Polling, Repeats

_MOST_ACTORS = 8
_MOST_CALLS = 16
_MOST_SEEN = 4096
_MOST_OTHER_CALLS = 3
_MOST_RESULTS = 8


class SeenLines(Struct, omit_defaults=True):
    """The short hashes of the latest lines that one actor was shown, stored apart from the loop."""

    hashes: bytes = b""


def seen_key(event: Event) -> str:
    return f"{SEEN_PREFIX}{event.loop}:{hash32(event.actor):x}"


def forget(loop: Loop) -> None:
    """Forget all calls after a change, because the same call may now give another answer."""
    loop.episode.callers, loop.episode.idle_turns = {}, 0


def is_repeated(context: RuleContext) -> bool:
    return _signature(context) in _caller(context).repeats


def on_miss(context: RuleContext, path: str) -> None:
    caller = _caller(context)
    if _begins_a_turn(context, caller, 0):
        caller.misses += 1
        context.note(Repeats(path, misses=caller.misses))


def on_call(context: RuleContext, call: str, *, failed: bool = False, reads: bool = True) -> None:
    facts, caller = context.facts, _caller(context)
    context.loop.episode.idle_turns = 0
    signature = _signature_despite_counter(context, caller, failed=failed)
    is_new = _shows_something_new(context) and signature == _signature(context) | failed
    if _is_waiting(context, caller):
        _poll(context, call)
        return
    if is_new:
        # A successful call between new ones is not a repeat, but a call that keeps failing is.
        caller.repeats, caller.idle = {each: n for each, n in caller.repeats.items() if each & 1}, 0
    if facts.answer == "acknowledgement" and not failed:
        caller.errors = 0
        return
    count = caller.repeats.get(signature, 0)
    if not count or _begins_a_turn(context, caller, signature):
        touch(caller.repeats, signature, count + 1, _MOST_CALLS)
    if not _begins_a_turn(context, caller, 0):
        return
    if failed and facts.error:
        caller.errors, caller.error = caller.errors + 1 if facts.error == caller.error else 1, facts.error
    elif not reads:
        caller.errors = 0
    caller.idle += not is_new and not failed
    errors = caller.errors if failed and facts.error else 0
    context.note(Repeats(call, caller.repeats[signature], errors, nothing_new=caller.idle))


def _caller(context: RuleContext) -> ActorCalls:
    """If a script repeats its prompt to one new agent after another, they all count as one actor."""
    callers, actor = context.loop.episode.callers, clip(context.event.actor, 60)
    if context.loop.activity.prompt_repeated and "/" not in actor:
        actor = ""
    caller = callers.get(actor) or ActorCalls()
    touch(callers, actor, caller, _MOST_ACTORS)
    return caller


def _signature(context: RuleContext) -> int:
    """Hash the call with its result. The lowest bit is left free to say whether it failed."""
    return (context.facts.call_hash * 31 + context.facts.output_hash) & 0xFFFFFFFE


def _signature_despite_counter(context: RuleContext, caller: ActorCalls, *, failed: bool) -> int:
    """Treat a result as the last one again if only a counter has risen: in an error, or else by exactly 1."""
    signature, last, caller.counter = _signature(context) | failed, caller.counter, None
    if context.facts.counter is None:
        return signature
    shape, total = context.facts.counter[0] ^ context.facts.call_hash, context.facts.counter[1]
    rise = total - last[1] if last and last[0] == shape else 0
    if last and (rise > 0 if failed else rise == 1 and context.facts.shell):
        signature = last[2]
    caller.counter = shape, total, signature
    return signature


def _begins_a_turn(context: RuleContext, caller: ActorCalls, what: int) -> bool:
    """True once in each turn of the model, which makes all of a turn's calls before it reads any answer."""
    if not context.turn:
        return True
    if (counted := context.turn ^ what) in caller.turns:
        return False
    remember(caller.turns, [counted], _MOST_CALLS)
    return True


def _shows_something_new(context: RuleContext) -> bool:
    """A new search that finds nothing also counts as showing something new."""
    facts = context.facts
    lines = pack_hashes([facts.call_hash]) if facts.answer == "nothing found" else facts.lines
    if not lines:
        return False
    seen = context.documents.get(seen_key(context.event), SeenLines, SeenLines)
    if fresh := hashes_not_in(lines, seen.hashes):
        seen.hashes = (seen.hashes + fresh)[-2 * _MOST_SEEN :]
    return bool(fresh)


def _is_waiting(context: RuleContext, caller: ActorCalls) -> bool:
    facts = context.facts
    slow = bool(caller.last) and context.now - caller.last >= context.limits.poll_minutes * 60
    activity = context.loop.activity
    if facts.job == "over" or (facts.triage and facts.triage.tool):
        activity.job_started = 0.0
    elif facts.job == "started" or facts.unfinished:
        activity.job_started = context.now
    watches = (
        facts.job == "watched" and context.now - activity.job_started < context.limits.waiting_minutes * 120
    )
    waits = facts.job != "over" and (facts.sleeps or caller.slept or facts.unfinished or slow or watches)
    caller.last, caller.slept = context.now, facts.sleeps
    if not waits and (poll := context.loop.episode.poll):
        poll.other_calls += 1
        if poll.other_calls > _MOST_OTHER_CALLS:
            context.loop.episode.poll = None
    return waits


def _poll(context: RuleContext, call: str) -> None:
    """Each new answer starts the clock again, unless it too says that the job is unfinished."""
    episode, facts = context.loop.episode, context.facts
    poll = episode.poll
    if poll is None or context.now - poll.last > context.limits.waiting_minutes * 30:
        poll = episode.poll = Poll(since=context.now, last=context.now)
    answer = facts.call_hash if facts.unfinished else facts.output_hash or facts.call_hash
    if answer not in poll.results:
        poll.since = context.now
        remember(poll.results, [answer], _MOST_RESULTS)
    poll.last, poll.other_calls = context.now, 0
    context.note(Polling(call, poll.since))
