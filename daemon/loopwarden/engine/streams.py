"""Feeds an input stream to the engine, in order, with one reader at a time among all daemons.

A lease can run out under a daemon that is frozen or busy, so it only spares the others the work. The order
rests on this: a reader commits nothing but the oldest entries that are pending, whoever took them.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from loopwarden.engine.engine import BATCH, Delivery, Engine
from loopwarden.engine.leases import LEASE_SECONDS, RENEW_SECONDS, let_go
from loopwarden.model.events import Event
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.model.parsing import parse_event
from loopwarden.store.protocol import Entry, Receipt, StoreDown

log = logging.getLogger(__name__)

GROUP = "daemons"

Events = Sequence[Event | Dismissal]
Translate = Callable[[Entry], Events | Awaitable[Events]]


def read_event(entry: Entry) -> list[Event | Dismissal]:
    if "event" not in entry.fields:
        return [Dismissal(status=Status.REJECTED, reason="the stream entry has no `event` field")]
    return [parse_event(entry.fields["event"])]


async def feed(engine: Engine, stream: str, translate: Translate, batch: int = BATCH) -> None:
    """Runs for ever. An entry holds raw text, so the commit that gives its outcomes also deletes it."""
    store, reader, lease = engine.store, engine.site, f"reader:{stream}"
    renewed, behind = float("-inf"), True
    try:
        while True:
            if time.monotonic() - renewed >= RENEW_SECONDS:
                if not await store.lease(lease, reader, LEASE_SECONDS):
                    behind = True
                    await asyncio.sleep(RENEW_SECONDS / 2)
                    continue
                renewed = time.monotonic()
            if behind:
                entries = await store.reclaim(stream, GROUP, reader, 0, batch)
                behind = bool(entries)
            else:
                entries = await store.take(stream, GROUP, reader, batch, block=RENEW_SECONDS)
                first = entries[0].id if entries else None
                if behind := first != await store.oldest_pending(stream, GROUP):
                    continue
            if entries:
                await engine.settle([await _delivery(engine, stream, entry, translate) for entry in entries])
    except asyncio.CancelledError:
        await let_go(store, lease, reader)
        raise


async def _delivery(engine: Engine, stream: str, entry: Entry, translate: Translate) -> Delivery:
    try:
        found = translate(entry)
        events = found if isinstance(found, Sequence) else await found
        events = events or [Dismissal(status=Status.IGNORED, reason="it holds no event")]
    except StoreDown:
        raise
    except Exception as error:
        log.exception("cannot read entry %s of the %s stream", entry.id, stream)
        cause = f"a bug in loopwarden kept it from reading this entry ({type(error).__name__})"
        events = [Dismissal(status=Status.REJECTED, reason=cause)]
    # Anyone may choose an entry's id, so it can lie in the future.
    inputs = await engine.admit(events, f"{stream}-{entry.id}", min(entry.arrived, time.time()))
    return Delivery(inputs, Receipt(stream, GROUP, entry.id, delete=True))
