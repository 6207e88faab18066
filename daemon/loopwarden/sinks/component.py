"""The component of the daemon that runs the configured sinks, the reminders and the heartbeat."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from uuid import uuid4

from msgspec import Struct
from pydantic import SecretStr

from loopwarden.engine.publish import retry_while_down
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.model.notices import Kind, Notice
from loopwarden.reports.deliveries import record_deliveries
from loopwarden.sinks import NotDelivered, Sink, make_sink
from loopwarden.sinks.dead_letters import DeadLetter, dead_letters
from loopwarden.sinks.delivery import SinkHandle, SinkWorker
from loopwarden.sinks.groups import SinkGroups
from loopwarden.sinks.reminders import schedule_reminders, send_reminders
from loopwarden.sinks.webhook import HttpEndpoint
from loopwarden.store.protocol import NewerFormat, StoreDown, split_id

HEARTBEAT = "heartbeat"
_HEARTBEAT_TIMEOUT = 15.0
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
    """The number of dead letters."""
    owners: tuple[str, ...] = ()


class SendResult(Struct):
    sink: str
    id: str
    delivered: bool
    error: str | None = None


async def subscribe(runtime: Runtime) -> None:
    """Makes the groups of new sinks before any event is accepted, so that a crash loses them no notice."""
    if runtime.settings.sinks:
        # While the store is down no event is accepted either, and the component subscribes later.
        with suppress(StoreDown, NewerFormat):
            await Sinks(runtime).groups.join()


def start(runtime: Runtime) -> None:
    sinks = Sinks(runtime)
    runtime.provide(sinks)
    runtime.spawn("sinks", sinks.run, vital=False)
    runtime.spawn("escalations", partial(schedule_reminders, runtime), vital=False)
    if runtime.settings.notify.reminders:
        runtime.spawn("reminders", partial(send_reminders, runtime), vital=False)
    if (url := runtime.settings.notify.heartbeat_url) is not None:
        runtime.spawn(HEARTBEAT, partial(_send_heartbeats, runtime, url), vital=False)


class Sinks:
    def __init__(self, runtime: Runtime) -> None:
        sinks = [make_sink(name, settings, runtime) for name, settings in runtime.settings.sinks.items()]
        self.handles = {sink.name: SinkHandle(sink) for sink in sinks}
        self.groups = SinkGroups(runtime, sinks)
        self._runtime = runtime
        self._dead_letters = dead_letters(runtime)
        self._joined = asyncio.Event()
        self._retrying = asyncio.Lock()

    async def run(self) -> None:
        await retry_while_down(self.groups.join)
        self._joined.set()
        workers = {
            f"{handle.part}:{stream}": SinkWorker(
                self._runtime, handle, stream, self.groups.of_sink[name]
            ).run
            for name, handle in self.handles.items()
            for stream in handle.sink.streams
        }
        busy = (each for each in self.handles.values() if type(each.sink).run is not Sink.run)
        workers |= {f"{handle.part}:upkeep": handle.sink.run for handle in busy}
        try:
            for name, worker in workers.items():
                self._runtime.spawn(name, worker, vital=False)
            while True:
                await retry_while_down(self.groups.drop_unused)
                await asyncio.sleep(min(_RENEW_SECONDS, self._runtime.settings.notify.forget_after / 4))
                await retry_while_down(self.groups.renew)
        finally:
            await asyncio.gather(*map(self._runtime.cancel, workers))
            await asyncio.gather(*(handle.sink.close() for handle in self.handles.values()))

    async def status(self) -> list[SinkStatus]:
        failed = Counter(each.sink for each in await self.failed())
        return [
            SinkStatus(
                name=name,
                kind=handle.settings.kind,
                kinds=handle.settings.kinds,
                loops=handle.settings.loops,
                owners=handle.settings.owners,
                error=self._runtime.health[handle.part].detail or handle.error,
                delivered=handle.delivered,
                failed_attempts=handle.failed_attempts,
                waiting=await self._backlog(handle),
                kept=failed[name],
            )
            for name, handle in self.handles.items()
        ]

    async def test(self, name: str | None = None) -> list[SendResult]:
        """Sends a test notice, with no retry, to the named sink or to all."""
        if not self.handles:
            raise BadInput("no sink is set up; add a [sinks.NAME] table to the settings")
        handles = self.handles.values() if name is None else [self._require_sink(name)]
        return list(await asyncio.gather(*map(_send_test_notice, handles)))

    async def failed(self, name: str | None = None, ids: Sequence[str] = ()) -> list[DeadLetter]:
        """The dead letters of this daemon's sinks and of sinks that are gone, oldest first."""
        await self._runtime.store.identity()  # This raises if the store is down; the next line would hang.
        await self._joined.wait()
        foreign = await self.groups.of_other_daemons()
        stored = (await self._dead_letters.all()).values()
        letters = [each for each in stored if each.group not in foreign and name in (None, each.sink)]
        if name is not None and not letters:
            self._require_sink(name)
        if unknown := set(ids) - {each.id for each in letters}:
            first = min(unknown)
            raise BadInput(f"nothing with the id {first!r} is set aside; see `loopwarden sinks failed`")
        chosen = (each for each in letters if not ids or each.id in ids)
        return sorted(chosen, key=lambda each: split_id(each.entry))

    async def retry(self, name: str | None = None, ids: Sequence[str] = ()) -> list[SendResult]:
        """Sends dead letters again. One that fails again stays."""
        async with self._retrying:
            unavailable, results = {}, []
            for letter in await self.failed(name, ids):
                if letter.sink not in self.handles:
                    unavailable[letter.sink] = "no such sink is set up any more"
                error = unavailable.get(letter.sink)
                if error is None and (failure := await self.handles[letter.sink].attempt(letter.message)):
                    error = letter.cause = str(failure)
                    letter.attempts += 1
                    await self._dead_letters.put(letter.key, letter)
                    if failure.retry_after is not None:
                        unavailable[letter.sink] = error
                if error is None:
                    await self._dead_letters.put(letter.key, None)
                    await record_deliveries(self._runtime, letter.sink, "delivered", [(letter.message, None)])
                results.append(SendResult(letter.sink, letter.id, error is None, error))
            return results

    async def discard(self, name: str | None = None, ids: Sequence[str] = ()) -> int:
        letters = await self.failed(name, ids)
        for letter in letters:
            await self._dead_letters.put(letter.key, None)
        return len(letters)

    async def _backlog(self, handle: SinkHandle) -> int:
        group = self.groups.of_sink[handle.name]
        return sum([await self._runtime.store.backlog(stream, group) for stream in handle.sink.streams])

    def _require_sink(self, name: str) -> SinkHandle:
        if name not in self.handles:
            known = ", ".join(self.handles) or "none"
            raise BadInput(f"no sink is named {name!r}; the settings have: {known}")
        return self.handles[name]


async def _send_test_notice(handle: SinkHandle) -> SendResult:
    notice = Notice(
        id=uuid4().hex[:16],
        time=datetime.now(UTC),
        loop="loopwarden",
        kind=Kind.TEST,
        summary=f"This is a test of the sink {handle.name}. There is nothing to do.",
        sink=handle.name,
    )
    failure = await handle.attempt(notice)
    return SendResult(handle.name, notice.id, failure is None, str(failure) if failure else None)


async def _send_heartbeats(runtime: Runtime, url: SecretStr) -> None:
    """Calls the URL for ever. The calls stop while the engine is stuck or the store is down."""
    endpoint = HttpEndpoint(url)
    try:
        while True:
            await runtime.engine.drain()
            await runtime.store.identity()
            error = ""
            try:
                async with asyncio.timeout(_HEARTBEAT_TIMEOUT):
                    await endpoint.call("GET")
            except NotDelivered as failure:
                error = str(failure)
            except TimeoutError:
                error = f"no answer in {_HEARTBEAT_TIMEOUT:g} s"
            runtime.report(HEARTBEAT, not error, error, vital=False)
            await asyncio.sleep(runtime.settings.notify.heartbeat_every)
    finally:
        await endpoint.close()
