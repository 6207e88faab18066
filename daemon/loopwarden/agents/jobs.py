"""Follows the commands that an agent runs in the background, until their results are known."""

from loopwarden.agents.calls import JobNews, ToolUse
from loopwarden.agents.hook_context import HookContext
from loopwarden.agents.sessions import BackgroundJob, OpenCall
from loopwarden.model.bounded import touch
from loopwarden.text import decode
from loopwarden.workspace.contents import read_end

_MOST_JOBS = 16
_MOST_OUTPUT = 512 * 1024


def start(scene: HookContext, job: str, call: OpenCall) -> None:
    touch(scene.session.jobs, job, BackgroundJob(call), _MOST_JOBS)


def take(scene: HookContext, news: list[JobNews]) -> list[BackgroundJob]:
    """Record the updates, and return the jobs that now have a result to report.

    A client can send the exit code and the output at different times, so a job can report a second result.
    """
    jobs, due = scene.session.jobs, []
    for each in news:
        if each.killed:
            jobs.pop(each.job, None)
        if (job := jobs.get(each.job)) is None:
            continue
        before = job.output, job.exit_code
        shown = (job.output if each.adds else "") + (each.output or "")
        # `tail` or `grep` shows only a part of what is already known.
        shown = whole_output(scene, each.output_file) or ("" if shown.strip() in job.output else shown)
        job.output = shown[-_MOST_OUTPUT:] or job.output
        job.exit_code = job.exit_code if each.exit_code is None else each.exit_code
        job.ended |= each.ended or (not scene.caller.missed and scene.client.job_has_ended(each.job))
        if job.ended and (not job.reports or before != (job.output, job.exit_code)):
            job.reports += 1
            due.append(job)
        if job.ended and job.exit_code is not None and each.output_file and job.output:
            del jobs[each.job]
    return due


def is_waiting(scene: HookContext, use: ToolUse) -> bool:
    """True if the call polled a running job and saw nothing new. Call this before ``_update_jobs``."""
    if len(use.news) != 1 or (job := scene.session.jobs.get((news := use.news[0]).job)) is None:
        return False
    return not (job.ended or news.ended or news.killed) and (news.output or "").strip() in job.output


def forget_ended(scene: HookContext) -> None:
    """After an edit, reading an old job's output again must not count as a run on the new code."""
    scene.session.jobs = {name: job for name, job in scene.session.jobs.items() if not job.ended}


def whole_output(scene: HookContext, file: str) -> str:
    """Return the end of the output that a client saved in a file, or nothing for a missed call."""
    return decode(read_end(file, _MOST_OUTPUT) or b"") if file and not scene.caller.missed else ""
