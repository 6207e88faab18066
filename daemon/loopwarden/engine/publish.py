"""Turns decisions and notices into commits. Nothing else writes to the stream of notices."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence, Set
from contextlib import suppress
from hashlib import sha256
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct

from loopwarden.model.arrivals import Arrival
from loopwarden.model.finding import Finding
from loopwarden.model.notices import NOTICE_PREFIX, UNATTENDED, Notice, NoticeRecord
from loopwarden.model.outcomes import Outcome, Verdict
from loopwarden.model.policy import Policy
from loopwarden.rules.decide import Decision, Input, decide, documents_for
from loopwarden.settings.root import RetentionSettings
from loopwarden.store.protocol import (
    ABSENT,
    NOTICES,
    OUTCOMES,
    Conflict,
    Store,
    StoreDown,
    Transaction,
    Write,
)
from loopwarden.tracking.documents import LOOP_PREFIX, SEEN_PREFIX

DEADLINES = "deadlines"
JOBS_PREFIX = "jobs:"
ALARM_PREFIX = "alarm:"
_LONGEST_RETRY_SECONDS = 1.0
_SEEN_SECONDS = 86400.0
_NOTICE_SECONDS = 30 * 86400.0
_ESCALATED_SECONDS = 10 * 365 * 86400.0
"""An escalated loop waits for a person, so in practice it must never expire."""

T = TypeVar("T")
Bodies = Mapping[str, bytes | None]
_encode = msgspec.json.Encoder().encode


def notice_id(*occasion: str) -> str:
    """Returns the same id for the same occasion on every daemon, so that a repeat can be dropped."""
    return sha256("\n".join(occasion).encode(errors="replace")).hexdigest()[:16]


def add_notice(commit: Transaction, notice: Notice) -> None:
    """Publishes the notice if and when the commit is applied."""
    commit.entries.append((NOTICES, {"notice": _encode(notice)}))
    # A decision brings its own, fuller record.
    record = Write(_encode(NoticeRecord.of(notice)), _NOTICE_SECONDS)
    commit.writes.setdefault(NOTICE_PREFIX + notice.id, record)


async def publish(store: Store, notice: Notice) -> None:
    """Publishes the notice, waiting for the store if it is down."""
    add_notice(commit := Transaction(), notice)
    await retry_while_down(lambda: store.commit(commit))


async def publish_once(store: Store, notice: Notice, seconds: float) -> None:
    """Publishes the notice, unless its id was published this way within that many seconds."""
    key = f"published:{notice.id}"
    add_notice(commit := Transaction(versions={key: ABSENT}, writes={key: Write(b"{}", seconds)}), notice)
    with suppress(Conflict):
        await store.commit(commit)


async def retry_while_down(
    call: Callable[[], Awaitable[T]], on_attempt: Callable[[StoreDown | None], None] = lambda _: None
) -> T:
    """Repeats a call to the store until it is answered. ``on_attempt`` gets each error, and then None."""
    pause = 0.05
    while True:
        try:
            answer = await call()
        except StoreDown as error:
            on_attempt(error)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_RETRY_SECONDS)
        else:
            on_attempt(None)
            return answer


def as_commit(decision: Decision, retention: RetentionSettings) -> Transaction:
    commit = Transaction(
        writes={
            key: Write(body, _SEEN_SECONDS if key.startswith(SEEN_PREFIX) else retention.loops)
            for key, body in decision.documents.items()
        },
        marks=list(decision.marks),
        mark_ttl=retention.ids,
        history=decision.history,
        history_length=retention.history,
        history_ttl=retention.loops,
    )
    for name, loop in decision.loops.items():
        commit.due[DEADLINES, name] = loop.deadline
        if loop.shown.verdict is Verdict.ESCALATE and (write := commit.writes.get(LOOP_PREFIX + name)):
            commit.writes[LOOP_PREFIX + name] = Write(write.body, _ESCALATED_SECONDS)
    commit.entries += [(OUTCOMES, {"outcome": _encode(outcome)}) for outcome in decision.outcomes]
    for notice in decision.notices:
        add_notice(commit, notice)
    commit.entries += [(JOBS_PREFIX + job.queue, {"task": _encode(job.task)}) for job in decision.jobs]
    return commit


class AlarmCause(Struct):
    """The event that raised a loop's latest warning, stop or escalation.

    A history holds only a loop's last events, and none of other loops that affected it. This record lets
    `wrong --export` write a file that replays to the same verdict anyway.
    """

    arrival: Arrival
    outcome: Outcome
    documents: dict[str, Raw]
    """The stored state that the rules read, as it was just before the event."""
    enforce: bool


class _StandingOnly(Struct):
    """Decodes one field of a stored loop, which is much cheaper than decoding them all."""

    standing: Finding = Finding()


def alarm_causes(
    decision: Decision, bodies: Bodies, seen: Set[str], inputs: Sequence[Input], policy: Policy, ttl: float
) -> dict[str, Write]:
    """Returns the causes to store with a decision, which was made from the other arguments."""
    by_loop: dict[str, list[tuple[Arrival, Outcome]]] = defaultdict(list)
    alarmed = {outcome.loop for outcome in decision.outcomes if outcome.rule}
    for item, outcome in zip(inputs, decision.outcomes, strict=True):
        if isinstance(item, Arrival) and outcome.loop and outcome.loop in alarmed:
            by_loop[outcome.loop].append((item, outcome))
    causes = {}
    for loop, judged in by_loop.items():
        index = _index_of_last_alarm(bodies.get(LOOP_PREFIX + loop), [outcome for _, outcome in judged])
        if index is None:
            continue
        arrival, outcome = judged[index]
        changed = decide(bodies, seen, [item for item, _ in judged[:index]], policy).documents
        before = _documents_read_for(arrival, bodies, changed, policy)
        cause = AlarmCause(arrival, outcome, before, policy.enforce)
        causes[ALARM_PREFIX + loop] = Write(_encode(cause), ttl)
    return causes


def _index_of_last_alarm(stored_loop: bytes | None, outcomes: list[Outcome]) -> int | None:
    first = msgspec.json.decode(stored_loop or b"{}", type=_StandingOnly).standing
    states = [(first.verdict, first.rule)]
    for each in outcomes:  # An unattended loop keeps its standing, and so the cause of that standing.
        states.append(states[-1] if each.rule == UNATTENDED else (each.verdict, each.rule))
    raised = [at for at, outcome in enumerate(outcomes) if outcome.rule and states[at] != states[at + 1]]
    return raised[-1] if raised else None


def _documents_read_for(arrival: Arrival, bodies: Bodies, changed: Bodies, policy: Policy) -> dict[str, Raw]:
    """A batch loads the documents of many events. This picks those that the rules read for one."""
    read: dict[str, bytes | None] = {}
    wanted = documents_for([arrival])
    while wanted:
        read |= {key: changed.get(key) or bodies.get(key) for key in wanted}
        wanted = decide(read, (), [arrival], policy).missing
    return {key: Raw(body) for key, body in read.items() if body}
