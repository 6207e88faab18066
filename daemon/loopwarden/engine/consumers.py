"""Shares the work of reading streams among daemons, so that a daemon that dies loses no entry.

``feed_engine`` reads a stream in order, on one daemon at a time. ``consume`` reads on all daemons at once.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress

import msgspec

from loopwarden.engine.engine import BATCH, Engine, Submission
from loopwarden.engine.intake import Packed, parse_and_pack
from loopwarden.engine.large_text import LARGE_JSON, read_apart
from loopwarden.engine.publish import JOBS_PREFIX
from loopwarden.engine.runtime import Runtime
from loopwarden.engine.workers import WorkerDied
from loopwarden.errors import CannotWrite
from loopwarden.model.events import Event
from loopwarden.model.jobs import Task
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.model.parsing import MAX_EVENT_BYTES, parse_event
from loopwarden.store.protocol import (
    EVENTS,
    Conflict,
    Entry,
    NewerFormat,
    Receipt,
    Store,
    StoreDown,
    Transaction,
    Write,
)

log = logging.getLogger(__name__)

GROUP = "daemons"
LEASE_SECONDS = 8.0
RENEW_SECONDS = 2.5
ABANDONED_SECONDS = 8.0
"""Another consumer takes over a pending entry that nobody has touched for this long."""
_WAIT_SECONDS = 4.0
_JOB_GROUP = "workers"
_TASK: msgspec.json.Decoder[Task] = msgspec.json.Decoder(Task)

Events = Sequence[Event | Dismissal | Packed]
Translate = Callable[[Entry], Events | Awaitable[Events]]


async def run_with_lease(
    store: Store, name: str, holder: str, work: Callable[[], Coroutine[None, None, None]]
) -> bool:
    """Returns False if another daemon has the lease, or takes it over, which cancels the work."""
    if not await store.lease(name, holder, LEASE_SECONDS):
        return False
    working = asyncio.create_task(work())
    renewing = asyncio.create_task(_renew_until_lost(store, name, holder))
    try:
        done, _ = await asyncio.wait([working, renewing], return_when=asyncio.FIRST_COMPLETED)
        (working if working in done else renewing).result()
        return working in done
    finally:
        working.cancel()
        renewing.cancel()
        await asyncio.wait([working, renewing])
        await release_lease(store, name, holder)


async def release_lease(store: Store, name: str, holder: str) -> None:
    """Saves the next holder a wait. This gives up after a second, since the lease also expires by itself."""
    with suppress(StoreDown, NewerFormat, TimeoutError):
        async with asyncio.timeout(1):
            await store.release(name, holder)


async def _renew_until_lost(store: Store, name: str, holder: str) -> None:
    while True:
        await asyncio.sleep(RENEW_SECONDS)
        with suppress(StoreDown):  # Nobody else can take the lease while the store is down.
            if not await store.lease(name, holder, LEASE_SECONDS):
                return


def start(runtime: Runtime) -> None:
    """Consumes the event stream, on which any program may put loopwarden's own events."""
    runtime.spawn("events", lambda: feed_engine(runtime.engine, EVENTS, _read_by_size))


def read_event(entry: Entry) -> list[Event | Dismissal]:
    if "event" not in entry.fields:
        return [Dismissal(status=Status.REJECTED, reason="the stream entry has no `event` field")]
    return [parse_event(entry.fields["event"])]


def _read_by_size(entry: Entry) -> Events | Awaitable[Events]:
    is_large = LARGE_JSON < len(entry.fields.get("event", b"")) <= MAX_EVENT_BYTES
    return read_apart(parse_and_pack, entry.fields["event"]) if is_large else read_event(entry)


async def feed_engine(engine: Engine, stream: str, translate: Translate, batch: int = BATCH) -> None:
    """Submits an input stream's events in order, for ever.

    The lease only saves the other daemons work, since it can expire under a daemon that is frozen or busy.
    The order holds because a reader commits only the oldest pending entries, whoever took them.
    """
    reader = _OrderedReader(engine, stream, translate, batch)
    store, lease, renewed = engine.store, f"reader:{stream}", float("-inf")
    try:
        while True:
            if time.monotonic() - renewed >= RENEW_SECONDS:
                if not await store.lease(lease, engine.site, LEASE_SECONDS):
                    reader.restart_from_pending()
                    await asyncio.sleep(RENEW_SECONDS / 2)
                    continue
                renewed = time.monotonic()
            await reader.commit_batch()
    except asyncio.CancelledError:
        await release_lease(store, lease, engine.site)
        raise


