"""Filling an empty Redis store. Records are staged under another prefix, then moved in by one script."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from loopwarden.store.conventions import new_version
from loopwarden.store.protocol import BEGINNING, FORMAT, StoreDown
from loopwarden.store.records import (
    NotEmpty,
    Record,
    SavedDocument,
    SavedEntry,
    SavedHistory,
    SavedMark,
    SavedStream,
    SavedTimer,
)
from loopwarden.store.redis.commit import flatten, milliseconds
from loopwarden.store.redis.hold import Hold, holding, key_pages
from loopwarden.store.redis.keys import PUBLIC_STREAMS, Keys, starting_with
from loopwarden.store.redis.link import Command, RedisConnection

_COMMANDS_A_PAGE = 500
_PUBLISH_SECONDS = 600


async def restore(link: RedisConnection, keys: Keys, records: Iterable[Record], where: str) -> None:
    async with holding(link, keys) as hold:
        streams = await _empty_streams(hold, keys, where)
        await _discard(hold, keys.imports)  # What an import that was killed left behind.
        staged = Keys(keys.imports + hold.holder)
        version = new_version().encode()
        commands = chain.from_iterable(_commands(record, staged, version) for record in records)
        try:
            while page := list(islice(commands, _COMMANDS_A_PAGE)):
                await hold.pipeline(page)
            arguments = (hold.holder, FORMAT, keys.root, staged.root, starting_with(staged.root))
            result = await link.script(
                "publish", [keys.hold, keys.store, *streams], arguments, _PUBLISH_SECONDS
            )
            if result != b"ok":
                raise NotEmpty(where) if result == b"occupied" else hold.lost()
        except BaseException:
            with suppress(StoreDown):
                await _discard(link, staged.root)
            raise


async def _empty_streams(hold: Hold, keys: Keys, where: str) -> list[str]:
    """The keys of the streams, if the store holds nothing else and they hold nothing."""
    streams = [keys.stream(name) for name in PUBLIC_STREAMS]
    async for page in key_pages(hold, keys.root):
        if any(key.startswith((keys.documents, keys.marks, keys.histories, keys.timers)) for key in page):
            raise NotEmpty(where)
        streams += [key for key in page if key.startswith(keys.private_streams)]
    if any(await hold.pipeline([("XLEN", key) for key in streams])):
        raise NotEmpty(where)
    return streams


async def _discard(via: RedisConnection | Hold, start: str) -> None:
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
            # As if taken long ago, so that the first daemon to look reclaims them.
            yield ("XCLAIM", key, group.name, "import", 0, *group.pending, "TIME", 1, "FORCE", "JUSTID")
