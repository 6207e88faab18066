"""A Redis store as it was at one instant, read while daemons use it.

Commits wait while the documents, histories, timers and streams are read. The marks, which far outnumber
the rest, are read afterwards: each carries the number of the last hold, which tells the newer ones apart.
"""

import math
from collections.abc import AsyncIterator, Callable, Iterator

from loopwarden.store.conventions import VERSION_LENGTH, split_id
from loopwarden.store.records import (
    Record,
    SavedDocument,
    SavedEntry,
    SavedGroup,
    SavedHistory,
    SavedMark,
    SavedStream,
    SavedTimer,
)
from loopwarden.store.redis.hold import Hold, holding, key_pages
from loopwarden.store.redis.keys import PUBLIC_STREAMS, Keys
from loopwarden.store.redis.link import Command, RedisConnection
from loopwarden.store.redis.replies import pairs, to_entries

_PAGE = 500
_HISTORIES_A_PAGE = 50


async def dump(link: RedisConnection, keys: Keys, save: Callable[[Record], None]) -> None:
    async with holding(link, keys) as hold:
        async for record in _all_but_marks(hold, keys):
            save(record)
    async for page in key_pages(link, keys.marks):
        replies = await link.pipeline(_with_expiry(page, "GET"))
        for key, (last_hold, expires) in zip(page, pairs(replies), strict=True):
            if expires > 0 and last_hold is not None and int(last_hold) < hold.number:
                save(SavedMark(key.removeprefix(keys.marks), expires / 1000))


async def _all_but_marks(hold: Hold, keys: Keys) -> AsyncIterator[Record]:
    # The glob leaves out the marks and the commits' tokens.
    names = sorted({name async for page in key_pages(hold, keys.root, "[^mc]") for name in page})

    def under(start: str) -> list[str]:
        return [name for name in names if name.startswith(start)]

    for page in _pages(under(keys.documents), _PAGE):
        for key, (value, expires) in zip(
            page, pairs(await hold.pipeline(_with_expiry(page, "GET"))), strict=True
        ):
            if value is not None and expires != -2:
                expiry = None if expires == -1 else expires / 1000
                yield SavedDocument(key.removeprefix(keys.documents), expiry, value[VERSION_LENGTH:])
    for page in _pages(under(keys.histories), _HISTORIES_A_PAGE):
        replies = await hold.pipeline(_with_expiry(page, "LRANGE", 0, -1))
        for key, (records, expires) in zip(page, pairs(replies), strict=True):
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


def _with_expiry(keys: list[str], command: str, *arguments: int) -> list[Command]:
    commands: list[Command] = []
    for key in keys:
        commands += [(command, key, *arguments), ("PEXPIRETIME", key)]
    return commands


def _pages(keys: list[str], size: int) -> Iterator[list[str]]:
    return (keys[start : start + size] for start in range(0, len(keys), size))
