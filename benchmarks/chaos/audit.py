"""Holds what the store and the sink have afterwards against a plain replay of the same events."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec

from loopwarden.engine.documents import LoopReader
from loopwarden.engine.replay import Replay
from loopwarden.model.loop import Loop
from loopwarden.model.names import SCHEDULE_PREFIX
from loopwarden.model.outcomes import Outcome, Status
from loopwarden.model.parsing import parse_event
from loopwarden.settings import Settings
from loopwarden.store.protocol import OUTCOMES, Store
from loopwarden.tracking.documents import LOOP_PREFIX

_AT_ONCE = 500


@dataclass
class Result:
    outcomes: list[Outcome] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    loops: dict[str, Loop] = field(default_factory=dict)


@dataclass
class Ledger:
    """What was seen from outside."""

    accepted: Counter[str]
    unsure: Counter[str]
    delivered: set[str]
    scheduled_runs: int


def replayed(lines: list[bytes]) -> Result:
    replay, result = Replay(Settings()), Result()
    for start in range(0, len(lines), _AT_ONCE):
        for decision in replay.play([parse_event(line) for line in lines[start : start + _AT_ONCE]]):
            result.outcomes += decision.outcomes
            result.notices += [notice.id for notice in decision.notices]
    for key, body in replay.documents.items():
        if body and key.startswith(LOOP_PREFIX):
            result.loops[key.removeprefix(LOOP_PREFIX)] = msgspec.json.decode(body, type=Loop)
    return result


async def stored(store: Store) -> Result:
    reader, read = LoopReader(store), msgspec.json.Decoder(Outcome).decode
    try:
        return Result(
            [read(entry.fields["outcome"]) async for entry in reader.entries(OUTCOMES)],
            [notice.id for notice in await reader.notices() if notice.kind != "health"],
            # A report's path is that of whichever daemon judged; a replay writes none.
            {loop.name: msgspec.structs.replace(loop, report=None) async for loop in reader.loops()},
        )
    finally:
        await store.close()


def violations(found: Result, wanted: Result, ledger: Ledger) -> Iterator[str]:
    yield from _of_outcomes(found, wanted, ledger)
    for name in wanted.loops.keys() | found.loops.keys():
        if not name.startswith(SCHEDULE_PREFIX) and found.loops.get(name) != wanted.loops.get(name):
            yield f"the state of {name} differs from the replay's"
    published = Counter(found.notices)
    for notice in published.keys() | wanted.notices:
        if published[notice] != 1:
            yield f"notice {notice} was published {published[notice]} times"
        elif notice not in ledger.delivered:
            yield f"notice {notice} was never delivered"
    for notice in published.keys() - wanted.notices:
        yield f"notice {notice} is not among the replay's"
    yield from _of_the_schedule(found, ledger)


def firings(found: Result) -> list[Outcome]:
    return [each for each in found.outcomes if each.type == "tick" and each.loop.startswith(SCHEDULE_PREFIX)]


def _of_outcomes(found: Result, wanted: Result, ledger: Ledger) -> Iterator[str]:
    right = {each.event: each for each in wanted.outcomes if each.status is not Status.DUPLICATE}
    every, judged = Counter(each.event for each in found.outcomes), Counter()
    for outcome in found.outcomes:
        if outcome.event in right and outcome.status is not Status.DUPLICATE:
            judged[outcome.event] += 1
            if outcome != right[outcome.event]:
                yield f"event {outcome.event} of {outcome.loop} {_contrast(outcome, right[outcome.event])}"
    for event, accepted in ledger.accepted.items():
        if judged[event] != 1:
            yield f"event {event} was judged {judged[event]} times"
        elif not accepted <= every[event] <= accepted + ledger.unsure[event]:
            yield f"event {event} was accepted {accepted} times, and has {every[event]} outcomes"


def _contrast(found: Outcome, wanted: Outcome) -> str:
    pairs = {name: (getattr(found, name), getattr(wanted, name)) for name in Outcome.__struct_fields__}
    return "; ".join(f"has {name} '{a}', and in the replay '{b}'" for name, (a, b) in pairs.items() if a != b)


def _of_the_schedule(found: Result, ledger: Ledger) -> Iterator[str]:
    # After a clock was set back, the id of a due time ends in ~1, ~2 and so on.
    fired = Counter(each.event.partition("~")[0] for each in firings(found))
    yield from (f"{due} fired {times} times" for due, times in fired.items() if times > 1)
    early = (due for due in fired if datetime.fromisoformat(due.partition("@")[2]) > datetime.now(UTC))
    yield from (f"{due} fired before its time" for due in early)
    if not 0 < ledger.scheduled_runs <= len(fired):
        yield f"the schedule's check ran {ledger.scheduled_runs} times for {len(fired)} due times"
