"""When something recurs. Times are seconds since the epoch."""

import math
from dataclasses import dataclass
from datetime import datetime, tzinfo
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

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
    """Counted from the epoch, so that all daemons agree on the due times and a restart moves none."""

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


def check_cron(expression: str, zone: tzinfo, now: float) -> None:
    """Raises ValueError."""
    try:
        first = Cron(expression, zone).after(now)
    except CronSimError as error:
        raise ValueError(
            f"{expression!r} is not a cron expression ({str(error).lower()}); "
            f"write `minute hour day month weekday`, or one of {', '.join(NICKNAMES)}"
        ) from None
    if first == math.inf:
        raise ValueError(f"{expression!r} never comes due")


def zone_named(name: str | None) -> tzinfo:
    """None is the machine's own zone. Raises ValueError."""
    try:
        if name is not None:
            return ZoneInfo(name)
        from tzlocal import get_localzone

        return get_localzone()
    except (LookupError, ValueError, OSError):
        which = "this machine's time zone" if name is None else f"the time zone {name!r}"
        raise ValueError(f"{which} is unknown; set `timezone` to a name such as Europe/Berlin") from None
