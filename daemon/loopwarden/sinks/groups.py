"""The consumer groups through which sinks read the notice and outcome streams.

Sinks with the same name and settings share a group, also across daemons, so each notice goes out once.
A sink whose settings change keeps its group, so correcting a wrong address delivers what was waiting.
"""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from hashlib import pbkdf2_hmac
from typing import Any
from uuid import uuid4

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from loopwarden.engine.consumers import acknowledge
from loopwarden.engine.documents import Collection, notice_in
from loopwarden.engine.runtime import Runtime
from loopwarden.model.notices import Notice
from loopwarden.model.outcomes import Outcome
from loopwarden.settings.sinks import SinkSection, passes_filters
from loopwarden.sinks import Message, Sink
from loopwarden.sinks.dead_letters import DeadLetter, store_dead_letters
from loopwarden.store.protocol import BEGINNING, NOTICES, OUTCOMES, Entry, Receipt, split_id

log = logging.getLogger(__name__)

_GROUP_PREFIX = "sink:"
_BATCH = 500
_ROSTER = "roster"
_TTL_SECONDS = 5 * 366 * 86400.0
_OUTCOME = msgspec.json.Decoder(Outcome)


class Subscription(Struct, kw_only=True):
    """One sink of one daemon, and the group that feeds it."""

    site: str
    sink: str
    fingerprint: str
    streams: list[str]
    expires: float
    group: str = ""
    kinds: tuple[str, ...] | None = None
    loops: tuple[str, ...] = ()
    """With ``kinds``, the filters of a sink that takes every owner's notices. Any other sink has no loops."""


class Roster(Struct):
    """The subscriptions of all daemons on the store."""

    subscriptions: list[Subscription] = field(default_factory=list, name="seats")

    def groups_of(self, site: str) -> dict[str, str]:
        return {each.sink: each.group for each in self.subscriptions if each.site == site}

    def uses(self, stream: str, group: str) -> bool:
        return any(each.group == group and stream in each.streams for each in self.subscriptions)

    def with_site(self, site: str, wanted: Sequence[Subscription], now: float) -> "Roster":
        """Replaces the site's subscriptions with ``wanted``, and gives a group to each that has none."""
        others = [each for each in self.subscriptions if each.site != site and each.expires > now]
        former = self.groups_of(site)
        own = [replace(each, group=each.group or _choose_group(each, others, former)) for each in wanted]
        return Roster([*others, *own])


def _choose_group(new: Subscription, others: Sequence[Subscription], former: Mapping[str, str]) -> str:
    for other in others:
        if (other.sink, other.fingerprint) == (new.sink, new.fingerprint):
            return other.group
    if (group := former.get(new.sink)) and all(other.group != group for other in others):
        return group
    return f"{_GROUP_PREFIX}{new.sink}:{uuid4().hex[:12]}"


async def fingerprint(sink: Sink[Any]) -> str:
    """A hash that is equal for sinks that send the same messages to the same destination."""
    settings: SinkSection = sink.settings
    values = settings.model_dump(mode="json", exclude_unset=True, exclude={"timeout", "retry_for"})
    for key in settings.secrets():
        if (secret := getattr(settings, key)) is not None:
            values[key] = secret.get_secret_value()
    place = [socket.gethostname(), os.getuid()] if settings.is_local else []
    # The hash is slow because it is stored, and the settings can hold a mail password.
    content = msgspec.json.encode([values, place], order="sorted")
    return await asyncio.to_thread(_slow_hash, content, sink.name)


@lru_cache(maxsize=256)
def _slow_hash(content: bytes, salt: str) -> str:
    return pbkdf2_hmac("sha256", content, salt.encode(), 50_000).hex()


async def has_shared_sink(runtime: Runtime, notice: Notice) -> bool:
    """True if a sink without `owners`, of any daemon on the store, takes this notice."""
    roster = await Collection(runtime.store, "sinks", Roster, _TTL_SECONDS).get(_ROSTER) or Roster()
    current = (each for each in roster.subscriptions if each.expires > time.time())
    return any(passes_filters(notice.kind, notice.loop, each.kinds, each.loops) for each in current)


