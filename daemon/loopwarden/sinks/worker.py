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
from loopwarden.engine.runtime import Runtime
from loopwarden.model.notices import Kind, Notice
from loopwarden.settings.notify import NotifySettings
from loopwarden.sinks.handle import SinkHandle
from loopwarden.sinks.kept import keep, kept_writes, message_in
from loopwarden.sinks.progress import Progress
from loopwarden.sinks.protocol import Message
from loopwarden.store.protocol import NOTICES, Commit, Entry, StoreDown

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
    partial: bool = False
    """Some of the sink's recipients have it."""


def backoff(attempts: int, settings: NotifySettings, chance: float) -> float:
    pause = min(settings.first_retry * 2.0 ** min(attempts - 1, 40), settings.longest_retry)
    return pause * (1 - chance / 4)


class SinkWorker:
    def __init__(self, runtime: Runtime, outlet: SinkHandle, stream: str, group: str) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._outlet = outlet
        self._stream = stream
        self._group = group
        self._window: dict[str, _Parcel] = {}
        self._progress = Progress(runtime, stream, group)
        self._retry_at = 0.0
        self._partial_retry_at = 0.0
        self._blocked = False
        """Whether a new message has to wait for the next retry."""
        self._behind_since = math.inf

    async def run(self) -> None:
        """Runs for ever. One daemon at a time serves a group, which keeps the order."""
        while True:
            await alone(self._store, f"{self._group}:{self._stream}", self._runtime.site, self._serve)
            if self._stream == NOTICES:
                self._outlet.stand_by()
            await asyncio.sleep(RENEW_SECONDS)

    async def _serve(self) -> None:
        await self._progress.join()
        self._window.clear()
        self._blocked, self._behind_since = False, math.inf
        try:
            while True:
                await self._progress.save()
                await self._gather()
                await self._set_aside(self._overdue())
                if self._window and self._pause() <= 0:
                    await self._round()
        finally:
            with suppress(StoreDown, TimeoutError):
                async with asyncio.timeout(1):
                    await self._progress.save()

    def _pause(self) -> float:
        """Seconds until the next round."""
        times = [self._partial_retry_at] if self._waiting(partial=True) else []
        if whole := self._waiting(partial=False):
            untried = not self._blocked and any(not parcel.attempts for parcel in whole)
            times.append(0 if untried else self._retry_at)
        return max(min(times), self._outlet.quiet_until) - time.monotonic()

    def _waiting(self, *, partial: bool) -> list[_Parcel]:
        return [parcel for parcel in self._window.values() if parcel.partial is partial]

    async def _gather(self) -> None:
        wait = max(0, min(self._pause(), _WAIT_SECONDS)) if self._window else _WAIT_SECONDS
        if (room := WINDOW - len(self._window)) <= 0:
            await asyncio.sleep(wait)
            return
        taken = await self._progress.take(self._runtime.site, room, reclaim=not self._window, block=wait)
        entries = taken or []
        if not self._window and len(entries) < room:
            self._behind_since = math.inf
        self._behind_since = min(self._behind_since, time.monotonic())
        for entry in entries:
            if (message := message_in(self._stream, entry)) is None:
                log.warning(
                    "entry %s of the %s stream cannot be read, and is skipped", entry.id, self._stream
                )
            if message is not None and self._outlet.wants(message):
                self._window.setdefault(entry.id, _Parcel(entry, message))
            else:
                self._progress.finish(entry)

    async def _round(self) -> None:
        """Try the waiting messages, oldest first: those that nobody has, then those that only some have."""
        whole = self._waiting(partial=False)
        if time.monotonic() >= self._retry_at or not (self._blocked or all(each.attempts for each in whole)):
            self._blocked = False
            for parcel in whole:
                if not await self._try(parcel):
                    break
        if time.monotonic() >= self._partial_retry_at:
            for parcel in self._waiting(partial=True):
                # While a recipient is still gone, one attempt is enough to find that out.
                if not await self._try(parcel) or parcel.entry.id in self._window:
                    break
        # What waits for a dead recipient must leave room for what the others are owed.
        await self._set_aside(self._waiting(partial=True)[: -(WINDOW // 2)])

    async def _try(self, parcel: _Parcel) -> bool:
        """Returns whether the next message may be tried too."""
        if self._outlet.quiet_until > time.monotonic():
            return False
        await self._await_report(parcel)
        sent = await self._was_sent_without_the_store(parcel.message)
        failure = None if sent else await self._outlet.attempt(parcel.message, will_retry=True)
        if failure is None:
            self._finish(parcel)
            # Outcomes come by the thousand, so a round's share one commit.
            if self._stream == NOTICES:
                await self._progress.save()
            return True
        parcel.attempts, parcel.cause = parcel.attempts + 1, str(failure)
        if failure.final:
            await self._set_aside([parcel])
            return True
        pause = backoff(parcel.attempts, self._runtime.settings.notify, random.random())
        if failure.partial or parcel.partial:
            if parcel.partial or not self._waiting(partial=True):
                self._partial_retry_at = time.monotonic() + pause
            parcel.partial = True
            return True
        self._retry_at = time.monotonic() + pause
        self._blocked = failure.retry_after is not None or parcel.attempts < ATTEMPTS_IN_ORDER
        return not self._blocked

    async def _was_sent_without_the_store(self, message: Message) -> bool:
        if not (isinstance(message, Notice) and message.kind is Kind.HEALTH):
            return False
        return bool((await self._store.load(marks=[await self._outlet.sent_mark(message)])).marks)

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
            self._finish(parcel)

    def _finish(self, parcel: _Parcel) -> None:
        del self._window[parcel.entry.id]
        self._progress.finish(parcel.entry)
        self._outlet.give_up(parcel.message)
