"""Keeps the store's size bounded."""

import asyncio
import time
from contextlib import suppress

from loopwarden.engine.runtime import Runtime
from loopwarden.rules.decide import Decision
from loopwarden.store.protocol import NOTICES, OUTCOMES

_INTERVAL_SECONDS = 60
_SHORTEST_INTERVAL_SECONDS = 2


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
    await runtime.store.trim(OUTCOMES, retention.outcomes, horizon)
    await runtime.store.trim(NOTICES, retention.notices, horizon)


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
                async with asyncio.timeout(_INTERVAL_SECONDS):
                    await grown.wait()
    finally:
        runtime.engine.observers.remove(count)
