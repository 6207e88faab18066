"""Gives this daemon's sinks their consumer groups, and drops the groups that no sink has any more."""

import asyncio
import logging
import time
from collections.abc import Iterable

from loopwarden.engine.collection import Collection
from loopwarden.engine.runtime import Runtime
from loopwarden.sinks.handle import SinkHandle
from loopwarden.sinks.kept import keep, kept_writes, message_in
from loopwarden.sinks.progress import Progress
from loopwarden.sinks.roster import GROUP_PREFIX, Roster, Subscription, enrol, fingerprint, sink_of
from loopwarden.store.conventions import split_id
from loopwarden.store.protocol import NOTICES, OUTCOMES, Commit

log = logging.getLogger(__name__)

_BATCH = 500
_ROSTER = "roster"
_ROSTER_SECONDS = 5 * 366 * 86400.0


class Groups:
    def __init__(self, runtime: Runtime, outlets: Iterable[SinkHandle]) -> None:
        self.of_sink: dict[str, str] = {}
        self._runtime = runtime
        self._store = runtime.store
        self._outlets = list(outlets)
        self._shelf = Collection(runtime.store, "sinks", Roster, _ROSTER_SECONDS)
        self._made = f"{int(time.time() * 1000) - 1}-999999"

    async def join(self) -> None:
        """A new sink gets what was published since the daemon started, and nothing older."""
        # Ids follow the store's clock. Should that lag ours, the stream's end is the earlier of the two.
        streams = {stream for outlet in self._outlets for stream in outlet.streams}
        starts = {
            each: min(await self._runtime.archive.end(each), self._made, key=split_id) for each in streams
        }
        await self.renew()
        for outlet in self._outlets:
            for stream in outlet.streams:
                await Progress(self._runtime, stream, self.of_sink[outlet.name]).join(starts[stream])

    async def renew(self) -> None:
        site, now = self._runtime.site, time.time()
        seats = [
            Subscription(
                site=site,
                sink=outlet.name,
                fingerprint=await asyncio.to_thread(fingerprint, outlet.name, outlet.settings),
                streams=outlet.streams,
                expires=now + self._runtime.settings.notify.forget_after,
                group=self.of_sink.get(outlet.name, ""),
            )
            for outlet in self._outlets
        ]

        def seated(stored: Roster | None) -> Roster | None:
            roster = enrol(stored or Roster(), site, seats, now)
            return roster if roster.seats else None

        self.of_sink = (await self._shelf.update(_ROSTER, seated) or Roster()).groups_of(site)

    async def of_others(self) -> set[str]:
        """The groups that belong to sinks which this daemon does not have."""
        return {seat.group for seat in (await self._roster()).seats} - set(self.of_sink.values())

    async def drop_unused(self) -> None:
        for stream in (NOTICES, OUTCOMES):
            # In this order, since a daemon enrols before it joins.
            groups, roster = await self._store.groups(stream), await self._roster()
            for group in groups:
                if group.startswith(GROUP_PREFIX) and not roster.feeds(stream, group):
                    if stream == NOTICES:
                        await self._keep_waiting(group)
                    await Progress(self._runtime, stream, group).leave()
                    log.info("no longer holding %s for the former sink %s", stream, sink_of(group))

    async def _keep_waiting(self, group: str) -> None:
        """What the sink was trying, and all behind that. Its filters went with it, so none applies."""
        cause = "the sink was removed, changed or forgotten before it took this"
        progress = Progress(self._runtime, NOTICES, group)
        await progress.join()
        while (entries := await progress.take(self._runtime.site, _BATCH, reclaim=True)) is not None:
            messages = ((entry, message_in(NOTICES, entry)) for entry in entries)
            kept = [keep(sink_of(group), group, entry, each, cause, 0) for entry, each in messages if each]
            await self._store.commit(Commit(writes=kept_writes(self._runtime, kept)))
            for entry in entries:
                progress.finish(entry)
            await progress.save()

    async def _roster(self) -> Roster:
        return await self._shelf.get(_ROSTER) or Roster()
