"""Acts on whatever in the store has come due: loops' deadlines, old stream entries and expired keys."""

import asyncio
import shlex
import time
from contextlib import suppress
from datetime import UTC, datetime

from loopwarden.engine.publish import DEADLINES
from loopwarden.engine.runtime import Runtime
from loopwarden.model.events import Tick
from loopwarden.model.outcomes import Status
from loopwarden.rules.decide import Decision
from loopwarden.store.protocol import BEGINNING, NOTICES, OUTCOMES, Conflict, Transaction, split_id
from loopwarden.tracking.documents import LOOP_PREFIX

_POLL_SECONDS = 5.0
"""Only polling finds the deadlines that other daemons have set."""
_INTERVAL_SECONDS = 60
_SHORTEST_INTERVAL_SECONDS = 2
_NO_GROUP = ""
"""The backlog of a group that does not exist is the length of the whole stream."""


def start(runtime: Runtime) -> None:
    async def keep_sweeping() -> None:
        while True:
            await runtime.store.sweep()
            await asyncio.sleep(_INTERVAL_SECONDS)

    runtime.spawn("deadlines", lambda: _keep_deadlines(runtime))
    runtime.spawn("retention", lambda: _keep_trimming(runtime), vital=False)
    runtime.spawn("expiry", keep_sweeping, vital=False)


async def _keep_deadlines(runtime: Runtime) -> None:
    due_soon = asyncio.Event()

    def look_for_deadlines(decision: Decision, _seconds: float) -> None:
        next_poll = time.time() + _POLL_SECONDS
        if any(loop.deadline is not None and loop.deadline < next_poll for loop in decision.loops.values()):
            due_soon.set()

    with runtime.engine.observed_by(look_for_deadlines):
        while True:
            due_soon.clear()
            pause = await _tick_due_loops(runtime)
            with suppress(TimeoutError):
                await asyncio.wait_for(due_soon.wait(), pause)
            await asyncio.sleep(0.05)


async def _tick_due_loops(runtime: Runtime) -> float:
    """Returns the seconds to wait before the next call."""
    now = await runtime.store.now()  # A daemon whose clock runs ahead must not end everyone's waits early.
    coming = await runtime.store.due(DEADLINES, now + _POLL_SECONDS)
    due = [(name, moment) for name, moment in coming if moment <= now]
    if not due:
        return coming[0][1] - now if coming else _POLL_SECONDS
    # Without the lease, every other daemon would add a `duplicate` to the outcome stream.
    if not await runtime.store.lease(DEADLINES, runtime.site, 2 * _POLL_SECONDS):
        return 1.0
    fired = datetime.fromtimestamp(now, UTC)
    outcomes = await runtime.engine.submit(
        *(Tick(loop=name, id=f"deadline:{moment}", time=fired, actor="clock") for name, moment in due)
    )
    for (name, moment), outcome in zip(due, outcomes, strict=True):
        if outcome.status in (Status.DUPLICATE, Status.REJECTED):
            await _clear_deadline(runtime, name, moment)
    await runtime.store.release(DEADLINES, runtime.site)
    return 0.0


async def _clear_deadline(runtime: Runtime, name: str, moment: float) -> None:
    """Clears a deadline that its tick left standing, unless the loop has set a new one meanwhile."""
    key = LOOP_PREFIX + name
    version = (await runtime.store.load([key])).version_of(key)
    if (name, moment) in await runtime.store.due(DEADLINES, moment):
        with suppress(Conflict):
            await runtime.store.commit(Transaction(versions={key: version}, due={(DEADLINES, name): None}))


async def _keep_trimming(runtime: Runtime) -> None:
    """Trims early in a flood of events, which would otherwise grow a stream to many times its limit."""
    grown, added = asyncio.Event(), 0

    def count(decision: Decision, _seconds: float) -> None:
        nonlocal added
        added += len(decision.outcomes)
        if added > runtime.settings.retention.outcomes / 4:
            grown.set()

    with runtime.engine.observed_by(count):
        while True:
            added = 0
            grown.clear()
            await trim(runtime)
            await asyncio.sleep(_SHORTEST_INTERVAL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(_INTERVAL_SECONDS, runtime.settings.notify.health_after / 2)):
                    await grown.wait()


async def trim(runtime: Runtime) -> None:
    retention = runtime.settings.retention
    cutoff = time.time() - retention.loops
    for stream, keep in ((OUTCOMES, retention.outcomes), (NOTICES, retention.notices)):
        await runtime.store.trim(stream, keep, cutoff)
        await _report_blocking_groups(runtime, stream, keep, cutoff)


async def _report_blocking_groups(runtime: Runtime, stream: str, keep: int, cutoff: float) -> None:
    """If trimming should have dropped the oldest entry, this reports the groups that still need it."""
    store, blocking = runtime.store, []
    length = await store.backlog(stream, _NO_GROUP)
    oldest = await store.read(stream, BEGINNING, 1)
    if oldest and (length > keep or oldest[0].arrived < cutoff):
        for group in await store.groups(stream):
            waiting, pending = await store.backlog(stream, group), await store.oldest_pending(stream, group)
            if waiting >= length or (pending and split_id(pending) <= split_id(oldest[0].id)):
                blocking.append(group)
    detail = (
        f"the {stream} stream holds {length} entries and cannot be trimmed to its retention, "
        f"since its oldest is still owed to the consumer group {' and '.join(blocking)}"
    )
    mend = "Start or mend that group's reader."
    if blocking and (redis := runtime.settings.redis).url:
        command = shlex.join(["XGROUP", "DESTROY", f"{redis.prefix}:{stream}", blocking[0]])
        mend += f" If it is gone for good, run `{command}` in Redis."
    runtime.report(f"retention:{stream}", not blocking, detail if blocking else "", vital=False, mend=mend)
