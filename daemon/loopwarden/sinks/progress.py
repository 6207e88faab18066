"""How far a sink has come in a stream, kept apart from its consumer group.

A group that someone deletes is made again at the beginning of the stream. This record then tells what the
sink already has from what it is still owed.
"""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from loopwarden.engine.runtime import Runtime
from loopwarden.store.conventions import split_id
from loopwarden.store.protocol import ABSENT, BEGINNING, Commit, Conflict, Entry, Receipt, Write

_KEPT_SECONDS = 5 * 366 * 86400.0


class _Position(Struct):
    last: str = BEGINNING
    """The newest entry that the sink was given."""
    owed: set[str] = set()
    """The entries up to there that are neither delivered nor set aside."""


class Progress:
    def __init__(self, runtime: Runtime, stream: str, group: str) -> None:
        self._store = runtime.store
        self._archive = runtime.archive
        self._stream = stream
        self._group = group
        self._key = f"sink-position:{group}:{stream}"
        self._position = _Position()
        self._done: list[str] = []
        self._identity: str | None = None

    async def join(self, start: str | None = None) -> None:
        """Make the group if it is missing. A sink with no record starts after ``start``, or at the end."""
        before, self._identity = self._identity, await self._store.identity()
        if before not in (None, self._identity):
            start = BEGINNING  # The store was emptied, so all that it holds is new.
        if stored := await self._load():
            await self._store.join(self._stream, self._group, BEGINNING)
            self._position = stored
            return
        end = await self._archive.end(self._stream)
        is_new = self._group not in await self._store.groups(self._stream)
        await self._store.join(self._stream, self._group, start or end)
        if is_new:
            self._position = _Position(start or end)
        elif not await self._store.backlog(self._stream, self._group):
            self._position = _Position(end)
        # Another daemon that shares the sink may have got further meanwhile.
        with suppress(Conflict):
            await self._store.commit(Commit(versions={self._key: ABSENT}, writes=self._writes()))

    async def leave(self) -> None:
        await self._store.leave(self._stream, self._group)
        await self._store.commit(Commit(writes={self._key: Write(None)}))

    async def take(self, consumer: str, count: int, *, reclaim: bool, block: float = 0) -> list[Entry] | None:
        """Entries that the sink is owed; None once there are no more. Each must be passed to ``finish``."""
        source = (self._stream, self._group, consumer)
        entries = await self._store.reclaim(*source, 0, count) if reclaim else []
        if not entries:
            if not (entries := await self._store.take(*source, count, block=block)):
                if reclaim:
                    self._position.owed.clear()  # What is still listed has left the stream.
                return None
            entries = await self._without_repeats(entries)
        ids = [entry.id for entry in entries]
        self._position.owed.update(ids)
        self._position.last = max([self._position.last, *ids], key=split_id)
        return entries

    def finish(self, entry: Entry) -> None:
        self._done.append(entry.id)

    async def save(self) -> None:
        """Acknowledge what is finished, and store the position in the same commit."""
        if not self._done:
            return
        self._position.owed.difference_update(self._done)
        receipts = [Receipt(self._stream, self._group, entry_id) for entry_id in self._done]
        while True:
            try:
                await self._store.commit(Commit(writes=self._writes(), receipts=receipts))
            except Conflict as conflict:
                receipts = [receipt for receipt in receipts if receipt not in conflict.acknowledged]
            else:
                self._done = []
                return

    async def _without_repeats(self, entries: Sequence[Entry]) -> list[Entry]:
        if split_id(entries[0].id) > split_id(self._position.last):
            return list(entries)
        # The store may have gone back in time as a whole, so only its own record can be trusted.
        self._position = position = await self._load() or _Position()
        last = split_id(position.last)
        repeats = {each.id for each in entries if split_id(each.id) <= last} - position.owed
        self._done += repeats
        return [entry for entry in entries if entry.id not in repeats]

    async def _load(self) -> _Position | None:
        document = (await self._store.load([self._key])).documents.get(self._key)
        return msgspec.json.decode(document.body, type=_Position) if document else None

    def _writes(self) -> dict[str, Write]:
        return {self._key: Write(msgspec.json.encode(self._position), _KEPT_SECONDS)}
