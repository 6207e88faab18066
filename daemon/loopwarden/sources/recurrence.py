"""Does something once for each due time, across restarts and daemons, and never twice at a time.

A run is recorded as begun before it begins. So a restart never repeats it, and whoever next holds
the lease and finds it unfinished knows that it was cut short.

Due times go by the store's clock, so daemons whose own clocks differ still agree on them.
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
# Timers stand still while a machine sleeps, and an obstacle can go away unannounced.
_LOOK_SECONDS = 20.0
_PARTING_SECONDS = 2.0
_LATE_ALARM_SECONDS = 1.0
_SMALL_STEP_SECONDS = 60.0
_MEND = "Mend that, or correct its settings. One run then makes up for those that were missed."


class Routine(Protocol):
    def obstacle(self) -> str | None:
        """Why this daemon cannot do it now. The run stays owed, to this daemon or another."""

    async def run(self, due: float) -> str:
        """Gives the result in a word."""

    async def cut_short(self, due: float) -> None:
        """Make it known that this run will not finish. It can be called again, and after ``run`` ended."""


class ScheduledRun(Struct):
    due: float
    started: float
    site: str
    result: str | None = None
    """None while it runs."""


class _Record(Struct):
    settled: dict[str, float] = {}
    """For each timetable, the time up to which nothing is owed; so a changed timetable starts afresh."""
    last: ScheduledRun | None = None
    setbacks: int = 0
    """How often the clock was set back, so that due times came round again."""


class Recurrence:
    def __init__(self, runtime: Runtime, name: str, timetable: Timetable, routine: Routine) -> None:
        """``name``, such as ``schedule:nightly``, is the same on every daemon that shares the work."""
        self.timetable = timetable
        self._runtime = runtime
        self._name = name
        self._routine = routine
        self._made = time.monotonic()
        self._setbacks = 0
        self._shelf = Collection(runtime.store, "recurrence", _Record, _REMEMBERED_SECONDS)

    async def last_run(self) -> ScheduledRun | None:
        record = await self._shelf.get(self._name)
        return record.last if record else None

    def label(self, due: float) -> str:
        """Names the run in hand. A due time that comes round again gets a new name, to be no duplicate."""
        moment = datetime.fromtimestamp(due, UTC).isoformat()
        return f"{moment}~{self._setbacks}" if self._setbacks else moment

    async def keep_time(self) -> None:
        """Runs for ever; hand it to ``Runtime.spawn``."""
        from loopwarden.sources.alarm import alarm

        while True:
            now = await self._runtime.store.now()
            # The alarm is set afresh each time and has a time limit, since it is late if the clock goes back.
            with alarm(self.timetable, ahead=time.time() - now) as rung:
                pause = min(await self._look(), self.timetable.after(now) - now + _LATE_ALARM_SECONDS)
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await rung.wait()

    async def _look(self) -> float:
        """Do what is owed, and say how soon to look again."""
        now = await self._runtime.store.now()
        record = await self._shelf.update(self._name, partial(self._enrolled, now=now))
        assert record is not None
        obstacle = self._routine.obstacle()
        covered = obstacle is not None and self._runs_elsewhere(record, now)
        self._runtime.report(self._name, not obstacle, obstacle or "", False, mend=_MEND, covered=covered)
        unfinished = record.last is not None and record.last.result is None
        wanted = self._owed(record, now) is not None or self._was_set_back(record, now)
        if not unfinished and (obstacle or not wanted):
            return _LOOK_SECONDS
        ours = await run_with_lease(
            self._runtime.store, f"recurrence:{self._name}", self._runtime.site, self._fire
        )
        return 0 if ours else RENEW_SECONDS

    def _runs_elsewhere(self, record: _Record, now: float) -> bool:
        """True unless this daemon was the one to run it, or a run has been left waiting."""
        last, settings = record.last, self._runtime.settings
        if not settings.redis.url or (last and last.site == self._runtime.site):
            return False
        waited = now - self.timetable.after(record.settled[str(self.timetable)])
        return (last is not None and last.result is None) or waited < settings.notify.health_after / 4

    def _enrolled(self, record: _Record | None, now: float) -> _Record:
        record = record or _Record()
        record.settled.setdefault(str(self.timetable), now - (time.monotonic() - self._made))
        record.settled = dict(list(record.settled.items())[-_REMEMBERED_TIMETABLES:])
        return record

    def _owed(self, record: _Record, now: float) -> float | None:
        return latest_due(self.timetable, record.settled[str(self.timetable)], now)

    def _was_set_back(self, record: _Record, now: float) -> bool:
        """A small step back over the due time that has just run does not count: that run is not repeated."""
        return record.settled[str(self.timetable)] > min(now + _SMALL_STEP_SECONDS, self.timetable.after(now))

    async def _fire(self) -> None:
        record = await self._shelf.get(self._name)
        if record and record.last and record.last.result is None:
            self._setbacks = record.setbacks
            await self._abandon(record.last)
        if self._routine.obstacle() or (run := await self._claim()) is None:
            return
        try:
            result = await self._routine.run(run.due)
        except asyncio.CancelledError:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PARTING_SECONDS):
                    await self._abandon(run)
            raise
        await self._finish(run, result)

    async def _claim(self) -> ScheduledRun | None:
        before = await self._shelf.get(self._name)
        started, site = await self._runtime.store.now(), self._runtime.site

        def claim(stored: _Record | None) -> _Record:
            # If another daemon has written since, `started` is merely old: the clock did not go back.
            unchanged = stored == before
            record = self._enrolled(stored, started)
            idle = record.last is None or record.last.result is not None
            if idle and unchanged and self._was_set_back(record, started):
                # It may have happened at any time since the last look.
                record.settled[str(self.timetable)] = started - _LOOK_SECONDS
                record.setbacks += 1
            if idle and (due := self._owed(record, started)) is not None:
                record.settled[str(self.timetable)] = due
                record.last = ScheduledRun(due, started, site)
            return record

        record = await retry_while_down(lambda: self._shelf.update(self._name, claim))
        assert record is not None
        self._setbacks, run = record.setbacks, record.last
        return run if run and (run.started, run.site) == (started, site) else None

    async def _abandon(self, run: ScheduledRun) -> None:
        await self._routine.cut_short(run.due)
        await self._finish(run, CUT_SHORT)

    async def _finish(self, run: ScheduledRun, result: str) -> None:
        def finish(record: _Record | None) -> _Record | None:
            if record and record.last and record.last == run:
                record.last.result = result
            return record

        await retry_while_down(lambda: self._shelf.update(self._name, finish))
