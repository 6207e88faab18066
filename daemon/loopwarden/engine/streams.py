"""Feeds an input stream to the engine, in order, with one reader at a time among all daemons."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from loopwarden.engine.engine import BATCH, Delivery, Engine
from loopwarden.model.events import Event
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.model.parsing import parse_event
from loopwarden.store.protocol import Entry, Receipt, StoreDown

log = logging.getLogger(__name__)

GROUP = "daemons"
LEASE_SECONDS = 8.0
_RENEW_SECONDS = 2.5

Events = Sequence[Event | Dismissal]
Translate = Callable[[Entry], Events | Awaitable[Events]]


def read_event(entry: Entry) -> list[Event | Dismissal]:
    if "event" not in entry.fields:
        return [Dismissal(status=Status.REJECTED, reason="the stream entry has no `event` field")]
    return [parse_event(entry.fields["event"])]


async def feed(engine: Engine, stream: str, translate: Translate, batch: int = BATCH) -> None:
    """Runs for ever. An entry holds raw text, so the commit that gives its outcomes also deletes it."""
    store, reader = engine.store, engine.site
    renewed, inherited = 0.0, True
    try:
        while True:
            if time.monotonic() - renewed >= _RENEW_SECONDS:
                # After a gap, another daemon may have held the lease and left entries behind.
                inherited |= time.monotonic() - renewed >= LEASE_SECONDS
                if not await store.lease(f"reader:{stream}", reader, LEASE_SECONDS):
                    await asyncio.sleep(_RENEW_SECONDS / 2)
                    continue
                renewed = time.monotonic()
            entries = await store.reclaim(stream, GROUP, reader, 0, batch) if inherited else []
            entries = entries or await store.take(stream, GROUP, reader, batch, block=_RENEW_SECONDS)
            await engine.settle([await _delivery(engine, stream, entry, translate) for entry in entries])
            # A frozen daemon can wake and take entries after losing the lease; look whenever there is time.
            inherited = not entries or (inherited and len(entries) == batch)
    except asyncio.CancelledError:
        with suppress(StoreDown, TimeoutError):
            await asyncio.wait_for(store.release(f"reader:{stream}", reader), 1)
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
