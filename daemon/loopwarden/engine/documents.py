"""Typed access to the store, which itself holds only bytes."""

import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Generic, TypeVar

import msgspec

from loopwarden.errors import BadInput
from loopwarden.model.arrivals import Record
from loopwarden.model.forge_state import NAMES_PREFIX, RepositoryAlias, RepositoryNames, alias_key
from loopwarden.model.loop import Loop
from loopwarden.model.names import SCHEDULE_PREFIX, run_named_in, short
from loopwarden.model.notices import NOTICE_PREFIX, Kind, Notice, NoticeRecord
from loopwarden.model.outcomes import Verdict
from loopwarden.model.spend import Spend
from loopwarden.model.upgrade import read_loop
from loopwarden.store.protocol import BEGINNING, NOTICES, Conflict, Entry, Store, Transaction, Write
from loopwarden.tracking.documents import LOOP_PREFIX

T = TypeVar("T", bound=msgspec.Struct)

_RECORD = msgspec.json.Decoder(Record)
_NOTICE = msgspec.json.Decoder(Notice)


class Collection(Generic[T]):
    """The documents of one type in which a feature keeps its own state. Daemons can share them safely."""

    def __init__(self, store: Store, prefix: str, kind: type[T], ttl: float | None) -> None:
        """Each document expires ``ttl`` seconds after its last change."""
        self._store = store
        self._prefix = f"{prefix}:"
        self._decode = msgspec.json.Decoder(kind).decode
        self._ttl = ttl

    async def get(self, name: str) -> T | None:
        key = self._prefix + name
        body = (await self._store.load([key])).body_of(key)
        return self._decode(body) if body else None

    async def all(self, within: str = "") -> dict[str, T]:
        """Returns every document whose name starts with ``within``."""
        return {
            key.removeprefix(self._prefix): self._decode(document.body)
            async for key, document in self._store.scan(self._prefix + within)
        }

    async def put(self, name: str, value: T | None) -> None:
        """A value of None deletes the document."""
        await self._store.commit(Transaction(writes=self.writes({name: value})))

    async def update(self, name: str, change: Callable[[T | None], T | None]) -> T | None:
        """Stores what ``change`` returns. If someone else wrote meanwhile, ``change`` is called again."""
        key = self._prefix + name
        while True:
            loaded = await self._store.load([key])
            old = loaded.body_of(key)
            value = change(self._decode(old) if old else None)
            with suppress(Conflict):
                if (writes := self.writes({name: value}))[key].body != old:
                    await self._store.commit(Transaction({key: loaded.version_of(key)}, writes))
                return value

    def writes(self, values: Mapping[str, T | None]) -> dict[str, Write]:
        """Returns the writes that store these values, for a commit that the caller makes."""
        return {
            self._prefix + name: Write(None if value is None else msgspec.json.encode(value), self._ttl)
            for name, value in values.items()
        }


