"""Turns a tool call into events: intents before it runs, and then what it did, also in the background."""

import asyncio
import re
import time
from pathlib import Path

import msgspec

from loopwarden.agents.calls import FileEdit, JobUpdate, ToolUse
from loopwarden.agents.hooks import unnamed_writes
from loopwarden.agents.sessions import BackgroundJob, HookContext, OpenCall, addresses_of
from loopwarden.evidence.shell import effects_of
from loopwarden.model.bounded import touch
from loopwarden.model.events import Command, Edit, Event, Intent, Tool
from loopwarden.text import decode
from loopwarden.workspace.contents import ABSENT, Content, read_content, read_end
from loopwarden.workspace.places import Location
from loopwarden.workspace.tracked_files import TrackedFiles
from loopwarden.workspace.versions import VersionEntry

_MAX_JOBS = 16
_MAX_OUTPUT = 512 * 1024
_LEADING_CD = re.compile(r"""\s*cd\s+(?:"([^"]+)"|'([^']+)'|([^\s;&|]+))\s*(?:&&|;|\n)""")
_MAX_OPEN = 32
_MAX_DENIED = 64
_MAX_EDITED = 64
_MAX_SEPARATE_EDITS = 10
"""A command that writes more files than this is reported as one sweep, and not as separate edits."""


def targets(hook: HookContext, use: ToolUse, folder: Path | None = None) -> list[Path]:
    """Return the files that the call would change."""
    folder = folder or hook.absolute(use.folder)
    written = effects_of(use.command).writes if use.kind == "command" else [each.path for each in use.changes]
    return [hook.absolute(path, folder) for path in written]


def intents(hook: HookContext, use: ToolUse) -> list[Event]:
    """Return the call's intents. If any of them is denied, the call is denied."""
    found: list[Event] = []
    shown: tuple[str, ...] = ()
    if use.kind == "command":
        shell, location = effects_of(use.command), _worktree_of(hook, use, hook.absolute(use.folder))
        loops = [hook.loop_at(location), *(addresses_of(location) if "push" in shell.gates else ())]
        for loop in loops:
            found.append(Intent(**hook.stamp(loop, use.id, "intent"), command=use.command, turn=hook.turn))
        shown = shell.writes
    for path in targets(hook, use):
        # The rules read a command's paths themselves, but only relative to the top of the worktree.
        if (holder := hook.location_of(path)) and (name := holder.relative(path)) not in shown:
            stamp = hook.stamp(hook.loop_at(holder), use.id, "intent", name)
            found.append(Intent(**stamp, path=name, turn=hook.turn))
    return found


def other_tool_intent(hook: HookContext, use: ToolUse) -> Intent:
    """Return the intent of any other tool, in the form that the rules use to recognise a repeated call."""
    given = use.input
    arguments = given if isinstance(given, str) else msgspec.json.encode(given, order="sorted").decode()
    stamp = hook.stamp(hook.working_loop, use.id, "intent")
    return Intent(**stamp, command=f"{use.name}\n{arguments}", turn=hook.turn)


def belated_intents(hook: HookContext, use: ToolUse) -> list[Event]:
    """A client can reject an edit before any hook runs. That edit still counts as defying a stop."""
    session, key = hook.session, _key(hook, use)
    asked = key in session.open_calls or key in session.denied
    defies = use.kind == "edit" and not use.ok and session.may_be_blocked and not (asked or use.cancelled)
    return intents(hook, use)[:1] if defies and not hook.caller.missed else []


async def open_call(hook: HookContext, use: ToolUse, tracked: TrackedFiles) -> None:
    """Remember the content of the files that an allowed call may change."""
    contents = {}
    for path in () if hook.caller.missed else targets(hook, use):
        if location := hook.location_of(path):
            contents[path] = read_content(path)
            await hook.versions.before_edit(location, path)
    folder, baseline = hook.absolute(use.folder), None
    if use.kind == "command" and not hook.caller.missed:
        place, start = _worktree_of(hook, use, folder), hook.absolute(_leading_cd(use.command), folder)
        baseline = await unnamed_writes.baseline_for(hook, use.command, start, place, tracked)
    opened = OpenCall(use, folder, contents, hook.turn, baseline)
    touch(hook.session.open_calls, _key(hook, use), opened, _MAX_OPEN)


def note_answer(hook: HookContext, use: ToolUse, denied: bool) -> None:
    hook.session.reported_by.pop(_key(hook, use), None)
    if denied:
        touch(hook.session.denied, _key(hook, use), 1, _MAX_DENIED)
    else:
        hook.session.denied.pop(_key(hook, use), None)
        if use.plan is not None and not hook.by_subagent:
            hook.session.pending_plan = use


