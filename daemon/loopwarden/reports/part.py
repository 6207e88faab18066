"""Writes the report of every stop and escalation."""

from pathlib import Path

from loopwarden.engine.queues import run_jobs
from loopwarden.engine.runtime import Runtime
from loopwarden.model.events import Event
from loopwarden.model.jobs import Task, WriteReport, report_queue
from loopwarden.model.loop import Loop


def start(runtime: Runtime) -> None:
    async def do(task: Task) -> list[Event]:
        if isinstance(task, WriteReport) and (loop := await runtime.archive.loop(task.notice.loop)):
            await ensure_report(runtime, loop)
        return []

    runtime.spawn("reports", lambda: run_jobs(runtime.engine, report_queue(runtime.site), do))


async def ensure_report(runtime: Runtime, loop: Loop) -> Path:
    """The report on where this loop stands, as a file of this daemon's that exists."""
    path = runtime.settings.reports_dir / f"{loop.notice or 'check'}.md"
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n\n".join([f"# {loop.standing.summary}", *loop.standing.evidence, loop.standing.next]))
    return path
