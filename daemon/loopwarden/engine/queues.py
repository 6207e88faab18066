"""Works through a stream as one of a group: each entry is handled at least once, by some daemon."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import msgspec

from loopwarden.engine.commits import JOBS_PREFIX
from loopwarden.engine.engine import Engine, Submission
from loopwarden.errors import CannotWrite
from loopwarden.model.events import Event
from loopwarden.model.jobs import Task
from loopwarden.model.outcomes import Dismissal
from loopwarden.store.protocol import Commit, Conflict, Entry, Receipt, Store, StoreDown

log = logging.getLogger(__name__)

ABANDONED_SECONDS = 8.0
_WAIT_SECONDS = 4.0
_JOB_GROUP = "workers"
_TASK: msgspec.json.Decoder[Task] = msgspec.json.Decoder(Task)


async def work(
    store: Store,
    stream: str,
    group: str,
    consumer: str,
    handle: Callable[[Sequence[Entry]], Awaitable[None]],
    batch: int = 50,
) -> None:
    """Runs for ever. ``handle`` acknowledges what it has dealt with; the rest comes round again."""
    while True:
        entries = await store.reclaim(stream, group, consumer, ABANDONED_SECONDS, batch)
        entries = entries or await store.take(stream, group, consumer, batch, block=_WAIT_SECONDS)
        if not entries:
            continue
        keeping = asyncio.create_task(_keep(store, stream, group, consumer, [entry.id for entry in entries]))
        try:
            await handle(entries)
        finally:
            keeping.cancel()


async def acknowledge(store: Store, receipts: Sequence[Receipt]) -> None:
    while receipts:
        try:
            await store.commit(Commit(receipts=list(receipts)))
            return
        except Conflict as conflict:
            receipts = [receipt for receipt in receipts if receipt not in conflict.acknowledged]


async def run_jobs(
    engine: Engine, queue: str, do: Callable[[Task], Awaitable[Sequence[Event | Dismissal]]], at_once: int = 4
) -> None:
    """Runs for ever. The events that a job gives back are committed with its acknowledgement."""
    stream = JOBS_PREFIX + queue

    async def one(entry: Entry) -> None:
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

    async def several(entries: Sequence[Entry]) -> None:
        await asyncio.gather(*map(one, entries))

    await work(engine.store, stream, _JOB_GROUP, engine.site, several, at_once)


async def _keep(store: Store, stream: str, group: str, consumer: str, ids: Sequence[str]) -> None:
    while True:
        await asyncio.sleep(ABANDONED_SECONDS / 3)
        with suppress(StoreDown):
            await store.touch(stream, group, consumer, ids)
