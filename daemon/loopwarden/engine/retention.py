"""Keeps the store's size bounded."""

import asyncio
import shlex
import time
from contextlib import suppress

from loopwarden.engine.runtime import Runtime
from loopwarden.rules.decide import Decision
from loopwarden.store.conventions import split_id
from loopwarden.store.protocol import BEGINNING, NOTICES, OUTCOMES

_INTERVAL_SECONDS = 60
_SHORTEST_INTERVAL_SECONDS = 2
_NO_GROUP = ""
"""A group that does not exist has the whole stream as its backlog."""


def start(runtime: Runtime) -> None:
    async def keep_sweeping() -> None:
        while True:
            await runtime.store.sweep()
            await asyncio.sleep(_INTERVAL_SECONDS)

    runtime.spawn("retention", lambda: _keep_trimming(runtime), vital=False)
    runtime.spawn("expiry", keep_sweeping, vital=False)


async def trim(runtime: Runtime) -> None:
    retention = runtime.settings.retention
    horizon = time.time() - retention.loops
    for stream, keep in ((OUTCOMES, retention.outcomes), (NOTICES, retention.notices)):
        await runtime.store.trim(stream, keep, horizon)
        await _report_holders(runtime, stream, keep, horizon)


async def _report_holders(runtime: Runtime, stream: str, keep: int, horizon: float) -> None:
    """Name the groups that need the oldest entry, if trimming should have dropped it."""
    store, holders = runtime.store, []
    length = await store.backlog(stream, _NO_GROUP)
    oldest = await store.read(stream, BEGINNING, 1)
    if oldest and (length > keep or oldest[0].arrived < horizon):
        for group in await store.groups(stream):
            waiting, pending = await store.backlog(stream, group), await store.oldest_pending(stream, group)
            if waiting >= length or (pending and split_id(pending) <= split_id(oldest[0].id)):
                holders.append(group)
    detail = (
        f"the {stream} stream holds {length} entries and cannot be trimmed to its retention, "
        f"since its oldest is still owed to the consumer group {' and '.join(holders)}"
    )
    mend = "Start or mend that group's reader."
    if holders and (redis := runtime.settings.redis).url:
        command = shlex.join(["XGROUP", "DESTROY", f"{redis.prefix}:{stream}", holders[0]])
        mend += f" If it is gone for good, run `{command}` in Redis."
    runtime.report(f"retention:{stream}", not holders, detail if holders else "", vital=False, mend=mend)


async def _keep_trimming(runtime: Runtime) -> None:
    """By the clock alone, a flood would grow the outcome stream to many times its limit."""
    grown, added = asyncio.Event(), 0

    def count(decision: Decision, _seconds: float) -> None:
        nonlocal added
        added += len(decision.outcomes)
        if added > runtime.settings.retention.outcomes / 4:
            grown.set()

    runtime.engine.observers.append(count)
    try:
        while True:
            added = 0
            grown.clear()
            await trim(runtime)
            await asyncio.sleep(_SHORTEST_INTERVAL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(_INTERVAL_SECONDS, runtime.settings.notify.health_after / 2)):
                    await grown.wait()
    finally:
        runtime.engine.observers.remove(count)
