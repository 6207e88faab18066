"""Converts a Redis store to records, and back, while daemons use it.

Both directions take a hold, which makes commits wait. A hold expires if its holder dies.
"""

import math
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import chain, islice
from typing import Any
from uuid import uuid4

from loopwarden.store.protocol import (
    BEGINNING,
    FORMAT,
    VERSION_LENGTH,
    NotEmpty,
    Record,
    SavedDocument,
    SavedEntry,
    SavedGroup,
    SavedHistory,
    SavedMark,
    SavedStream,
    SavedTimer,
    StoreDown,
    new_version,
    split_id,
)
from loopwarden.store.redis.layout import (
    PUBLIC_STREAMS,
    Keys,
    flatten,
    milliseconds,
    pairs,
    starting_with,
    to_entries,
)
from loopwarden.store.redis.link import Argument, Command, RedisConnection

_MILLISECONDS = 4000
_PAGE = 500
_HISTORIES_A_PAGE = 50
_PUBLISH_SECONDS = 600


class Hold:
    """Renews itself after every command, which proves that no commit ran while the reply was made."""

    def __init__(self, link: RedisConnection, keys: Keys) -> None:
        self._link = link
        self._keys = keys
        self.holder = uuid4().hex
        self.number = 0

    async def take(self) -> None:
        if (number := await self._set(renewing=False)) is None:
            raise StoreDown(f"{self._link.name} is held by another export or import. Try again shortly.")
        self.number = number

    async def call(self, *command: Argument) -> Any:
        return (await self.pipeline([command]))[0]

    async def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        replies = await self._link.pipeline(commands) if commands else []
        if await self._set(renewing=True) is None:
            raise self.lost()
        return replies

    def lost(self) -> StoreDown:
        return StoreDown(f"The hold on {self._link.name} ran out before the work was done. Try again.")

    async def _set(self, *, renewing: bool) -> Any:
        keys = [self._keys.hold, self._keys.store]
        return await self._link.script("hold", keys, [self.holder, _MILLISECONDS, int(renewing)])


Via = RedisConnection | Hold
"""Where commands go: straight to Redis, or through a hold, which they renew."""


@asynccontextmanager
async def holding(link: RedisConnection, keys: Keys) -> AsyncIterator[Hold]:
    hold = Hold(link, keys)
    await hold.take()
    try:
        yield hold
    finally:
        with suppress(StoreDown):
            await link.script("lease", [keys.hold], [hold.holder])


