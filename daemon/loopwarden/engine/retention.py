"""Keeps the store's size bounded."""

import asyncio
import time

from loopwarden.engine.runtime import Runtime
from loopwarden.store.protocol import NOTICES, OUTCOMES

_INTERVAL_SECONDS = 60


def start(runtime: Runtime) -> None:
    async def keep_trimming() -> None:
        while True:
            await trim(runtime)
            await asyncio.sleep(_INTERVAL_SECONDS)

    runtime.spawn("retention", keep_trimming, vital=False)


async def trim(runtime: Runtime) -> None:
    retention = runtime.settings.retention
    horizon = time.time() - retention.loops
    await runtime.store.trim(OUTCOMES, retention.outcomes, horizon)
    await runtime.store.trim(NOTICES, retention.notices, horizon)
    await runtime.store.sweep()
