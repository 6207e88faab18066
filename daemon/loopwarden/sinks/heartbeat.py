"""Calls an address while the daemon works, so that a monitor notices when it no longer does."""

import asyncio

from pydantic import SecretStr

from loopwarden.engine.runtime import Runtime
from loopwarden.sinks.calling import Address
from loopwarden.sinks.protocol import NotDelivered

HEARTBEAT = "heartbeat"
_CALL_SECONDS = 15.0


async def beat(runtime: Runtime, url: SecretStr) -> None:
    """Runs for ever, and is silent while the engine is stuck or the store is down."""
    address = Address(url)
    try:
        while True:
            await runtime.engine.drain()
            await runtime.store.identity()
            trouble = await _call(address)
            runtime.report(HEARTBEAT, trouble is None, trouble or "", vital=False)
            await asyncio.sleep(runtime.settings.notify.heartbeat_every)
    finally:
        await address.close()


async def _call(address: Address) -> str | None:
    try:
        async with asyncio.timeout(_CALL_SECONDS):
            await address.call("GET")
    except NotDelivered as failure:
        return str(failure)
    except TimeoutError:
        return f"no answer in {_CALL_SECONDS:g} s"
    return None