async def results(hook: HookContext, use: ToolUse) -> list[Event]:
    session, key = hook.session, _key(hook, use)
    opened = session.open_calls.pop(key, None) or OpenCall(use, hook.absolute(use.folder), {})
    # Some clients report our own denial as the tool's failure.
    if use.is_ours or (key in session.denied and not use.ok) or session.collected.pop(key, 0):
        return []
    if use.reported_twice and _is_second_report(hook, key):
        return []
    if use.cancelled:
        # A cancelled call does not count, but the files that it wrote before the interruption do.
        return (await _command(hook, use, opened))[:-1] if use.kind == "command" else []
    session.tool_calls += 1
    is_waiting = _polls_running_job(hook, use)
    if (ended := job_results(hook, use.job_updates)) or is_waiting:
        return ended
    if use.kind == "command":
        return await _command(hook, use, opened)
    if edits := [edit for change in use.changes if (edit := await _edit(hook, use, change, opened))]:
        return [*edits]
    stamp, name = hook.stamp(hook.working_loop, use.id, "tool"), use.name[:200] or "tool"
    return [Tool(**stamp, name=name, input=use.input, output=use.output, ok=use.ok, turn=hook.turn)]


def _is_second_report(hook: HookContext, key: str) -> bool:
    if hook.session.reported_by.pop(key, hook.call.event) != hook.call.event:
        return True
    touch(hook.session.reported_by, key, hook.call.event, _MAX_OPEN)
    return False


def job_results(hook: HookContext, updates: list[JobUpdate]) -> list[Event]:
    """Report each finished background job as an event of the command that started it."""
    finished = _update_jobs(hook, updates)
    return [_command_event(hook, job.result(), job.folder, job.reports) for job in finished]


async def unreported_results(hook: HookContext) -> list[Event]:
    """Report commands that ended without a hook. Codex runs none for a command that is never polled."""
    session, events = hook.session, []
    ended = hook.transcript.results.keys() - {use.id for use in hook.call.tools}
    for key, opened in list(session.open_calls.items()):
        # Remove the call before awaiting anything, because its own hook can arrive meanwhile.
        if opened.use.id in ended and key == _key(hook, opened.use) and key in session.open_calls:
            del session.open_calls[key]
            touch(session.collected, key, 1, _MAX_DENIED)
            session.tool_calls += 1
            events += await _command(hook, opened.use, opened)
    return events


def unreported_failures(hook: HookContext) -> list[Event]:
    """Report the edits that were allowed, got no further hook, and cannot have applied."""
    failures: list[Event] = []
    for key, opened in list(hook.session.open_calls.items()):
        if key != _key(hook, opened.use) or key in (_key(hook, use) for use in hook.call.tools):
            continue
        for change in opened.use.changes:
            path = hook.absolute(change.path)
            if _cannot_apply(change, opened.contents.get(path)) and (location := hook.location_of(path)):
                name = location.relative(path)
                stamp = hook.stamp(hook.loop_at(location), opened.use.id, "failed", name)
                edit = Edit(**stamp, path=name, old=change.old, new=change.new, ok=False, turn=opened.turn)
                failures.append(edit)
                del hook.session.open_calls[key]
                break
    return failures


async def _command(hook: HookContext, use: ToolUse, opened: OpenCall) -> list[Event]:
    """Return the command's writes as edits, and then the command. Even `sed` can skip a test."""
    folder = _complete_result(hook, use) or opened.folder
    location, command = _worktree_of(hook, use, folder), _command_event(hook, use, folder)
    loop, edits = command.loop, []
    if use.job:
        touch(hook.session.jobs, use.job, BackgroundJob(use, folder), _MAX_JOBS)
    named = [path for path in targets(hook, use, folder) if hook.location_of(path) == location]
    unnamed = {} if use.job else await unnamed_writes.changes_by(hook, opened)
    unnamed = {path: before for path, before in unnamed.items() if path not in named}
    paths = [*named, *unnamed]
    for path in paths:
        name = location.relative(path)
        if hook.caller.missed:
            _note_edit(hook, path)
            command.writes.append(name)
            continue
        before = unnamed.get(path) or opened.contents.get(path)
        if before and path in unnamed and opened.baseline:
            version = VersionEntry(location.loop, name, opened.baseline.time, before.digest, "before")
            await asyncio.to_thread(hook.versions.keep, [before], [version])
        seen = await hook.versions.after_edit(location, path)
        if not seen.digest or seen.digest == (before.digest if before else ABSENT if path in named else None):
            continue
        _note_edit(hook, path)
        after = read_content(path)
        # A script that removes a file may only have moved it, so the removal gets no text.
        gone = path in unnamed and seen.digest == ABSENT
        old, new = before.text if before else None, after.text if after and not gone else None
        if old is None or new is None or len(paths) > _MAX_SEPARATE_EDITS:
            command.writes.append(name)
            command.digests[name], command.time = seen.digest, command.time or seen.time
        else:
            stamp = hook.stamp(loop, use.id, "edit", name)
            edit = Edit(**stamp, path=name, old=old, new=new, digest=seen.digest, turn=hook.turn)
            edit.time = seen.time
            edits.append(edit)
    if not effects_of(use.command).reads:
        hook.session.worked_in = location
    return [*edits, command]


