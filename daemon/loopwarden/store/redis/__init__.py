"""The shared store, on Redis or Valkey 7.0 and later. Any number of daemons and relays may use one."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any
from uuid import uuid4

from loopwarden.store.protocol import (
    BEGINNING,
    FORMAT,
    TOKEN_TTL,
    VERSION_LENGTH,
    Conflict,
    Document,
    Entry,
    Receipt,
    Record,
    Snapshot,
    StoreDown,
    Transaction,
    check_fields,
    check_format,
    check_times,
    new_version,
    split_id,
)
from loopwarden.store.redis import backup
from loopwarden.store.redis.layout import Keys, flatten, milliseconds, pairs, to_entries
from loopwarden.store.redis.link import Argument, RedisConnection, RedisRefused

_PAGE = 500
_HOLD_SECONDS = 5
_HOLD_PAUSE = 0.05


class RedisStore:
    def __init__(self, link: RedisConnection, prefix: str) -> None:
        self._link = link
        self._keys = Keys(prefix)
        self._name = f"The store under {prefix}:* in {link.name}"
        self._format_checked = False

    async def close(self) -> None:
        await self._link.close()

    async def format(self) -> int:
        return self._accept_format(await self._link.call("HGET", self._keys.store, "format"))

    async def identity(self) -> str:
        found, identity = await self._link.script("identity", [self._keys.store], [FORMAT, uuid4().hex])
        self._accept_format(found)
        return str(identity.decode())

    async def check_writable(self) -> None:
        await self._call("SET", self._keys.leases + "probe", "", "PX", 1000, replicated=True)

    async def now(self) -> float:
        return int(await self._script("now", self._keys.leases + "clock")) / 1000

    async def load(self, documents: Sequence[str] = (), marks: Sequence[str] = ()) -> Snapshot:
        keys = self._keys
        names = [keys.documents + key for key in documents] + [keys.marks + mark for mark in marks]
        values = await self._call("MGET", *names) if names else []
        return Snapshot(
            {
                key: Document(value[VERSION_LENGTH:], value[:VERSION_LENGTH].decode())
                for key, value in zip(documents, values, strict=False)
                if value is not None
            },
            {mark for mark, value in zip(marks, values[len(documents) :], strict=True) if value is not None},
        )

    async def scan(self, prefix: str) -> AsyncIterator[tuple[str, Document]]:
        async for page in self._pages_of_keys(prefix):
            for item in (await self.load(page)).documents.items():
                yield item

    async def keys(self, prefix: str) -> AsyncIterator[str]:
        async for page in self._pages_of_keys(prefix):
            for key in page:
                yield key

    async def commit(self, commit: Transaction) -> None:
        keys = [self._keys.store, self._keys.index, self._keys.hold, self._keys.commits + commit.token]
        arguments = _script_arguments(commit, self._keys)
        while (reply := await self._link.script("commit", keys, arguments, replicated=True)) == [b"held"]:
            await self._wait_for_hold_to_end()
        result, *details = reply
        if result == b"conflict":
            raise Conflict(already_acknowledged(commit, self._keys, details))
        if result == b"newer":
            self._accept_format(details[0])

    async def history(self, key: str) -> list[bytes]:
        return list(await self._call("LRANGE", self._keys.histories + key, 0, -1))

    async def due(self, timer: str, until: float, count: int = 100) -> list[tuple[str, float]]:
        key = self._keys.timers + timer
        reply = await self._call("ZRANGEBYSCORE", key, "-inf", until, "WITHSCORES", "LIMIT", 0, count)
        return [(name.decode(), float(time)) for name, time in pairs(reply)]

    async def lease(self, name: str, holder: str, seconds: float) -> bool:
        return bool(await self._script("lease", self._keys.leases + name, holder, milliseconds(seconds)))

    async def release(self, name: str, holder: str) -> None:
        await self._script("lease", self._keys.leases + name, holder)

    async def append(self, stream: str, fields: Mapping[str, bytes]) -> str:
        check_fields(fields)
        entry_id = await self._call("XADD", self._keys.stream(stream), "*", *flatten(fields), replicated=True)
        return str(entry_id.decode())

    async def read(self, stream: str, after: str, count: int = 500, block: float = 0) -> list[Entry]:
        split_id(after)
        command = ("XREAD", *_limits(count, block), "STREAMS", self._keys.stream(stream), after)
        reply = await self._call(*command, block=block)
        return to_entries(reply[0][1]) if reply else []

    async def latest(self, stream: str, count: int = 1) -> list[Entry]:
        rows = await self._call("XREVRANGE", self._keys.stream(stream), "+", "-", "COUNT", count)
        return to_entries(rows or [])

    async def join(self, stream: str, group: str, after: str = BEGINNING) -> None:
        split_id(after)
        await self._check_format()
        await self._link.script("join", [self._keys.stream(stream), self._keys.commits], [group, after])

    async def leave(self, stream: str, group: str) -> None:
        if group in await self.groups(stream):
            await self._call("XGROUP", "DESTROY", self._keys.stream(stream), group)

    async def groups(self, stream: str) -> list[str]:
        key = self._keys.stream(stream)
        rows = await self._call("XINFO", "GROUPS", key) if await self._call("EXISTS", key) else []
        return sorted(dict(pairs(row))[b"name"].decode() for row in rows)

    async def take(
        self, stream: str, group: str, consumer: str, count: int = 500, block: float = 0
    ) -> list[Entry]:
        key = self._keys.stream(stream)
        command = ("XREADGROUP", "GROUP", group, consumer, *_limits(count, block), "STREAMS", key, ">")
        try:
            reply = await self._call(*command, block=block)
        except RedisRefused as refusal:
            if refusal.code not in ("NOGROUP", "UNBLOCKED"):
                raise
            await self.join(stream, group)
            reply = await self._call(*command, block=block)
        return to_entries(reply[0][1]) if reply else []

    async def reclaim(
        self, stream: str, group: str, consumer: str, idle: float, count: int = 500
    ) -> list[Entry]:
        claim = self._script("reclaim", self._keys.stream(stream), group, consumer, int(idle * 1000), count)
        return to_entries(await _in_group(claim) or [])

    async def oldest_pending(self, stream: str, group: str) -> str | None:
        rows = await _in_group(self._call("XPENDING", self._keys.stream(stream), group, "-", "+", 1))
        return str(rows[0][0].decode()) if rows else None

    async def touch(self, stream: str, group: str, consumer: str, ids: Sequence[str]) -> None:
        await _in_group(self._script("touch", self._keys.stream(stream), group, consumer, *ids))

    async def backlog(self, stream: str, group: str) -> int:
        return int(await self._script("backlog", self._keys.stream(stream), group))

    async def trim(self, stream: str, keep: int, older_than: float) -> None:
        limit = math.floor(min(max(older_than, 0) * 1000, 2**63))
        while await self._script("trim", self._keys.stream(stream), keep, limit, _PAGE) == _PAGE:
            pass

    async def sweep(self) -> None:
        start, keys = b"-", self._keys
        while (last := await self._script("sweep", keys.index, keys.documents, start, _PAGE)) is not None:
            start = b"(" + last

    async def dump(self, save: Callable[[Record], None]) -> None:
        await self._check_format()
        await backup.dump(self._link, self._keys, save)

    async def restore(self, records: Iterable[Record]) -> None:
        await self._check_format()
        await backup.restore(self._link, self._keys, records, self._name)

    async def _pages_of_keys(self, prefix: str) -> AsyncIterator[list[str]]:
        start, end = b"[" + prefix.encode(), b"(" + prefix.encode() + b"\xff"
        while names := await self._call("ZRANGEBYLEX", self._keys.index, start, end, "LIMIT", 0, _PAGE):
            yield [name.decode() for name in names]
            start = b"(" + names[-1]

    async def _check_format(self) -> None:
        """The commit script checks the format every time. Other calls go by the latest check."""
        if not self._format_checked:
            await self.format()

    async def _wait_for_hold_to_end(self) -> None:
        for _ in range(int(_HOLD_SECONDS / _HOLD_PAUSE)):
            await asyncio.sleep(_HOLD_PAUSE)
            if not await self._link.call("EXISTS", self._keys.hold):
                return
        raise StoreDown(f"{self._link.name} is held by an export or an import")

    def _accept_format(self, found: bytes | None) -> int:
        self._format_checked, number = False, int(found or FORMAT)
        check_format(number, self._name)
        self._format_checked = True
        return number

    async def _call(self, *command: Argument, block: float = 0, replicated: bool = False) -> Any:
        await self._check_format()
        return await self._link.call(*command, block=block, replicated=replicated)

    async def _script(self, name: str, key: str, *arguments: Argument) -> Any:
        await self._check_format()
        return await self._link.script(name, [key], arguments)


def _limits(count: int, block: float) -> tuple[Argument, ...]:
    return ("COUNT", count, "BLOCK", milliseconds(block)) if block > 0 else ("COUNT", count)


async def _in_group(call: Awaitable[Any]) -> Any:
    """Returns the reply, or None if the consumer group does not exist."""
    try:
        return await call
    except RedisRefused as refusal:
        if refusal.code != "NOGROUP":
            raise
        return None


def _script_arguments(commit: Transaction, keys: Keys) -> list[Argument]:
    """Encodes a commit for lua/commit.lua. This runs for every event, so it builds flat lists for speed."""
    arguments: list[Argument] = [
        FORMAT,
        milliseconds(TOKEN_TTL),
        milliseconds(commit.mark_ttl),
        -commit.history_length,
        milliseconds(commit.history_ttl),
        VERSION_LENGTH - 1,
        int(commit.even_if_full or bool(commit.receipts)),
    ]
    return arguments + _sections(
        [
            [part for key, version in commit.versions.items() for part in (keys.documents + key, version)],
            [keys.marks + mark for mark in commit.marks],
            *_documents(commit, keys),
            _timers(commit, keys),
            _sections([keys.histories + key, *records] for key, records in commit.history.items() if records),
            _sections(_entries(commit.entries, keys)),
            _sections(_receipts(commit.receipts, keys)),
        ]
    )


def already_acknowledged(commit: Transaction, keys: Keys, reply: Sequence[Sequence[bytes]]) -> list[Receipt]:
    found = {tuple(part.decode() for part in receipt) for receipt in reply}
    return [r for r in commit.receipts if (keys.stream(r.stream), r.group, r.id) in found]


def _sections(sections: Iterable[Sequence[Argument]]) -> list[Argument]:
    flat: list[Argument] = []
    for section in sections:
        flat.append(len(section))
        flat += section
    return flat


def _documents(commit: Transaction, keys: Keys) -> tuple[Sequence[Argument], ...]:
    version = new_version().encode()
    writes: list[Argument] = []
    indexed: list[Argument] = []
    deleted = []
    for key, (body, ttl) in commit.writes.items():
        if body is None:
            deleted.append(key)
            continue
        writes += (keys.documents + key, version + body, "" if ttl is None else milliseconds(ttl))
        if not commit.versions.get(key):  # A document that is known to exist is already in the index.
            indexed += ("0", key)
    return writes, [keys.documents + key for key in deleted], indexed, deleted


def _timers(commit: Transaction, keys: Keys) -> list[Argument]:
    check_times(commit)
    flat: list[Argument] = []
    for (timer, key), due in commit.due.items():
        flat += (keys.timers + timer, "" if due is None else due, key)
    return flat


def _entries(entries: Sequence[tuple[str, Mapping[str, bytes]]], keys: Keys) -> list[list[Argument]]:
    """Groups a stream's consecutive entries that have equally many fields, and keeps their order."""
    runs: list[list[Argument]] = []
    latest: dict[str, list[Argument]] = {}
    for stream, fields in entries:
        run = latest.get(stream)
        if run is None or run[1] != 2 * len(fields):
            check_fields(fields)
            run = latest[stream] = [keys.stream(stream), 2 * len(fields)]
            runs.append(run)
        for field in fields.items():
            run += field
    return runs


def _receipts(receipts: Sequence[Receipt], keys: Keys) -> Iterator[list[Argument]]:
    ids = defaultdict(list)
    for stream, group, entry_id, delete in receipts:
        ids[stream, group, delete].append(entry_id)
    for (stream, group, delete), some in ids.items():
        yield [keys.stream(stream), group, int(delete), *some]
