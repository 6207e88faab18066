"""The ``[schedules.NAME]`` settings."""

import time
from datetime import UTC
from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from loopwarden.settings.section import Duration, PartName, Place, Section
from loopwarden.settings.timetable import Cron, Every, Timetable, check_cron, zone_named


class TimingSettings(Section):
    """The keys that say when, for any table that recurs."""

    cron: str | None = None
    """A crontab expression, in which 0 and 7 are Sunday, or `@hourly`, `@daily`, `@weekly` and the like."""
    every: Duration | None = None
    """An interval, in place of `cron`."""
    timezone: str | None = None
    """The zone of `cron`, such as `Europe/Berlin`; by default the machine's."""

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, cron: str | None) -> str | None:
        if cron is not None:
            check_cron(cron, UTC, time.time())
        return cron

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
    check: str | None = Field(None, pattern=r"^[^\x00]*[^\s\x00][^\x00]*$")
    """The shell command to run. With neither this nor `digest`, the schedule only gives `tick` events."""
    path: Place = Field(Path(), validate_default=True)
    """The folder in which `check` runs; by default that of the settings file."""
    timeout: Duration = 30 * 60
    """How long `check` may run before it is ended and counts as failed."""
    digest: Duration | None = None
    """In place of `check`: send the digest of this much past time to `sink`."""
    sink: PartName | None = None
    """The sink that gets the digest."""

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if self.check is not None and self.digest is not None:
            raise ValueError("set `check` or `digest`, not both")
        if (self.digest is None) != (self.sink is None):
            raise ValueError("`digest` and `sink` go together")
        return self
