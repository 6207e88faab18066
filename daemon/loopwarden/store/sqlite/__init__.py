"""The default store, which is one SQLite file and needs no set-up.

One worker thread does all the I/O, so the event loop never waits for the disk.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar

from loopwarden.store.protocol import (
    BEGINNING,
    FORMAT,
    Document,
    Entry,
    Record,
    Snapshot,
    StoreDown,
    Transaction,
    check_fields,
)
from loopwarden.store.sqlite import backup, tables
from loopwarden.store.sqlite.database import Database, read_format

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class _QueuedAppend:
    stream: str
    fields: Mapping[str, bytes]
    id: str = ""
    """The id is set once the entry is on the disk."""
    attempted: bool = False
    """If its own attempt fails, the caller gets the error, so no later batch may write the entry."""


class SqliteStore:
    """Only this object's own writes wake its blocking reads. That suffices, as a file has one daemon."""

    def __init__(self, path: Path, clock: Callable[[], float] = time.time) -> None:
        self._database = Database(path)
        self._clock = clock
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="store")
        self._readers: defaultdict[str, set[asyncio.Event]] = defaultdict(set)
        self._appends: list[_QueuedAppend] = []
        self._closed = False

    async def close(self) -> None:
        if not self._closed:
            closing = self._submit(self._database.close)
            self._closed = True
            self._worker.shutdown(wait=False)
            self._wake(self._readers)
            await asyncio.shield(closing)

    async def format(self) -> int:
        return await self._query(lambda db: read_format(db, self._database.path))

    async def identity(self) -> str:
        path = self._database.path
        found, identity = await self._query(lambda db: (read_format(db, path), tables.identity(db)))
        if found < FORMAT:
            await self._change(lambda db: None)  # Every write transaction upgrades the format.
        return identity

    async def check_writable(self) -> None:
        await self.lease("probe", "", 1)

    async def now(self) -> float:
        return self._clock()

    async def load(self, documents: Sequence[str] = (), marks: Sequence[str] = ()) -> Snapshot:
        return await self._query(lambda db: tables.load(db, documents, marks, self._clock()))

    async def scan(self, prefix: str) -> AsyncIterator[tuple[str, Document]]:
        start = prefix
        while page := await self._query(partial(tables.page, prefix=prefix, start=start, now=self._clock())):
            for item in page:
                yield item
            start = page[-1][0] + "\0"

    async def keys(self, prefix: str) -> AsyncIterator[str]:
        start = prefix
        while page := await self._query(partial(tables.keys, prefix=prefix, start=start)):
            for key in page:
                yield key
            start = page[-1] + "\0"

    async def commit(self, commit: Transaction) -> None:
        applied = self._change(lambda db: tables.apply(db, commit, self._clock()))
        self._wake({stream for stream, _ in commit.entries})
        await applied

    async def history(self, key: str) -> list[bytes]:
        return await self._query(lambda db: tables.history(db, key, self._clock()))

    async def due(self, timer: str, until: float, count: int = 100) -> list[tuple[str, float]]:
        return await self._query(lambda db: tables.due(db, timer, until, count))

    async def lease(self, name: str, holder: str, seconds: float) -> bool:
        return await self._change_fast(lambda db: tables.lease(db, name, holder, seconds, self._clock()))

    async def release(self, name: str, holder: str) -> None:
        await self._change_fast(lambda db: tables.release(db, name, holder))

    async def append(self, stream: str, fields: Mapping[str, bytes]) -> str:
        check_fields(fields)
        entry = _QueuedAppend(stream, fields)
        self._appends.append(entry)
        try:
            written = self._submit(self._write_appends, entry)
            self._wake([stream])
            await written
        finally:
            self._appends.remove(entry)
        return entry.id

    async def read(self, stream: str, after: str, count: int = 500, block: float = 0) -> list[Entry]:
        fetch = partial(self._query, lambda db: tables.read(db, stream, after, count))
        return await self._await_entries(stream, block, fetch)

    async def latest(self, stream: str, count: int = 1) -> list[Entry]:
        return await self._query(lambda db: tables.latest(db, stream, count))

    async def join(self, stream: str, group: str, after: str = BEGINNING) -> None:
        await self._change(lambda db: tables.join(db, stream, group, after))

    async def leave(self, stream: str, group: str) -> None:
        await self._change(lambda db: tables.leave(db, stream, group))

    async def groups(self, stream: str) -> list[str]:
        return await self._query(lambda db: tables.groups(db, stream))

    async def take(
        self, stream: str, group: str, consumer: str, count: int = 500, block: float = 0
    ) -> list[Entry]:
        fetch = partial(self._change_fast, lambda db: tables.take(db, stream, group, count, self._clock()))
        return await self._await_entries(stream, block, fetch)

    async def reclaim(
        self, stream: str, group: str, consumer: str, idle: float, count: int = 500
    ) -> list[Entry]:
        return await self._change_fast(
            lambda db: tables.reclaim(db, stream, group, idle, count, self._clock())
        )

    async def oldest_pending(self, stream: str, group: str) -> str | None:
        return await self._query(lambda db: tables.oldest_pending(db, stream, group))

    async def touch(self, stream: str, group: str, consumer: str, ids: Sequence[str]) -> None:
        await self._change_fast(lambda db: tables.touch(db, stream, group, ids, self._clock()))

    async def backlog(self, stream: str, group: str) -> int:
        return await self._query(lambda db: tables.backlog(db, stream, group))

    async def trim(self, stream: str, keep: int, older_than: float) -> None:
        while await self._change_fast(lambda db: tables.trim(db, stream, keep, older_than)):
            pass

    async def sweep(self) -> None:
        while await self._change_fast(lambda db: tables.sweep(db, self._clock())):
            pass
        await self._submit(self._database.compact)

    async def dump(self, save: Callable[[Record], None]) -> None:
        def save_all(db: Connection) -> None:
            for record in backup.dump(db, self._clock()):
                save(record)

        await self._query(save_all)

    async def restore(self, records: Iterable[Record]) -> None:
        name = f"The store {self._database.path}"
        await self._change(lambda db: backup.restore(db, records, name, self._clock()))

    def _write_appends(self, entry: _QueuedAppend) -> None:
        """Runs on the worker thread. The appends that are queued behind this one share its transaction."""
        if entry.id:
            return
        entry.attempted = True
        batch = [entry, *(each for each in self._appends.copy() if not (each.id or each.attempted))]
        with self._database.writing() as db:
            positions = tables.append(db, [(each.stream, each.fields) for each in batch], self._clock())
        for each, position in zip(batch, positions, strict=True):
            each.id = tables.to_id(position)

    async def _await_entries(
        self, stream: str, block: float, fetch: Callable[[], Awaitable[list[Entry]]]
    ) -> list[Entry]:
        deadline = asyncio.get_running_loop().time() + block
        written = asyncio.Event()
        self._readers[stream].add(written)
        try:
            while not (entries := await fetch()) and block > 0:
                try:
                    async with asyncio.timeout_at(deadline):
                        await written.wait()
                except TimeoutError:
                    break
                written.clear()
            return entries
        finally:
            self._readers[stream].discard(written)

    def _wake(self, names: Iterable[str]) -> None:
        """Call this once a write is queued. The worker keeps the order, so the readers will see the write."""
        for name in names:
            for reader in self._readers.get(name, ()):
                reader.set()

    def _query(self, work: Callable[[Connection], T]) -> Awaitable[T]:
        return self._submit(_transact, self._database.reading(), work)

    def _change(self, work: Callable[[Connection], T]) -> Awaitable[T]:
        return self._submit(_transact, self._database.writing(), work)

    def _change_fast(self, work: Callable[[Connection], T]) -> Awaitable[T]:
        """Does not wait for the disk. This suits a change that is made again if a power cut undoes it."""
        return self._submit(_transact, self._database.writing(durable=False), work)

    def _submit(self, work: Callable[..., T], *arguments: object) -> Awaitable[T]:
        if self._closed:
            raise StoreDown(f"The store {self._database.path} has been closed")
        return asyncio.get_running_loop().run_in_executor(self._worker, work, *arguments)


def _transact(transaction: AbstractContextManager[Connection], work: Callable[[Connection], T]) -> T:
    with transaction as db:
        return work(db)
