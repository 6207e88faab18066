"""With no change in between: the same call and result, a cycle, one error, or edits that do not apply."""

from loopwarden.evidence.text import clip, one_line
from loopwarden.model.bounded import remember, touch
from loopwarden.model.episode import Caller
from loopwarden.model.finding import Finding
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.rules.standing import graded
from loopwarden.rules.step import Step

_MOST_ACTORS = 8
_LONGEST_CYCLE = 8
_MOST_CALLS = 64


def caller_of(step: Step) -> Caller:
    callers, actor = step.loop.episode.callers, clip(step.event.actor, 60)
    caller = callers.get(actor) or Caller()
    touch(callers, actor, caller, _MOST_ACTORS)
    return caller


def signature(step: Step) -> int:
    return (step.facts.said * 31 + step.facts.heard) & 0xFFFFFFFF


def forget(loop: Loop) -> None:
    loop.episode.callers = {}


def judge(step: Step, call: str, *, failed: bool, reads: bool = False) -> Finding | None:
    caller, heard = caller_of(step), step.facts.heard
    remember(caller.calls, [signature(step)], _MOST_CALLS)
    if failed and heard:
        caller.errors = caller.errors + 1 if heard == caller.error else 1
        caller.error = heard
    elif not reads:
        caller.errors = 0
    count = _rounds(caller.calls, failed=failed)
    if failed and heard and caller.errors > count:
        return _finding(step, caller.errors, f"{caller.errors} calls in a row ended in the same error")
    if count < min(step.limits.warn_repeats, step.limits.stop_repeats):
        return None
    summary = f"{one_line(call, 120)} gave the same result {count} times with no change in between"
    return _finding(step, count, summary)


def judge_miss(step: Step, path: str) -> Finding | None:
    caller = caller_of(step)
    caller.misses += 1
    summary = f"{caller.misses} edits in a row did not apply, the last to {path}"
    return _finding(step, caller.misses, summary, "Read the file as it is now, and edit that text.")


def _rounds(calls: list[int], *, failed: bool) -> int:
    """How often the last call was made, going back while it recurs. Now and then is no repeat.

    Nor is a call that succeeds between new ones, such as a key press between two pages.
    """
    if calls.count(calls[-1]) == 1:
        return 1
    count, between = 0, list[int]()
    for call in reversed(calls):
        if call == calls[-1]:
            count += failed or all(calls.count(other) > 1 for other in between)
            between = []
        else:
            between.append(call)
        if len(between) >= _LONGEST_CYCLE:
            break
    return count


def _finding(step: Step, count: int, summary: str, hint: str = "") -> Finding | None:
    if not (verdict := graded(count, step.limits.warn_repeats, step.limits.stop_repeats)):
        return None
    hint = hint or "Doing it again will not change the answer. Use what it says, or try something else."
    if verdict is Verdict.STOP:
        hint = advice.recover("repeat it or edit anything")
        if step.facts.said not in step.loop.episode.repeated:
            remember(step.loop.episode.repeated, [step.facts.said], _LONGEST_CYCLE)
    shown = getattr(step.event, "output", None) or getattr(step.event, "old", None) or "(no output)"
    return Finding(verdict, "repeat", summary, (shown,), hint)