class _OrderedReader:
    def __init__(self, engine: Engine, stream: str, translate: Translate, batch: int) -> None:
        self._engine, self._stream, self._translate, self._most = engine, stream, translate, batch
        self._must_reclaim = True
        """True while entries that this reader does not hold may be pending. They have to come first."""
        self._prefetched: list[Submission] = []

    @property
    def _batch(self) -> int:
        return self._engine.pacing.batch(self._most)

    def restart_from_pending(self) -> None:
        self._must_reclaim, self._prefetched = True, []

    async def commit_batch(self) -> None:
        """In a backlog, this also reads the next batch while the store works on the current one."""
        engine, stream = self._engine, self._stream
        if self._must_reclaim:
            entries = await engine.store.reclaim(stream, GROUP, engine.site, 0, self._batch)
            self._must_reclaim = bool(entries)
            if entries:
                await engine.settle(await self._read_all(entries))
            return
        submissions = self._prefetched or await self._take(block=RENEW_SECONDS)
        first = submissions[0].receipt if submissions else None
        if (first and first.id) != await engine.store.oldest_pending(stream, GROUP):
            self.restart_from_pending()
        elif submissions:
            settled = engine.settle(submissions)
            self._prefetched = await self._take(block=0) if len(submissions) >= self._batch else []
            await settled

    async def _take(self, block: float) -> list[Submission]:
        entries = await self._engine.store.take(self._stream, GROUP, self._engine.site, self._batch, block)
        return await self._read_all(entries)

    async def _read_all(self, entries: list[Entry]) -> list[Submission]:
        submissions: list[Submission] = []
        for entry in entries:
            if submissions:
                await self._engine.pacing.give_way()
            submissions.append(await self._read(entry))
        return submissions

    async def _read(self, entry: Entry) -> Submission:
        try:
            found = self._translate(entry)
            events = found if isinstance(found, Sequence) else await found
            events = events or [Dismissal(status=Status.IGNORED, reason="it holds no event")]
        except StoreDown:
            raise
        except WorkerDied as error:
            events = [Dismissal(status=Status.REJECTED, reason=f"its text could not be read: {error}")]
        except Exception as error:
            log.exception("cannot read entry %s of the %s stream", entry.id, self._stream)
            cause = f"a bug in loopwarden kept it from reading this entry ({type(error).__name__})"
            events = [Dismissal(status=Status.REJECTED, reason=cause)]
        # A writer may choose an entry's id, so its time can lie in the future.
        arrived = min(entry.arrived, time.time())
        inputs = await self._engine.admit(events, f"{self._stream}-{entry.id}", arrived)
        # An entry holds unmasked text, so the commit of its outcomes also deletes it.
        return Submission(inputs, Receipt(self._stream, GROUP, entry.id, delete=True))


async def consume(
    store: Store,
    stream: str,
    group: str,
    consumer: str,
    handle: Callable[[Sequence[Entry]], Awaitable[None]],
    batch: int = 50,
) -> None:
    """Passes entries to ``handle`` for ever. An entry that it does not acknowledge is delivered again."""

    async def keep_pending(entries: Sequence[Entry]) -> None:
        while True:
            await asyncio.sleep(ABANDONED_SECONDS / 3)
            with suppress(StoreDown):
                await store.touch(stream, group, consumer, [entry.id for entry in entries])

    while True:
        entries = await store.reclaim(stream, group, consumer, ABANDONED_SECONDS, batch)
        if entries := entries or await store.take(stream, group, consumer, batch, block=_WAIT_SECONDS):
            keeping = asyncio.create_task(keep_pending(entries))
            try:
                await handle(entries)
            finally:
                keeping.cancel()


async def acknowledge(store: Store, receipts: Sequence[Receipt], writes: Mapping[str, Write] = {}) -> None:
    """Acknowledges the entries that nobody else has yet, and makes the writes in the same commit."""
    while receipts or writes:
        try:
            await store.commit(Transaction(writes=dict(writes), receipts=list(receipts)))
            return
        except Conflict as conflict:
            receipts = [receipt for receipt in receipts if receipt not in conflict.acknowledged]


async def run_jobs(
    engine: Engine, queue: str, do: Callable[[Task], Awaitable[Events]], at_once: int = 4
) -> None:
    """Runs a queue's jobs for ever. The events that a job returns are committed with its acknowledgement."""
    stream = JOBS_PREFIX + queue

    async def run_one(entry: Entry) -> None:
        try:
            events = await do(_TASK.decode(entry.fields["task"]))
        except StoreDown:
            return
        except CannotWrite as error:
            log.warning("%s; it will be tried again", error)
            return
        except Exception:
            log.exception("job %s of %s failed, and is given up", entry.id, queue)
            events = []
        inputs = await engine.admit(events, f"{queue}-{entry.id}", time.time())
        await engine.settle([Submission(inputs, Receipt(stream, _JOB_GROUP, entry.id, delete=True))])

    async def run_all(entries: Sequence[Entry]) -> None:
        await asyncio.gather(*map(run_one, entries))

    await consume(engine.store, stream, _JOB_GROUP, engine.site, run_all, at_once)
