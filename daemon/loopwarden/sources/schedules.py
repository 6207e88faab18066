"""The part of the daemon that runs the ``[schedules.NAME]`` tables."""

import math
import os
from datetime import UTC, datetime
from functools import partial

from msgspec import Struct

from loopwarden.engine.publish import notice_id, publish, retry_while_down
from loopwarden.engine.runtime import Runtime
from loopwarden.model.events import Check, CheckResult, Tick
from loopwarden.model.names import SCHEDULE_PREFIX
from loopwarden.model.notices import Kind, Notice
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.reports.digest import digest_text
from loopwarden.settings.schedules import ScheduleSettings
from loopwarden.sources.recurrence import Recurrence
from loopwarden.workspace.commands import run_command

SOURCE = "schedule"
_CUT_SHORT = "the daemon stopped or reloaded its settings during this run, which is not repeated"


class LastRun(Struct):
    due: datetime
    started: datetime
    site: str
    result: str


class ScheduleStatus(Struct, kw_only=True):
    name: str
    loop: str
    when: str
    next: datetime | None
    last: LastRun | None
    obstacle: str | None


def start(runtime: Runtime) -> None:
    schedules = [Schedule(runtime, name, settings) for name, settings in runtime.settings.schedules.items()]
    runtime.provide(Schedules(schedules))
    for schedule in schedules:
        runtime.spawn(schedule.loop, schedule.recurrence.keep_time, vital=False)


class Schedule:
    def __init__(self, runtime: Runtime, name: str, settings: ScheduleSettings) -> None:
        self.loop = SCHEDULE_PREFIX + name
        self.recurrence = Recurrence(runtime, self.loop, settings.timetable(), self)
        self._runtime = runtime
        self._name = name
        self._settings = settings

    def obstacle(self) -> str | None:
        settings = self._settings
        if settings.check is not None and not os.path.isdir(settings.path):  # noqa: PTH112 (never raises)
            return f"{settings.path} is not a folder here; the run waits for it, or for a daemon that has it"
        if settings.sink is not None and settings.sink not in self._runtime.settings.sinks:
            return f"no sink is named {settings.sink!r}"
        return None

    async def run(self, due: float) -> str:
        settings, engine = self._settings, self._runtime.engine
        await engine.submit(Tick(loop=self.loop, id=self._id(due), source=SOURCE, schedule=self._name))
        if settings.digest is not None:
            await self._publish_digest(due, settings.digest)
            return "published"
        if settings.check is None:
            return "fired"
        finished = await run_command(settings.check, cwd=settings.path, timeout=settings.timeout)
        output = finished.output
        if finished.timed_out:
            output += f"\nError: the check was ended at its time limit of {settings.timeout:g} s\n"
        result: CheckResult = "pass" if finished.exit_code == 0 else "fail"
        await engine.submit(self._check(due, result, output, finished.exit_code))
        return result

    async def cut_short(self, due: float) -> None:
        """The cancelled check has the real one's id, so it cannot overrule a result that was stored."""
        await self._runtime.engine.submit(
            Dismissal(status=Status.IGNORED, reason=_CUT_SHORT, loop=self.loop, id=f"{self._id(due)}/cut")
            if self._settings.check is None
            else self._check(due, "cancelled", _CUT_SHORT, None)
        )

    async def status(self) -> ScheduleStatus:
        timetable, run = self.recurrence.timetable, await self.recurrence.last_run()
        due = timetable.after(await self._runtime.store.now())
        last = LastRun(_utc(run.due), _utc(run.started), run.site, run.result or "running") if run else None
        return ScheduleStatus(
            name=self._name,
            loop=self.loop,
            when=str(timetable),
            next=None if due == math.inf else _utc(due),
            last=last,
            obstacle=self.obstacle(),
        )

    def _id(self, due: float) -> str:
        return f"{self._name}@{self.recurrence.label(due)}"

    def _check(self, due: float, result: CheckResult, output: str, exit_code: int | None) -> Check:
        return Check(
            loop=self.loop,
            id=f"{self._id(due)}/check",
            source=SOURCE,
            name=self._name,
            result=result,
            output=output,
            exit_code=exit_code,
            command=self._settings.check or "",
        )

    async def _publish_digest(self, due: float, seconds: float) -> None:
        sink = self._runtime.settings.sinks.get(self._settings.sink or "")
        wanted = partial(self._runtime.engine.me.is_one_of, sink.owners) if sink and sink.owners else None
        text = await retry_while_down(lambda: digest_text(self._runtime, seconds, wanted))
        heading, _, body = text.strip().partition("\n")
        notice = Notice(
            id=notice_id(self._id(due)),
            time=datetime.now(UTC),
            loop=self.loop,
            kind=Kind.DIGEST,
            summary=heading,
            evidence=[body.strip("\n")] if body else [],
            sink=self._settings.sink,
        )
        await publish(self._runtime.store, notice)


class Schedules:
    def __init__(self, schedules: list[Schedule]) -> None:
        self._schedules = schedules

    async def status(self) -> list[ScheduleStatus]:
        return [await schedule.status() for schedule in self._schedules]


def _utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
