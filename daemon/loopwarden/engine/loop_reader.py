"""Reads what the engine has stored: loops, their histories, outcomes and notices."""

from collections.abc import AsyncIterator, Iterable

import msgspec

from loopwarden.errors import BadInput
from loopwarden.model.arrivals import Record
from loopwarden.model.loop import Loop
from loopwarden.model.names import SCHEDULE_PREFIX, run_named_in, short
from loopwarden.model.notices import Notice
from loopwarden.model.outcomes import Verdict
from loopwarden.model.upgrade import read_loop
from loopwarden.store.protocol import BEGINNING, NOTICES, Entry, Store
from loopwarden.tracking.documents import LOOP_PREFIX

_RECORD = msgspec.json.Decoder(Record)
_NOTICE = msgspec.json.Decoder(Notice)
_ESCALATE = msgspec.json.encode(Verdict.ESCALATE)


def notice_in(entry: Entry) -> Notice | None:
    """None for what some other program wrote to the stream."""
    try:
        return _NOTICE.decode(entry.fields["notice"])
    except (KeyError, ValueError):
        return None


def _fits(name: str, key: str) -> bool:
    """What follows a short name's last @ is in the full name too, which rules out most keys cheaply."""
    full = key.removeprefix(LOOP_PREFIX)
    if name.rpartition("@")[2] not in full:
        return False
    return name in (short(full), full.removeprefix(SCHEDULE_PREFIX), run_named_in(full))


class LoopReader:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def loop(self, name: str) -> Loop | None:
        return next(iter(await self.loops_named([name])), None)

    async def loops(self, within: str = "") -> AsyncIterator[Loop]:
        """Every loop whose name starts with ``within``."""
        async for _, document in self._store.scan(LOOP_PREFIX + within):
            yield read_loop(document.body)

    async def loops_named(self, names: Iterable[str]) -> list[Loop]:
        """Those that exist, in one call to the store."""
        found = await self._store.load([LOOP_PREFIX + name for name in names])
        return [read_loop(document.body) for document in found.documents.values()]

    async def escalated(self) -> AsyncIterator[Loop]:
        """Few are, and a search for the word is far cheaper than decoding a loop."""
        async for _, document in self._store.scan(LOOP_PREFIX):
            if _ESCALATE in document.body:
                loop = read_loop(document.body)
                if loop.standing.verdict is Verdict.ESCALATE:
                    yield loop

    async def resolve(self, name: str) -> str:
        """The full name of the loop that a person means. A name that fits none stands for a new loop."""
        if await self.loop(name):
            return name
        keys = [key async for key in self._store.keys(LOOP_PREFIX) if _fits(name, key)]
        fitting = sorted(key.removeprefix(LOOP_PREFIX) for key in (await self._store.load(keys)).documents)
        if len(fitting) > 1:
            raise BadInput(f"{name!r} fits several loops; name one of: {', '.join(fitting)}")
        return fitting[0] if fitting else name

    async def history(self, name: str) -> list[Record]:
        return [_RECORD.decode(line) for line in await self._store.history(name)]

    async def entries(
        self, stream: str, after: str = BEGINNING, follow: bool = False
    ) -> AsyncIterator[Entry]:
        while (entries := await self._store.read(stream, after, block=5 if follow else 0)) or follow:
            for entry in entries:
                after = entry.id
                yield entry

    async def end(self, stream: str) -> str:
        """The id after which a reader gets only what is new."""
        latest = await self._store.latest(stream)
        return latest[0].id if latest else BEGINNING

    async def notices_after(self, after: str, follow: bool = False) -> AsyncIterator[tuple[str, Notice]]:
        """Each with its entry's id."""
        async for entry in self.entries(NOTICES, after, follow):
            if notice := notice_in(entry):
                yield entry.id, notice

    async def notices(self, loop: str | None = None) -> list[Notice]:
        return [notice async for _, notice in self.notices_after(BEGINNING) if loop in (None, notice.loop)]
