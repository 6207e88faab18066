"""Work that only one daemon may do at a time."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress

from loopwarden.store.protocol import Store, StoreDown

LEASE_SECONDS = 8.0
RENEW_SECONDS = 2.5


async def alone(
    store: Store, name: str, holder: str, work: Callable[[], Coroutine[None, None, None]]
) -> bool:
    """Do the work under a lease. False if another daemon has the lease, or took it and so ended the work."""
    if not await store.lease(name, holder, LEASE_SECONDS):
        return False
    working = asyncio.create_task(work())
    holding = asyncio.create_task(_hold(store, name, holder))
    try:
        done, _ = await asyncio.wait([working, holding], return_when=asyncio.FIRST_COMPLETED)
        (working if working in done else holding).result()
        return working in done
    finally:
        working.cancel()
        holding.cancel()
        await asyncio.wait([working, holding])
        await let_go(store, name, holder)


async def let_go(store: Store, name: str, holder: str) -> None:
    """Spares the next holder a wait, but holds up no shutdown: the lease also ends by itself."""
    with suppress(StoreDown, TimeoutError):
        async with asyncio.timeout(1):
            await store.release(name, holder)


async def _hold(store: Store, name: str, holder: str) -> None:
    """Returns when the lease is lost. An outage does not lose it: nobody else can take it then."""
    while True:
        await asyncio.sleep(RENEW_SECONDS)
        with suppress(StoreDown):
            if not await store.lease(name, holder, LEASE_SECONDS):
                return
