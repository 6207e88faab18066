"""Runs a routine once for each due time, across restarts and daemons, and never twice at a time.

A run is stored as started before it starts, so a restart never repeats it. The next holder of the lease
finds it unfinished and reports that it was cut short.

Due times follow the store's clock, so daemons whose own clocks differ still agree on them.
"""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Protocol

from msgspec import Struct

from loopwarden.engine.consumers import RENEW_SECONDS, run_with_lease
from loopwarden.engine.documents import Collection
from loopwarden.engine.publish import retry_while_down
from loopwarden.engine.runtime import Runtime
from loopwarden.settings.schedules import Timetable, latest_due

CUT_SHORT = "cancelled"
_REMEMBERED_SECONDS = 5 * 366 * 86400.0
_REMEMBERED_TIMETABLES = 8
# The record is also checked this often: timers stop while a machine sleeps, and an obstacle can go away.
_CHECK_SECONDS = 20.0
_SHUTDOWN_SECONDS = 2.0
_LATE_ALARM_SECONDS = 1.0
_SMALL_STEP_SECONDS = 60.0
_MEND = "Mend that, or correct its settings. One run then makes up for those that were missed."


class Routine(Protocol):
    def obstacle(self) -> str | None:
        """Says why this daemon cannot run it now. The run stays due, for this daemon or another."""

    async def run(self, due: float) -> str:
        """Returns the result as one word."""

    async def cut_short(self, due: float) -> None:
        """Reports that this run will not finish. This may be called twice, or after ``run`` has ended."""


class ScheduledRun(Struct):
    due: float
    started: float
    site: str
    result: str | None = None
    """The result is None while the run lasts."""


class _RecurrenceRecord(Struct):
    settled: dict[str, float] = {}
    """For each timetable, the time up to which every run is done. A changed timetable starts afresh."""
    last: ScheduledRun | None = None
    setbacks: int = 0
    """The number of times that the clock was set back, so that due times came round again."""


class Recurrence:
    def __init__(self, runtime: Runtime, name: str, timetable: Timetable, routine: Routine) -> None:
        """``name``, such as ``schedule:nightly``, is the same on every daemon that shares the work."""
        self.timetable = timetable
        self._runtime = runtime
        self._name = name
        self._routine = routine
        self._created = time.monotonic()
        self._setbacks = 0
        self._records = Collection(runtime.store, "recurrence", _RecurrenceRecord, _REMEMBERED_SECONDS)

    async def last_run(self) -> ScheduledRun | None:
        record = await self._records.get(self._name)
        return record.last if record else None

    def label(self, due: float) -> str:
        """Names the current run. A due time that comes round again gets a new name, so it is no duplicate."""
        moment = datetime.fromtimestamp(due, UTC).isoformat()
        return f"{moment}~{self._setbacks}" if self._setbacks else moment

    async def keep_time(self) -> None:
        """Runs for ever, and is meant for ``Runtime.spawn``."""
        from loopwarden.sources.alarm import alarm

        while True:
            now = await self._runtime.store.now()
            # The alarm is late if the clock goes back, so it is set again each time and the wait is limited.
            with alarm(self.timetable, ahead=time.time() - now) as alarm_event:
                pause = min(await self._run_if_due(), self.timetable.after(now) - now + _LATE_ALARM_SECONDS)
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await alarm_event.wait()

    async def _run_if_due(self) -> float:
        """Starts a run if one is due, and returns the seconds until the next check."""
        now = await self._runtime.store.now()
        record = await self._records.update(self._name, partial(self._with_timetable, now=now))
        assert record is not None
        obstacle = self._routine.obstacle()
        covered = obstacle is not None and self._runs_elsewhere(record, now)
        self._runtime.report(self._name, not obstacle, obstacle or "", False, mend=_MEND, covered=covered)
        unfinished = record.last is not None and record.last.result is None
        wanted = self._due_time(record, now) is not None or self._was_set_back(record, now)
        if not unfinished and (obstacle or not wanted):
            return _CHECK_SECONDS
        store, site = self._runtime.store, self._runtime.site
        has_run = await run_with_lease(store, f"recurrence:{self._name}", site, self._fire)
        return 0 if has_run else RENEW_SECONDS

    def _runs_elsewhere(self, record: _RecurrenceRecord, now: float) -> bool:
        """True if another daemon seems to do the runs: this one did not do the last, and none is overdue."""
        last, settings = record.last, self._runtime.settings
        if not settings.redis.url or (last and last.site == self._runtime.site):
            return False
        waited = now - self.timetable.after(record.settled[str(self.timetable)])
        return (last is not None and last.result is None) or waited < settings.notify.health_after / 4

    def _with_timetable(self, record: _RecurrenceRecord | None, now: float) -> _RecurrenceRecord:
        record = record or _RecurrenceRecord()
        record.settled.setdefault(str(self.timetable), now - (time.monotonic() - self._created))
        record.settled = dict(list(record.settled.items())[-_REMEMBERED_TIMETABLES:])
        return record

    def _due_time(self, record: _RecurrenceRecord, now: float) -> float | None:
        return latest_due(self.timetable, record.settled[str(self.timetable)], now)

    def _was_set_back(self, record: _RecurrenceRecord, now: float) -> bool:
        """A small step back over the time that has just run does not count, so that run is not repeated."""
        return record.settled[str(self.timetable)] > min(now + _SMALL_STEP_SECONDS, self.timetable.after(now))

    async def _fire(self) -> None:
        record = await self._records.get(self._name)
        if record and record.last and record.last.result is None:
            self._setbacks = record.setbacks
            await self._abandon(record.last)
        if self._routine.obstacle() or (run := await self._claim()) is None:
            return
        try:
            result = await self._routine.run(run.due)
        except asyncio.CancelledError:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SHUTDOWN_SECONDS):
                    await self._abandon(run)
            raise
        await self._finish(run, result)

    async def _claim(self) -> ScheduledRun | None:
        before = await self._records.get(self._name)
        started, site = await self._runtime.store.now(), self._runtime.site

        def claim(stored: _RecurrenceRecord | None) -> _RecurrenceRecord:
            # If another daemon has written since, `started` is just out of date: the clock did not go back.
            unchanged = stored == before
            record = self._with_timetable(stored, started)
            idle = record.last is None or record.last.result is not None
            if idle and unchanged and self._was_set_back(record, started):
                # The clock may have been set back at any time since the last check.
                record.settled[str(self.timetable)] = started - _CHECK_SECONDS
                record.setbacks += 1
            if idle and (due := self._due_time(record, started)) is not None:
                record.settled[str(self.timetable)] = due
                record.last = ScheduledRun(due, started, site)
            return record

        record = await retry_while_down(lambda: self._records.update(self._name, claim))
        assert record is not None
        self._setbacks, run = record.setbacks, record.last
        return run if run and (run.started, run.site) == (started, site) else None

    async def _abandon(self, run: ScheduledRun) -> None:
        await self._routine.cut_short(run.due)
        await self._finish(run, CUT_SHORT)

    async def _finish(self, run: ScheduledRun, result: str) -> None:
        def finish(record: _RecurrenceRecord | None) -> _RecurrenceRecord | None:
            if record and record.last and record.last == run:
                record.last.result = result
            return record

        await retry_while_down(lambda: self._records.update(self._name, finish))
