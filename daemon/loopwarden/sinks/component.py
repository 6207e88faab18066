"""The part of the daemon that gets notices to the configured sinks."""

import asyncio
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from uuid import uuid4

from msgspec import Struct

from loopwarden.engine.commits import until_stored
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.model.notices import Kind, Notice
from loopwarden.sinks.groups import Groups
from loopwarden.sinks.handle import SinkHandle
from loopwarden.sinks.heartbeat import HEARTBEAT, beat
from loopwarden.sinks.kept import Kept, kept_shelf
from loopwarden.sinks.reminders import note_escalations, remind
from loopwarden.sinks.table import make_sink
from loopwarden.sinks.worker import SinkWorker
from loopwarden.store.conventions import split_id
from loopwarden.store.protocol import NewerFormat, StoreDown

_RENEW_SECONDS = 600.0


class SinkStatus(Struct, kw_only=True):
    name: str
    kind: str
    kinds: tuple[str, ...] | None
    loops: tuple[str, ...]
    error: str | None
    delivered: int
    failed_attempts: int
    waiting: int
    kept: int


class SendResult(Struct, kw_only=True):
    sink: str
    id: str
    delivered: bool
    error: str | None = None


async def subscribe(runtime: Runtime) -> None:
    """Give new sinks their place in the streams before any event is accepted, so that no crash loses it."""
    if runtime.settings.sinks:
        # Without the store no event is accepted either, and the running part subscribes once it is back.
        with suppress(StoreDown, NewerFormat):
            await Sinks(runtime).subscribe()


def start(runtime: Runtime) -> None:
    sinks = Sinks(runtime)
    runtime.provide(sinks)
    runtime.spawn("sinks", sinks.run, vital=False)
    runtime.spawn("escalations", partial(note_escalations, runtime), vital=False)
    if runtime.settings.notify.reminders:
        runtime.spawn("reminders", partial(remind, runtime), vital=False)
    if (url := runtime.settings.notify.heartbeat_url) is not None:
        runtime.spawn(HEARTBEAT, partial(beat, runtime, url), vital=False)


class Sinks:
    def __init__(self, runtime: Runtime) -> None:
        configured = runtime.settings.sinks.items()
        self.outlets = {name: SinkHandle(make_sink(name, settings, runtime)) for name, settings in configured}
        """By name; each has the counts ``delivered``, ``failed_attempts`` and ``kept``."""
        self._runtime = runtime
        self._groups = Groups(runtime, self.outlets.values())
        self._kept = kept_shelf(runtime)
        self._joined = asyncio.Event()
        self._retrying = asyncio.Lock()

    async def subscribe(self) -> None:
        await self._groups.join()

    async def run(self) -> None:
        await until_stored(self.subscribe)
        self._joined.set()
        couriers = {
            f"sink:{name}:{stream}": SinkWorker(self._runtime, outlet, stream, self._groups.of_sink[name])
            for name, outlet in self.outlets.items()
            for stream in outlet.streams
        }
        try:
            for name, courier in couriers.items():
                self._runtime.spawn(name, courier.run, vital=False)
            while True:
                await until_stored(self._groups.drop_unused)
                await asyncio.sleep(min(_RENEW_SECONDS, self._runtime.settings.notify.forget_after / 4))
                await until_stored(self._groups.renew)
        finally:
            await asyncio.gather(*map(self._runtime.cancel, couriers))
            await asyncio.gather(*(outlet.close() for outlet in self.outlets.values()))

    async def status(self) -> list[SinkStatus]:
        kept = Counter(each.sink for each in await self.failed())
        return [
            SinkStatus(
                name=name,
                kind=outlet.settings.kind,
                kinds=outlet.settings.kinds,
                loops=outlet.settings.loops,
                error=self._runtime.health[f"sink:{name}"].detail or outlet.error,
                delivered=outlet.delivered,
                failed_attempts=outlet.failed_attempts,
                waiting=await self._waiting(outlet),
                kept=kept[name],
            )
            for name, outlet in self.outlets.items()
        ]

    async def test(self, name: str | None = None) -> list[SendResult]:
        """Send a test notice, now and once, to that sink or to all."""
        if not self.outlets:
            raise BadInput("no sink is set up; add a [sinks.NAME] table to the settings")
        outlets = self.outlets.values() if name is None else [self._outlet(name)]
        return list(await asyncio.gather(*map(_test, outlets)))

    async def failed(self, name: str | None = None) -> list[Kept]:
        """What was set aside for this daemon's sinks, or for sinks that are gone; oldest first."""
        foreign = await self._foreign_groups()
        kept = [each for each in (await self._kept.all()).values() if each.group not in foreign]
        if name is not None and not (kept := [each for each in kept if each.sink == name]):
            self._outlet(name)
        return sorted(kept, key=lambda each: split_id(each.entry))

    async def retry(self, name: str | None = None, ids: Collection[str] = ()) -> list[SendResult]:
        """Send again what was set aside. What fails again stays."""
        async with self._retrying:
            down = {}
            attempts = []
            for kept in await self._chosen(name, ids):
                if kept.sink not in self.outlets:
                    down[kept.sink] = "no such sink is set up any more"
                error = down.get(kept.sink)
                if error is None and (failure := await self.outlets[kept.sink].attempt(kept.message)):
                    error, kept.cause, kept.attempts = str(failure), str(failure), kept.attempts + 1
                    await self._kept.put(kept.key, kept)
                    if failure.retry_after is not None:
                        down[kept.sink] = error
                if error is None:
                    await self._kept.put(kept.key, None)
                attempts.append(SendResult(sink=kept.sink, id=kept.id, delivered=error is None, error=error))
            return attempts

    async def discard(self, name: str | None = None, ids: Collection[str] = ()) -> int:
        chosen = await self._chosen(name, ids)
        for kept in chosen:
            await self._kept.put(kept.key, None)
        return len(chosen)

    async def _chosen(self, name: str | None, ids: Collection[str]) -> list[Kept]:
        kept = await self.failed(name)
        if unknown := set(ids) - {each.id for each in kept}:
            raise BadInput(
                f"nothing with the id {min(unknown)!r} is set aside; see `loopwarden sinks failed`"
            )
        return [each for each in kept if not ids or each.id in ids]

    async def _foreign_groups(self) -> set[str]:
        await self._runtime.store.identity()  # an outage is an error here, not a wait
        await self._joined.wait()
        return await self._groups.of_others()

    async def _waiting(self, outlet: SinkHandle) -> int:
        group = self._groups.of_sink[outlet.name]
        return sum([await self._runtime.store.backlog(stream, group) for stream in outlet.streams])

    def _outlet(self, name: str) -> SinkHandle:
        if name not in self.outlets:
            raise BadInput(
                f"no sink is named {name!r}; the settings have: {', '.join(self.outlets) or 'none'}"
            )
        return self.outlets[name]


async def _test(outlet: SinkHandle) -> SendResult:
    notice = Notice(
        id=uuid4().hex[:16],
        time=datetime.now(UTC),
        loop="loopwarden",
        kind=Kind.TEST,
        summary=f"This is a test of the sink {outlet.name}. There is nothing to do.",
        sink=outlet.name,
    )
    failure = await outlet.attempt(notice)
    error = None if failure is None else str(failure)
    return SendResult(sink=outlet.name, id=notice.id, delivered=failure is None, error=error)