class SinkGroups:
    """Gives this daemon's sinks their groups, and drops the groups that no sink uses any more."""

    def __init__(self, runtime: Runtime, sinks: Sequence[Sink[Any]]) -> None:
        self.of_sink: dict[str, str] = {}
        self._runtime = runtime
        self._sinks = sinks
        self._rosters = Collection(runtime.store, "sinks", Roster, _TTL_SECONDS)
        self._started = f"{int(time.time() * 1000) - 1}-999999"

    async def join(self) -> None:
        """A new sink gets what was published since the daemon started, and nothing older."""
        # Ids follow the store's clock. If that lags behind ours, the stream's end is the earlier id.
        runtime, streams = self._runtime, {stream for sink in self._sinks for stream in sink.streams}
        starts = {each: min(await runtime.reader.end(each), self._started, key=split_id) for each in streams}
        await self.renew()
        for sink in self._sinks:
            for stream in sink.streams:
                await GroupReader(runtime, stream, self.of_sink[sink.name]).join(starts[stream])

    async def renew(self) -> None:
        site, now = self._runtime.site, time.time()
        wanted = [
            Subscription(
                site=site,
                sink=sink.name,
                fingerprint=await fingerprint(sink),
                streams=sink.streams,
                expires=now + self._runtime.settings.notify.forget_after,
                group=self.of_sink.get(sink.name, ""),
                kinds=sink.settings.kinds,
                loops=() if sink.settings.owners or sink.settings.kind == "forge" else sink.settings.loops,
            )
            for sink in self._sinks
        ]

        def renewed(stored: Roster | None) -> Roster | None:
            roster = (stored or Roster()).with_site(site, wanted, now)
            return roster if roster.subscriptions else None

        self.of_sink = (await self._rosters.update(_ROSTER, renewed) or Roster()).groups_of(site)

    async def of_other_daemons(self) -> set[str]:
        """The groups of sinks that this daemon does not have."""
        return {each.group for each in (await self._roster()).subscriptions} - set(self.of_sink.values())

    async def drop_unused(self) -> None:
        for stream in (NOTICES, OUTCOMES):
            # A daemon enters the roster before it makes its group, so the groups must be read first.
            groups, roster = await self._runtime.store.groups(stream), await self._roster()
            for group in groups:
                if group.startswith(_GROUP_PREFIX) and not roster.uses(stream, group):
                    sink = group.split(":")[1]
                    if stream == NOTICES:
                        await self._set_aside_backlog(sink, group)
                    await GroupReader(self._runtime, stream, group).leave()
                    log.info("no longer holding %s for the former sink %s", stream, sink)

    async def _set_aside_backlog(self, sink: str, group: str) -> None:
        """Every waiting notice becomes a dead letter, since the sink's filters are gone with it."""
        cause = "the sink was removed, changed or forgotten before it took this"
        reader = GroupReader(self._runtime, NOTICES, group)
        await reader.join()
        while (entries := await reader.take(_BATCH, reclaim=True)) is not None:
            notices = ((entry, notice_in(entry)) for entry in entries)
            letters = [DeadLetter.of(sink, group, entry, each, cause, 0) for entry, each in notices if each]
            await store_dead_letters(self._runtime, letters)
            for entry in entries:
                reader.finish(entry)
            await reader.save()

    async def _roster(self) -> Roster:
        return await self._rosters.get(_ROSTER) or Roster()


class _GroupPosition(Struct):
    last: str = BEGINNING
    """The newest entry that the sink was given."""
    owed: set[str] = set()
    """The entries up to ``last`` that are neither delivered nor set aside."""


class GroupReader:
    """Reads one stream through one group, and stores its position in a document of its own.

    If someone deletes the group, it is made again at the beginning of the stream. The stored position
    then tells what the sink already has from what it is still owed.
    """

    def __init__(self, runtime: Runtime, stream: str, group: str) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._stream = stream
        self._group = group
        self._positions = Collection(runtime.store, f"sink-position:{group}", _GroupPosition, _TTL_SECONDS)
        self._position = _GroupPosition()
        self._finished: list[str] = []
        self._identity: str | None = None

    async def join(self, start: str | None = None) -> None:
        """Makes the group if it is missing. A new sink starts after ``start``, or at the stream's end."""
        before, self._identity = self._identity, await self._store.identity()
        if before not in (None, self._identity):
            start = BEGINNING  # The store was emptied, so all that it holds is new.
        if stored := await self._positions.get(self._stream):
            await self._store.join(self._stream, self._group, BEGINNING)
            self._position = stored
            return
        end = await self._runtime.reader.end(self._stream)
        is_new = self._group not in await self._store.groups(self._stream)
        await self._store.join(self._stream, self._group, start or end)
        if is_new:
            self._position = _GroupPosition(start or end)
        elif not await self._store.backlog(self._stream, self._group):
            self._position = _GroupPosition(end)
        # Another daemon that shares the sink may have stored a later position meanwhile.
        await self._positions.update(self._stream, lambda stored: stored or self._position)

    async def leave(self) -> None:
        await self._store.leave(self._stream, self._group)
        await self._positions.put(self._stream, None)

    async def take(self, count: int, *, reclaim: bool, block: float = 0) -> list[Entry] | None:
        """Entries that the sink is owed, or None if there are no more. Each must be passed to ``finish``."""
        source = (self._stream, self._group, self._runtime.site)
        entries = await self._store.reclaim(*source, 0, count) if reclaim else []
        if not entries:
            if not (entries := await self._store.take(*source, count, block=block)):
                if reclaim:
                    self._position.owed.clear()  # The entries that are still listed have left the stream.
                return None
            entries = await self._without_repeats(entries)
        ids = [entry.id for entry in entries]
        self._position.owed.update(ids)
        self._position.last = max([self._position.last, *ids], key=split_id)
        return entries

    def decode(self, entry: Entry) -> Message | None:
        """Returns None for an entry that was deleted, or that some other program wrote."""
        if self._stream == NOTICES:
            return notice_in(entry)
        try:
            return _OUTCOME.decode(entry.fields["outcome"])
        except (KeyError, ValueError, msgspec.MsgspecError):
            return None

    def finish(self, entry: Entry) -> None:
        self._finished.append(entry.id)

    async def save(self) -> None:
        """Acknowledges the finished entries, and stores the position in the same commit."""
        if not self._finished:
            return
        self._position.owed.difference_update(self._finished)
        receipts = [Receipt(self._stream, self._group, entry_id) for entry_id in self._finished]
        await acknowledge(self._store, receipts, self._positions.writes({self._stream: self._position}))
        self._finished = []

    async def _without_repeats(self, entries: Sequence[Entry]) -> list[Entry]:
        if split_id(entries[0].id) > split_id(self._position.last):
            return list(entries)
        # The whole store may have been rolled back, so the position in memory cannot be trusted.
        self._position = position = await self._positions.get(self._stream) or _GroupPosition()
        last = split_id(position.last)
        repeats = {each.id for each in entries if split_id(each.id) <= last} - position.owed
        self._finished += repeats
        return [entry for entry in entries if entry.id not in repeats]
