"""Turns a decision into one commit, and sees it through a store's outage."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec

from loopwarden.model.outcomes import Verdict
from loopwarden.rules.decide import Decision
from loopwarden.settings.root import RetentionSettings
from loopwarden.store.protocol import NOTICES, OUTCOMES, Commit, Store, StoreDown, Write
from loopwarden.tracking.documents import LOOP_PREFIX, SEEN_PREFIX

DEADLINES = "deadlines"
JOBS_PREFIX = "jobs:"
_LONGEST_PAUSE = 1.0
_SEEN_SECONDS = 86400.0
_UNTIL_RESUMED = 10 * 365 * 86400.0

T = TypeVar("T")
Listener = Callable[[StoreDown | None], None]
_encode = msgspec.json.Encoder().encode


def as_commit(decision: Decision, retention: RetentionSettings) -> Commit:
    commit = Commit(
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
        if loop.standing.verdict is Verdict.ESCALATE and (write := commit.writes.get(LOOP_PREFIX + name)):
            commit.writes[LOOP_PREFIX + name] = Write(write.body, _UNTIL_RESUMED)
    commit.entries += [(OUTCOMES, {"outcome": _encode(outcome)}) for outcome in decision.outcomes]
    commit.entries += [(NOTICES, {"notice": _encode(notice)}) for notice in decision.notices]
    commit.entries += [(JOBS_PREFIX + job.queue, {"task": _encode(job.task)}) for job in decision.jobs]
    return commit


async def until_stored(call: Callable[[], Awaitable[T]], listener: Listener = lambda _: None) -> T:
    """Repeat a call to the store until the store is there to answer it."""
    pause = 0.05
    while True:
        try:
            answer = await call()
        except StoreDown as trouble:
            listener(trouble)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        else:
            listener(None)
            return answer


async def commit_surely(store: Store, commit: Commit, listener: Listener = lambda _: None) -> None:
    """A commit that timed out may have been applied, so that same commit is sent until it is answered."""
    await until_stored(lambda: store.commit(commit), listener)
