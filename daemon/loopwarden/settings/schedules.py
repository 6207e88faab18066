"""The ``[schedules.NAME]`` settings, and the timetables that they describe. Times are epoch seconds."""

import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field, field_validator, model_validator

from loopwarden.settings.section import Duration, PartName, PathSetting, Section, ShellLine

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Cron:
    expression: str
    zone: tzinfo

    def after(self, moment: float) -> float:
        """The first due time later than ``moment``; infinity if there is none."""
        fields = NICKNAMES.get(self.expression.strip().lower(), self.expression)
        times = (due.timestamp() for due in CronSim(fields, datetime.fromtimestamp(moment, self.zone)))
        # In an hour that the clocks repeat, cronsim can answer with a time from the first pass.
        return next((due for due in times if due > moment), math.inf)

    def __str__(self) -> str:
        return f"{self.expression} ({self.zone})"


@dataclass(frozen=True)
class Every:
    """An interval. It counts from the epoch, so all daemons agree on the due times, even after a restart."""

    seconds: float

    def after(self, moment: float) -> float:
        step = max(round(self.seconds * 1000), 1)
        due = (math.floor(moment * 1000) // step + 1) * step
        return due / 1000 if due / 1000 > moment else (due + step) / 1000

    def __str__(self) -> str:
        units = (("d", 86400), ("h", 3600), ("m", 60))
        unit, size = next((each for each in units if self.seconds % each[1] == 0), ("s", 1))
        return f"every {self.seconds / size:.12g}{unit}"


Timetable = Cron | Every


def latest_due(timetable: Timetable, since: float, now: float) -> float | None:
    """The last due time in ``(since, now]``, without walking through all that a long outage missed."""
    if timetable.after(since) > now:
        return None
    span = 1.0
    while (due := timetable.after(max(since, now - span))) > now:
        span *= 4
    while (following := timetable.after(due)) <= now:
        due = following
    return due


def _check_cron(expression: str) -> str:
    try:
        first = Cron(expression, UTC).after(time.time())
    except CronSimError as error:
        raise ValueError(
            f"{expression!r} is not a cron expression ({str(error).lower()}); "
            f"write `minute hour day month weekday`, or one of {', '.join(NICKNAMES)}"
        ) from None
    if first == math.inf:
        raise ValueError(f"{expression!r} never comes due")
    return expression


def zone_named(name: str | None) -> tzinfo:
    """With no name, returns the machine's own zone. Raises ValueError if the zone is unknown."""
    try:
        if name is not None:
            return ZoneInfo(name)
        from tzlocal import get_localzone

        return get_localzone()
    except (LookupError, ValueError, OSError):
        which = "this machine's time zone" if name is None else f"the time zone {name!r}"
        raise ValueError(f"{which} is unknown; set `timezone` to a name such as Europe/Berlin") from None


class TimingSettings(Section):
    """The keys that say when something recurs, shared by schedules and card triggers."""

    cron: Annotated[str, AfterValidator(_check_cron)] | None = None
    """A crontab expression, or a nickname such as `@daily`."""
    every: Duration | None = None
    """An interval, in place of `cron`."""
    timezone: str | None = None
    """The zone of `cron`. By default, the machine's."""

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str | None) -> str | None:
        if name is not None:
            zone_named(name)
        return name

    @model_validator(mode="after")
    def _says_when(self) -> Self:
        self.timetable()
        return self

    def timetable(self) -> Timetable:
        if self.cron is not None and self.every is None:
            return Cron(self.cron, zone_named(self.timezone))
        if self.every is not None and self.cron is None:
            return Every(self.every)
        raise ValueError("set either `cron` or `every`")


class ScheduleSettings(TimingSettings):
    check: ShellLine | None = None
    """The shell command to run. Without it or `digest`, only `tick` events are sent."""
    path: PathSetting = Field(Path(), validate_default=True)
    """The folder in which `check` runs."""
    timeout: Duration = 30 * 60
    """How long `check` may run before it fails."""
    digest: Duration | None = None
    """Send a digest of this period, in place of `check`."""
    sink: PartName | None = None
    """The sink that gets the digest."""

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if self.check is not None and self.digest is not None:
            raise ValueError("set `check` or `digest`, not both")
        if (self.digest is None) != (self.sink is None):
            raise ValueError("`digest` and `sink` go together")
        return self