class LoopReader:
    """Reads what the engine has stored: loops, histories, outcomes and notices."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def loop(self, name: str) -> Loop | None:
        return next(iter(await self.loops_named([name])), None)

    async def loops(self, within: str = "") -> AsyncIterator[Loop]:
        """Yields every loop whose name starts with ``within``."""
        async for _, document in self._store.scan(LOOP_PREFIX + within):
            yield read_loop(document.body)

    async def loops_named(self, names: Iterable[str]) -> list[Loop]:
        """Returns the loops that exist, with one call to the store."""
        found = await self._store.load([LOOP_PREFIX + name for name in names])
        return [read_loop(document.body) for document in found.documents.values()]

    async def holding(self, pattern: re.Pattern[bytes]) -> AsyncIterator[Loop]:
        """Yields the loops whose stored JSON holds the pattern. That is far cheaper than decoding each."""
        async for _, document in self._store.scan(LOOP_PREFIX):
            if pattern.search(document.body):
                yield read_loop(document.body)

    async def repository_names(self, home: str) -> list[str]:
        """Lists the names that the repository of these loops has had on its forge, the current one last."""
        body = (await self._store.load([NAMES_PREFIX + home])).body_of(NAMES_PREFIX + home)
        return msgspec.json.decode(body, type=RepositoryNames).names if body else [home]

    async def spend_by_owner(self) -> dict[str, Spend]:
        """Sums up all stored loops. Those with no owner come under the empty name."""
        totals: dict[str, Spend] = defaultdict(Spend)
        async for _, document in self._store.scan(LOOP_PREFIX):
            if b'"tokens"' in document.body or b'"cost"' in document.body:
                loop = read_loop(document.body)
                totals[loop.owner or ""] += loop.spending.total
        return {owner: spend for owner, spend in totals.items() if spend != Spend()}

    async def resolve(self, name: str) -> str:
        """Expands a short name to a loop's full name. A name that matches no loop is returned as it is."""
        if await self.loop(name):
            return name
        keys = [key async for key in self._store.keys(LOOP_PREFIX) if _is_short_for(name, key)]
        matches = sorted(key.removeprefix(LOOP_PREFIX) for key in (await self._store.load(keys)).documents)
        if len(matches) > 1:
            raise BadInput(f"{name!r} fits several loops; name one of: {', '.join(matches)}")
        return matches[0] if matches else await self._under_another_name(name) or name

    async def _under_another_name(self, name: str) -> str | None:
        """Finds a forge loop by its repository's new name, or in another letter case."""
        if not (match := re.fullmatch(r"([^#@]+/[^#@]+)([#@].+)", name)):
            return None
        async for key, document in self._store.scan(prefix := alias_key("")):
            repository = key.removeprefix(prefix)
            if match[1].lower() in (repository, repository.partition("/")[2]):
                found = msgspec.json.decode(document.body, type=RepositoryAlias).home + match[2]
                if await self.loop(found):
                    return found
        return None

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
        """Returns the id after which a reader gets only new entries."""
        latest = await self._store.latest(stream)
        return latest[0].id if latest else BEGINNING

    async def notices_after(self, after: str, follow: bool = False) -> AsyncIterator[tuple[str, Notice]]:
        """Yields each notice with the id of its entry."""
        async for entry in self.entries(NOTICES, after, follow):
            if notice := notice_in(entry):
                yield entry.id, notice

    async def untaken_notice(self, notice_id: str) -> Notice | None:
        """Returns a notice that waits or waited for an agent, without searching the stream."""
        key = NOTICE_PREFIX + notice_id
        body = (await self._store.load([key])).body_of(key)
        return msgspec.json.decode(body, type=NoticeRecord).notice if body else None

    async def notices(self, loop: str | None = None) -> list[Notice]:
        return [notice async for _, notice in self.notices_after(BEGINNING) if loop in (None, notice.loop)]


def notice_in(entry: Entry) -> Notice | None:
    """Returns None if another program wrote something else to the stream."""
    try:
        return _NOTICE.decode(entry.fields["notice"])
    except (KeyError, ValueError):
        return None


def _is_short_for(name: str, key: str) -> bool:
    full = key.removeprefix(LOOP_PREFIX)
    # The text after a short name's last @ is also in the full name. This rules out most keys cheaply.
    if name.rpartition("@")[2] not in full:
        return False
    return name in (short(full), full.removeprefix(SCHEDULE_PREFIX), run_named_in(full))


def standing_notice(loop: Loop) -> Notice:
    """Return the loop's current verdict as a notice, with the id of the notice that announced it."""
    standing = loop.standing
    return Notice(
        id=loop.notice or "",
        time=datetime.fromtimestamp(loop.since, UTC),
        loop=loop.name,
        kind=Kind.RESOLVED if standing.verdict is Verdict.OK else Kind(standing.verdict.value),
        rule=standing.rule,
        summary=standing.summary,
        evidence=list(standing.evidence),
        next=standing.next,
        report=loop.report,
        owner=loop.owner,
    )
