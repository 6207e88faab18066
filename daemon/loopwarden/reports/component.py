"""Writes the report of every stop and escalation, and starts what follows from one."""

import asyncio
import time
from hashlib import sha256
from pathlib import Path

from loopwarden.engine.consumers import run_jobs
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import CannotWrite
from loopwarden.model.events import Event
from loopwarden.model.jobs import Task, WriteReport, report_queue
from loopwarden.model.loop import Loop
from loopwarden.model.notices import Notice
from loopwarden.model.report import Report
from loopwarden.reports.asking import Asker
from loopwarden.reports.assembly import notice_of, package_of
from loopwarden.reports.files import older_than, write_once
from loopwarden.reports.recall import offer_solutions
from loopwarden.reports.rendering import as_markdown

_EXPIRE_EVERY_SECONDS = 3600


def start(runtime: Runtime) -> None:
    asker = Asker(runtime)

    async def do(task: Task) -> list[Event]:
        if isinstance(task, WriteReport) and (notice := task.notice).report:
            loop = await runtime.archive.loop(notice.loop) or Loop(name=notice.loop)
            package = await _write(runtime, loop, notice, Path(notice.report))
            if loop.notice == notice.id:
                await asker.consider(notice, package)
        return []

    async def keep_expiring() -> None:
        while True:
            await expire_reports(runtime, time.time())
            await asyncio.sleep(_EXPIRE_EVERY_SECONDS)

    runtime.spawn("reports", lambda: run_jobs(runtime.engine, report_queue(runtime.site), do))
    runtime.spawn("reports:expiry", keep_expiring, vital=False)
    runtime.spawn("reports:asking", asker.run, vital=False)
    runtime.spawn("reports:solutions", lambda: offer_solutions(runtime), vital=False)


async def ensure_report(runtime: Runtime, loop: Loop) -> Path:
    """The report on where this loop stands, as a file of this daemon's that exists."""
    standing = f"{loop.name}\n{loop.episode.started}\n{loop.standing.summary}"
    name = loop.notice or sha256(standing.encode(errors="replace")).hexdigest()[:16]
    path = runtime.settings.reports_dir / f"{name}.md"
    if not path.exists():
        await _write(runtime, loop, notice_of(loop) if loop.notice else None, path)
    return path


async def report_path(runtime: Runtime, loop: Loop) -> str | None:
    """None if it cannot be written: a full disk must not turn a stop into an error."""
    try:
        return str(await ensure_report(runtime, loop))
    except CannotWrite:
        return None


async def expire_reports(runtime: Runtime, now: float) -> None:
    """An escalation never lapses, so neither does the report that a loop still names."""
    settings = runtime.settings
    if old := await asyncio.to_thread(older_than, settings.reports_dir, now - settings.retention.loops):
        named = {loop.notice async for loop in runtime.archive.loops()}
        for path in old:
            if path.stem not in named:
                path.unlink(missing_ok=True)


async def _write(runtime: Runtime, loop: Loop, notice: Notice | None, path: Path) -> Report:
    package = await package_of(runtime, loop, notice)
    await asyncio.to_thread(lambda: write_once(path, as_markdown(package)))
    return package
