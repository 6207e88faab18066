"""Wakes a task at each due time of a timetable, with APScheduler as the timer."""

import asyncio
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger

from loopwarden.settings.schedules import Timetable


class TimetableTrigger(BaseTrigger):  # type: ignore[misc]
    """APScheduler's cron trigger is not used: it numbers weekdays differently and slips at clock changes."""

    def __init__(self, timetable: Timetable, ahead: float = 0) -> None:
        self._timetable = timetable
        self._ahead = ahead

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:
        due = self._timetable.after(max(previous_fire_time or now, now).timestamp() - self._ahead)
        return None if due == math.inf else datetime.fromtimestamp(due + self._ahead, UTC)


@contextmanager
def alarm(timetable: Timetable, ahead: float = 0) -> Iterator[asyncio.Event]:
    """Yields an event that is set at each due time. The caller works out which run is due.

    ``ahead`` is the number of seconds by which this machine's clock is ahead of the timetable's clock.
    """
    rung = asyncio.Event()

    async def ring() -> None:
        rung.set()

    # APScheduler would log every due time, and log an error for a job that is cancelled at shutdown.
    logging.getLogger("apscheduler").setLevel(logging.CRITICAL)
    scheduler = AsyncIOScheduler(timezone=UTC)
    scheduler.add_job(ring, TimetableTrigger(timetable, ahead), misfire_grace_time=None, coalesce=True)
    scheduler.start()
    try:
        yield rung
    finally:
        scheduler.shutdown(wait=False)
