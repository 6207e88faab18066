"""Provides reports in the daemon: as a file for each stop and escalation, and as shell variables."""

import asyncio
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from loopwarden.engine.consumers import run_jobs
from loopwarden.engine.publish import notice_id
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import CannotWrite, explaining_os_errors
from loopwarden.model.events import Event
from loopwarden.model.jobs import Task, WriteReport, report_queue
from loopwarden.model.loop import Loop
from loopwarden.model.notices import Notice
from loopwarden.model.outcomes import Verdict
from loopwarden.model.report import Report
from loopwarden.reports.collaborators import CollaboratorRunner
from loopwarden.reports.render import as_markdown
from loopwarden.reports.report import build_report, current_notice
from loopwarden.reports.solutions import Solutions, close_if_settled, offer_solutions

_EXPIRE_EVERY_SECONDS = 3600


def start(runtime: Runtime) -> None:
    collaborators = CollaboratorRunner(runtime)

    async def run_job(task: Task) -> list[Event]:
        if isinstance(task, WriteReport) and (notice := task.notice).report:
            loop = await runtime.reader.loop(notice.loop) or Loop(name=notice.loop)
            report = await _write_report(runtime, loop, notice, Path(notice.report))
            if loop.notice == notice.id:
                await collaborators.consider(notice, report)
        return []

    async def keep_expiring() -> None:
        while True:
            await expire_reports(runtime, time.time())
            await asyncio.sleep(_EXPIRE_EVERY_SECONDS)

    runtime.spawn("reports", lambda: run_jobs(runtime.engine, report_queue(runtime.site), run_job))
    runtime.spawn("reports:expiry", keep_expiring, vital=False)
    runtime.spawn("reports:asking", collaborators.run, vital=False)
    runtime.spawn("reports:solutions", lambda: offer_solutions(runtime), vital=False)


async def ensure_report(runtime: Runtime, loop: Loop) -> Path:
    """The path of the report on where the loop stands. If this daemon lacks that file, it writes it now."""
    name = loop.notice or notice_id(loop.name, str(loop.episode.started), loop.standing.summary)
    path = runtime.settings.reports_dir / f"{name}.md"
    if not path.exists():
        await _write_report(runtime, loop, current_notice(loop) if loop.notice else None, path)
    return path


async def report_path(runtime: Runtime, loop: Loop) -> str | None:
    """None if the report cannot be written: a full disk must not turn a stop into an error."""
    try:
        return str(await ensure_report(runtime, loop))
    except CannotWrite:
        return None


async def _write_report(runtime: Runtime, loop: Loop, notice: Notice | None, path: Path) -> Report:
    report = await build_report(runtime, loop, notice)
    await asyncio.to_thread(lambda: write_once(path, as_markdown(report)))
    return report


def write_once(path: Path, text: str) -> None:
    """The first of two writers wins, and a reader never sees half a file."""
    with explaining_os_errors(f"cannot write the report {path}", CannotWrite):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".") as draft:
            draft.write(text.encode(errors="replace"))
            draft.flush()
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                path.hardlink_to(draft.name)


async def expire_reports(runtime: Runtime, now: float) -> None:
    """Remove old reports. An escalation never lapses, so a report that a loop still names is kept."""
    settings = runtime.settings
    if old := await asyncio.to_thread(older_than, settings.reports_dir, now - settings.retention.loops):
        in_use = {loop.notice async for loop in runtime.reader.loops()}
        for path in old:
            if path.stem not in in_use:
                path.unlink(missing_ok=True)


def older_than(folder: Path, cutoff: float) -> list[Path]:
    old = []
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):
            if path.is_file() and path.stat().st_mtime < cutoff:
                old.append(path)
    return old


async def variables_of(runtime: Runtime, loop: Loop) -> dict[str, str]:
    """The variables of ``check --env``. All are always set, so no value lingers from an earlier ``eval``."""
    await close_if_settled(runtime, loop.name)
    report, verdict = await build_report(runtime, loop, local=False), loop.shown.verdict
    solutions = await Solutions(runtime).all()
    has_report = loop.standing.verdict.halts or loop.report is not None
    values: dict[str, str | int | bool | None] = {
        "LOOP_NAME": loop.name,
        "LOOP_VERDICT": verdict.value,
        "LOOP_RULE": loop.shown.rule,
        "LOOP_SUMMARY": loop.shown.summary,
        "LOOP_ITERATIONS": loop.iterations,
        "ATTEMPT_COUNT": report.attempt_count,
        "TIME_INVESTED": int(report.seconds // 60),
        "ESCALATION_TRIGGERED": verdict is Verdict.ESCALATE,
        "ISSUE_TYPE": report.classification.name if verdict.severity or loop.failure else None,
        "COLLABORATOR_SELECTED": report.collaborator.name if verdict.halts else None,
        "COLLABORATOR_FALLBACK": report.fallback.name if verdict.halts and report.fallback else None,
        "COLLABORATION_PACKAGE_PATH": await report_path(runtime, loop) if has_report else None,
        "COLLABORATION_STATUS": report.consultations[-1].state if report.consultations else None,
        "SOLUTION_FOUND": any(each.loop == loop.name and each.time >= report.began for each in solutions),
    }
    return {name: _shell_text(value) for name, value in values.items()}


def _shell_text(value: str | int | bool | None) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else str(value).replace("\0", "")