async def key_pages(via: Via, start: str, glob: str = "") -> AsyncIterator[list[str]]:
    """Yields the keys that begin with ``start`` and then match ``glob``. A key may come twice."""
    cursor, pattern = None, starting_with(start, glob)
    while cursor != b"0":
        cursor, names = await via.call("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 2000)
        if names:
            yield [name.decode() for name in names]


async def dump(link: RedisConnection, keys: Keys, save: Callable[[Record], None]) -> None:
    """Marks far outnumber the other keys, so they are read after the hold has ended.

    Each mark holds the number of the last hold before it was made, which shows whether it is too new.
    """
    async with holding(link, keys) as hold:
        async for record in _all_but_marks(hold, keys):
            save(record)
    async for page in key_pages(link, keys.marks):
        for key, last_hold, expires in await _with_expiry(link, page, "GET"):
            if expires > 0 and last_hold is not None and int(last_hold) < hold.number:
                save(SavedMark(key.removeprefix(keys.marks), expires / 1000))


async def _all_but_marks(hold: Hold, keys: Keys) -> AsyncIterator[Record]:
    # The glob leaves out the marks and the commits' tokens.
    names = sorted({name async for page in key_pages(hold, keys.root, "[^mc]") for name in page})

    def under(start: str) -> list[str]:
        return [name for name in names if name.startswith(start)]

    for page in _pages(under(keys.documents), _PAGE):
        for key, value, expires in await _with_expiry(hold, page, "GET"):
            if value is not None and expires != -2:
                expiry = None if expires == -1 else expires / 1000
                yield SavedDocument(key.removeprefix(keys.documents), expiry, value[VERSION_LENGTH:])
    for page in _pages(under(keys.histories), _HISTORIES_A_PAGE):
        for key, records, expires in await _with_expiry(hold, page, "LRANGE", 0, -1):
            if records and expires > 0:
                yield SavedHistory(key.removeprefix(keys.histories), expires / 1000, records)
    for key in under(keys.timers):
        for name, score in pairs(await hold.call("ZRANGE", key, 0, -1, "WITHSCORES")):
            due = max(float(score), 0)
            yield SavedTimer(key.removeprefix(keys.timers), name.decode(), None if due == math.inf else due)
    public = [stream for stream in PUBLIC_STREAMS if keys.stream(stream) in names]
    for stream in public + [key.removeprefix(keys.private_streams) for key in under(keys.private_streams)]:
        async for record in _stream(hold, keys.stream(stream), stream):
            yield record


async def _stream(hold: Hold, key: str, name: str) -> AsyncIterator[Record]:
    # Entries are still added and taken, but none is acknowledged. So the groups are read first:
    # whatever is taken after that is saved as not yet taken.
    groups = [await _group(hold, key, dict(pairs(row))) for row in await hold.call("XINFO", "GROUPS", key)]
    last_id = dict(pairs(await hold.call("XINFO", "STREAM", key)))[b"last-generated-id"].decode()
    deleted = {entry_id for group in groups for entry_id in group.pending}
    start = "-"
    while entries := to_entries(await hold.call("XRANGE", key, start, last_id, "COUNT", _PAGE)):
        for entry in entries:
            deleted.discard(entry.id)
            yield SavedEntry(name, entry.id, dict(entry.fields))
        start = f"({entries[-1].id}"
    for group in groups:
        group.pending = sorted(set(group.pending) - deleted, key=split_id)
    yield SavedStream(name, last_id, groups)


async def _group(hold: Hold, key: str, info: dict[bytes, bytes]) -> SavedGroup:
    group = SavedGroup(info[b"name"].decode(), info[b"last-delivered-id"].decode(), [])
    start = "-"
    while rows := await hold.call("XPENDING", key, group.name, start, group.last_taken, _PAGE):
        group.pending += [row[0].decode() for row in rows]
        start = f"({group.pending[-1]}"
    return group


async def _with_expiry(via: Via, keys: list[str], command: str, *arguments: int) -> list[tuple[Any, ...]]:
    """Returns each key with the command's reply, and with the millisecond at which the key expires."""
    commands: list[Command] = []
    for key in keys:
        commands += [(command, key, *arguments), ("PEXPIRETIME", key)]
    return [(key, *reply) for key, reply in zip(keys, pairs(await via.pipeline(commands)), strict=True)]


def _pages(keys: list[str], size: int) -> Iterator[list[str]]:
    return (keys[start : start + size] for start in range(0, len(keys), size))


async def restore(link: RedisConnection, keys: Keys, records: Iterable[Record], where: str) -> None:
    """Stages the records under another prefix, and then moves them all into place with one script."""
    async with holding(link, keys) as hold:
        streams = await _empty_streams(hold, keys, where)
        await _delete_keys(hold, keys.imports)  # An import that was killed may have left keys there.
        staged = Keys(keys.imports + hold.holder)
        version = new_version().encode()
        commands = chain.from_iterable(_commands(record, staged, version) for record in records)
        try:
            while page := list(islice(commands, _PAGE)):
                await hold.pipeline(page)
            arguments = (hold.holder, FORMAT, keys.root, staged.root, starting_with(staged.root))
            checked = [keys.hold, keys.store, *streams]
            result = await link.script("publish", checked, arguments, _PUBLISH_SECONDS)
            if result != b"ok":
                raise NotEmpty(where) if result == b"occupied" else hold.lost()
        except BaseException:
            with suppress(StoreDown):
                await _delete_keys(link, staged.root)
            raise


async def _empty_streams(hold: Hold, keys: Keys, where: str) -> list[str]:
    """Returns the keys of the streams. Raises NotEmpty if they, or the rest of the store, hold any data."""
    streams = [keys.stream(name) for name in PUBLIC_STREAMS]
    async for page in key_pages(hold, keys.root):
        if any(key.startswith((keys.documents, keys.marks, keys.histories, keys.timers)) for key in page):
            raise NotEmpty(where)
        streams += [key for key in page if key.startswith(keys.private_streams)]
    if any(await hold.pipeline([("XLEN", key) for key in streams])):
        raise NotEmpty(where)
    return streams


async def _delete_keys(via: Via, start: str) -> None:
    async for page in key_pages(via, start):
        await via.call("DEL", *page)


def _commands(record: Record, keys: Keys, version: bytes) -> Iterator[Command]:
    match record:
        case SavedDocument(key, expiry, body):
            until = () if expiry is None else ("PXAT", milliseconds(expiry))
            yield ("SET", keys.documents + key, version + body, *until)
            yield ("ZADD", keys.index, 0, key)
        case SavedMark(key, expires):
            yield ("SET", keys.marks + key, 0, "PXAT", milliseconds(expires))
        case SavedHistory(key, expires, bodies):
            yield ("RPUSH", keys.histories + key, *bodies)
            yield ("PEXPIREAT", keys.histories + key, milliseconds(expires))
        case SavedTimer(timer, key, due):
            yield ("ZADD", keys.timers + timer, math.inf if due is None else due, key)
        case SavedEntry(stream, entry_id, fields):
            yield ("XADD", keys.stream(stream), entry_id, *flatten(fields))
        case SavedStream():
            yield from _stream_commands(record, keys.stream(record.name))


def _stream_commands(stream: SavedStream, key: str) -> Iterator[Command]:
    # This is the only way to make a stream that has no entry.
    yield ("XGROUP", "CREATE", key, "import", BEGINNING, "MKSTREAM")
    yield ("XGROUP", "DESTROY", key, "import")
    yield ("XSETID", key, stream.last_id)
    for group in stream.groups:
        yield ("XGROUP", "CREATE", key, group.name, group.last_taken)
        if group.pending:
            # The entries look as if they were taken long ago, so the first daemon to look reclaims them.
            yield ("XCLAIM", key, group.name, "import", 0, *group.pending, "TIME", 1, "FORCE", "JUSTID")
