"""Carries one stream's messages to one sink, at least once.

An entry stays pending in the sink's group until it is delivered or set aside, so a restart loses none.
"""

import asyncio
import logging
import math
import random
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loopwarden.engine.leases import RENEW_SECONDS, alone
from loopwarden.engine.queues import acknowledge
from loopwarden.engine.runtime import Runtime
from loopwarden.model.notices import Notice
from loopwarden.settings.notify import NotifySettings
from loopwarden.sinks.kept import keep, kept_writes, message_in
from loopwarden.sinks.outlet import Outlet
from loopwarden.sinks.protocol import Message
from loopwarden.store.protocol import NOTICES, Commit, Entry, Receipt, StoreDown

log = logging.getLogger(__name__)

WINDOW = 200
ATTEMPTS_IN_ORDER = 4
"""After so many refusals of one message, those behind it are tried too: the fault may be its own."""
REPORT_SECONDS = 5.0
_WAIT_SECONDS = 5.0
# What grew old while the daemon was down still gets this long.
_FAIR_CHANCE_SECONDS = 600.0


@dataclass
class _Parcel:
    entry: Entry
    message: Message
    attempts: int = 0
    cause: str | None = None


def backoff(attempts: int, settings: NotifySettings, chance: float) -> float:
    pause = min(settings.first_retry * 2.0 ** min(attempts - 1, 40), settings.longest_retry)
    return pause * (1 - chance / 4)


class Courier:
    def __init__(self, runtime: Runtime, outlet: Outlet, stream: str, group: str) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._outlet = outlet
        self._stream = stream
        self._group = group
        self._window: dict[str, _Parcel] = {}
        self._done: list[Receipt] = []
        self._retry_at = 0.0
        self._blocked = False
        """Whether a new message has to wait for the next retry."""
        self._behind_since = math.inf

    async def run(self) -> None:
        """Runs for ever. One daemon at a time serves a group, which keeps the order."""
        while True:
            await alone(self._store, f"{self._group}:{self._stream}", self._runtime.site, self._serve)
            await asyncio.sleep(RENEW_SECONDS)

    async def _serve(self) -> None:
        # If the group was dropped during a long absence, taking from it would start at the beginning.
        await self._store.join(self._stream, self._group, await self._runtime.archive.end(self._stream))
        self._window.clear()
        self._blocked, self._behind_since = False, math.inf
        try:
            while True:
                await self._acknowledge()
                await self._gather()
                await self._set_aside(self._overdue())
                if self._window and self._pause() <= 0:
                    await self._round()
        finally:
            with suppress(StoreDown, TimeoutError):
                async with asyncio.timeout(1):
                    await self._acknowledge()

    def _pause(self) -> float:
        """Seconds until the next round."""
        untried = not self._blocked and any(not parcel.attempts for parcel in self._window.values())
        return max(0 if untried else self._retry_at, self._outlet.quiet_until) - time.monotonic()

    async def _gather(self) -> None:
        source = (self._stream, self._group, self._runtime.site)
        wait = max(0, min(self._pause(), _WAIT_SECONDS)) if self._window else _WAIT_SECONDS
        if (room := WINDOW - len(self._window)) <= 0:
            await asyncio.sleep(wait)
            return
        entries = [] if self._window else await self._store.reclaim(*source, 0, room)
        entries = entries or await self._store.take(*source, room, block=wait)
        if not self._window and len(entries) < room:
            self._behind_since = math.inf
        self._behind_since = min(self._behind_since, time.monotonic())
        for entry in entries:
            if (message := message_in(self._stream, entry)) is None:
                log.warning(
                    "entry %s of the %s stream cannot be read, and is skipped", entry.id, self._stream
                )
            if message is not None and self._outlet.wants(message):
                self._window[entry.id] = _Parcel(entry, message)
            else:
                self._done.append(self._receipt(entry))

    async def _round(self) -> None:
        """Try the waiting messages, oldest first."""
        self._blocked = False
        for parcel in list(self._window.values()):
            if self._outlet.quiet_until > time.monotonic():
                return
            await self._await_report(parcel)
            failure = await self._outlet.attempt(parcel.message)
            if failure is None:
                await self._delivered(parcel)
                continue
            parcel.attempts, parcel.cause = parcel.attempts + 1, str(failure)
            if failure.final:
                await self._set_aside([parcel])
                continue
            pause = backoff(parcel.attempts, self._runtime.settings.notify, random.random())
            self._retry_at = time.monotonic() + pause
            if failure.retry_after is not None or parcel.attempts < ATTEMPTS_IN_ORDER:
                self._blocked = True
                return

    async def _delivered(self, parcel: _Parcel) -> None:
        del self._window[parcel.entry.id]
        self._done.append(self._receipt(parcel.entry))
        # Outcomes come by the thousand, so a round's share one commit.
        if self._stream == NOTICES:
            await self._acknowledge()

    async def _await_report(self, parcel: _Parcel) -> None:
        """The report is written just after its notice is published."""
        if parcel.attempts or not (isinstance(parcel.message, Notice) and parcel.message.report):
            return
        report = Path(parcel.message.report)
        if report.parent == self._runtime.settings.reports_dir:
            deadline = min(parcel.entry.arrived, time.time()) + REPORT_SECONDS
            while time.time() < deadline and not report.exists():
                await asyncio.sleep(0.05)

    def _overdue(self) -> list[_Parcel]:
        """A dead or slow sink must not hold the stream for ever."""
        limit = self._outlet.settings.retry_for
        if time.monotonic() - self._behind_since < min(limit, _FAIR_CHANCE_SECONDS):
            return []
        return [parcel for parcel in self._window.values() if time.time() - parcel.entry.arrived > limit]

    async def _set_aside(self, parcels: list[_Parcel]) -> None:
        outlet = self._outlet
        # Outcomes that the sink alone asked for are hints, of no use later.
        if parcels and (self._stream == NOTICES or outlet.asked_for_outcomes):
            untried = outlet.error or "the sink is too slow to keep up"
            kept = [
                keep(outlet.name, self._group, each.entry, each.message, each.cause or untried, each.attempts)
                for each in parcels
            ]
            await self._store.commit(Commit(writes=kept_writes(self._runtime, kept)))
            outlet.kept += len(kept)
            log.warning(
                "sink %s: %d set aside (%s); see `loopwarden sinks failed`",
                outlet.name,
                len(kept),
                kept[0].cause,
            )
        for parcel in parcels:
            del self._window[parcel.entry.id]
            self._done.append(self._receipt(parcel.entry))

    async def _acknowledge(self) -> None:
        await acknowledge(self._store, self._done)
        self._done = []

    def _receipt(self, entry: Entry) -> Receipt:
        return Receipt(self._stream, self._group, entry.id)
