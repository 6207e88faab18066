"""Reports whether the store can be used."""

import asyncio

from loopwarden.engine.runtime import Runtime

_INTERVAL_SECONDS = 2.0


def start(runtime: Runtime) -> None:
    async def keep_watching() -> None:
        while True:
            if runtime.settings.redis.url:
                # Others can fill Redis, and its replicas can go, while this daemon is idle.
                runtime.doubt_store()
            await runtime.probe_store()
            await asyncio.sleep(_INTERVAL_SECONDS)

    runtime.spawn("store", keep_watching)
