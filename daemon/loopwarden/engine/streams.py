"""Feeds an input stream to the engine, in order, with one reader at a time among all daemons.

A lease can run out under a daemon that is frozen or busy, so it only spares the others the work. The order
rests on this: a reader commits nothing but the oldest entries that are pending, whoever took them.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from loopwarden.engine.engine import BATCH, Engine, Submission
from loopwarden.engine.leases import LEASE_SECONDS, RENEW_SECONDS, let_go
from loopwarden.model.events import Event
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.model.parsing import parse_event
from loopwarden.store.protocol import Entry, Receipt, StoreDown

log = logging.getLogger(__name__)

GROUP = "daemons"
_STRETCH_SECONDS = 0.0005

Events = Sequence[Event | Dismissal]
Translate = Callable[[Entry], Events | Awaitable[Events]]


def read_event(entry: Entry) -> list[Event | Dismissal]:
    if "event" not in entry.fields:
        return [Dismissal(status=Status.REJECTED, reason="the stream entry has no `event` field")]
    return [parse_event(entry.fields["event"])]


async def feed(engine: Engine, stream: str, translate: Translate, batch: int = BATCH) -> None:
    """Runs for ever. An entry holds raw text, so the commit that gives its outcomes also deletes it."""
    reader = _Reader(engine, stream, translate, batch)
    store, lease, renewed = engine.store, f"reader:{stream}", float("-inf")
    try:
        while True:
            if time.monotonic() - renewed >= RENEW_SECONDS:
                if not await store.lease(lease, engine.site, LEASE_SECONDS):
                    reader.fall_behind()
                    await asyncio.sleep(RENEW_SECONDS / 2)
                    continue
                renewed = time.monotonic()
            await reader.turn()
    except asyncio.CancelledError:
        await let_go(store, lease, engine.site)
        raise


class _Reader:
    def __init__(self, engine: Engine, stream: str, translate: Translate, batch: int) -> None:
        self._engine, self._stream, self._translate, self._batch = engine, stream, translate, batch
        self._behind = True
        """Entries may be pending that are not in hand. They come first."""
        self._ahead: list[Submission] = []

    def fall_behind(self) -> None:
        self._behind, self._ahead = True, []

    async def turn(self) -> None:
        """Commit one batch. In a backlog, the next is read while the store works on this one."""
        engine, stream = self._engine, self._stream
        if self._behind:
            entries = await engine.store.reclaim(stream, GROUP, engine.site, 0, self._batch)
            self._behind = bool(entries)
            if entries:
                await engine.settle(await self._read(entries))
            return
        deliveries = self._ahead or await self._take(block=RENEW_SECONDS)
        first = deliveries[0].receipt if deliveries else None
        if (first and first.id) != await engine.store.oldest_pending(stream, GROUP):
            self.fall_behind()
        elif deliveries:
            settled = engine.enqueue(deliveries)
            self._ahead = await self._take(block=0) if len(deliveries) == self._batch else []
            await settled

    async def _take(self, block: float) -> list[Submission]:
        engine = self._engine
        return await self._read(await engine.store.take(self._stream, GROUP, engine.site, self._batch, block))

    async def _read(self, entries: list[Entry]) -> list[Submission]:
        deliveries, rested = [], time.monotonic()
        for entry in entries:
            if time.monotonic() - rested > _STRETCH_SECONDS:
                await asyncio.sleep(0)  # the engine and the hooks get their turn
                rested = time.monotonic()
            deliveries.append(await _delivery(self._engine, self._stream, entry, self._translate))
        return deliveries


async def _delivery(engine: Engine, stream: str, entry: Entry, translate: Translate) -> Submission:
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
    return Submission(inputs, Receipt(stream, GROUP, entry.id, delete=True))