def _complete_result(hook: HookContext, use: ToolUse) -> Path | None:
    """Fill in the parts of the result that the payload lacks. Return the folder that the transcript names."""
    use.output = _saved_output(hook, use.output_file) or use.output
    if (recorded := hook.transcript.results.pop(use.id, None)) is None:
        return None
    use.exit_code, use.output = recorded.exit_code, recorded.output or use.output
    return hook.absolute(recorded.folder) if recorded.folder else None


def _command_event(hook: HookContext, use: ToolUse, folder: Path, *report: int) -> Command:
    """``report`` numbers a background command's results, so that each gets its own event id."""
    location, moved = _worktree_of(hook, use, folder), _leading_cd(use.command)
    # A `cd` to an absolute path makes the starting folder irrelevant.
    inside = "." if moved.startswith(("/", "~")) else location.relative(folder)
    return Command(
        **hook.stamp(hook.loop_at(location), use.id, "command", *report),
        command=use.command,
        output=use.output,
        exit_code=use.exit_code,
        turn=hook.turn,
        folder="" if inside == "." or inside.startswith("/") else inside[:4096],
        background=bool(use.job),
    )


async def _edit(hook: HookContext, use: ToolUse, change: FileEdit, opened: OpenCall) -> Edit | None:
    path = hook.absolute(change.path)
    if (location := hook.location_of(path)) is None:
        return None
    name, before = location.relative(path), opened.contents.get(path)
    stamp = hook.stamp(hook.loop_at(location), use.id, "edit", name)
    old = before.text if before and change.whole and change.old is None else change.old
    event = Edit(**stamp, path=name, old=old, new=change.new, ok=use.ok, turn=hook.turn)
    if use.ok:
        _note_edit(hook, path)
        hook.session.worked_in = location
    if use.ok and not hook.caller.missed:
        event.digest, event.time = await hook.versions.after_edit(location, path)
        # A client in a container or on a remote disk edits a file that this machine does not see.
        unchanged = before is not None and before.digest == event.digest and old != change.new
        if unchanged or (event.digest == ABSENT and not change.deletes):
            event.digest = None
    return event


def _note_edit(hook: HookContext, path: Path) -> None:
    touch(hook.session.edited_at, path, time.time(), _MAX_EDITED)
    # After an edit, reading an old job's output again must not count as a run on the new code.
    hook.session.jobs = {name: job for name, job in hook.session.jobs.items() if not job.ended}


def _worktree_of(hook: HookContext, use: ToolUse, folder: Path) -> Location:
    if moved := _leading_cd(use.command):
        folder = hook.absolute(moved, folder)
    return hook.home if str(folder) == hook.call.folder else hook.location_of(folder) or hook.home


def _leading_cd(command: str) -> str:
    return moved[moved.lastindex or 0] if (moved := _LEADING_CD.match(command)) else ""


def _cannot_apply(change: FileEdit, content: Content | None) -> bool:
    if not change.old or content is None or content.text is None:
        return False
    lines = {line.strip() for line in content.text.split("\n")}
    return not lines.issuperset(line.strip() for line in change.old.splitlines())


def _key(hook: HookContext, use: ToolUse) -> str:
    return f"{hook.call.subagent}/{use.id}"


def _update_jobs(hook: HookContext, updates: list[JobUpdate]) -> list[BackgroundJob]:
    """Record the updates, and return the jobs that now have a result to report.

    A client can send the exit code and the output at different times, so a job can report a second result.
    """
    jobs, due = hook.session.jobs, []
    for each in updates:
        if each.killed:
            jobs.pop(each.job, None)
        if (job := jobs.get(each.job)) is None:
            continue
        before = job.output, job.exit_code
        shown = (job.output if each.is_increment else "") + (each.output or "")
        # `tail` or `grep` shows only a part of what is already known.
        shown = _saved_output(hook, each.output_file) or ("" if shown.strip() in job.output else shown)
        job.output = shown[-_MAX_OUTPUT:] or job.output
        job.exit_code = job.exit_code if each.exit_code is None else each.exit_code
        job.ended |= each.ended or (not hook.caller.missed and hook.client.job_has_ended(each.job))
        if job.ended and (not job.reports or before != (job.output, job.exit_code)):
            job.reports += 1
            due.append(job)
        if job.ended and job.exit_code is not None and each.output_file and job.output:
            del jobs[each.job]
    return due


def _polls_running_job(hook: HookContext, use: ToolUse) -> bool:
    """True if the call polled a running job and saw nothing new. Call this before ``_update_jobs``."""
    if len(use.job_updates) != 1:
        return False
    (update,) = use.job_updates
    if (job := hook.session.jobs.get(update.job)) is None or job.ended or update.ended or update.killed:
        return False
    return (update.output or "").strip() in job.output


def _saved_output(hook: HookContext, file: str) -> str:
    """Return the end of the output that a client saved in a file, or nothing for a missed call."""
    return decode(read_end(file, _MAX_OUTPUT) or b"") if file and not hook.caller.missed else ""
