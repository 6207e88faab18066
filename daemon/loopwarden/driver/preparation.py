"""Makes the worktree ready for work, at a run's start and again when it resumes."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from loopwarden.driver.entry import CannotStart, StartingPoint
from loopwarden.driver.plan import RunPlan
from loopwarden.driver.records import RunRecord
from loopwarden.driver.results import Listener, Note
from loopwarden.driver.shell import Shell
from loopwarden.errors import BadSettings
from loopwarden.model.names import RULES_FILE
from loopwarden.reports.quoting import abridged
from loopwarden.workspace.repository_rules import copy_for_run, read_rules
from loopwarden.workspace.snapshots import Snapshots
from loopwarden.workspace.worktrees import Worktree

HINT = "A new worktree holds only what is committed: supply the rest with --setup CMD and --copy PATH."


async def prepare(
    plan: RunPlan, found: StartingPoint, record: RunRecord, shell: Shell, listen: Listener, state_dir: Path
) -> Snapshots:
    """Sets the record's base: a snapshot of any uncommitted work that the run starts from."""
    worktree = record.worktree
    _keep_rules(plan, record, state_dir, listen)
    if plan.worktree is None:
        worktree.create(record.base)
    snapshots = Snapshots(worktree, record.id)
    snapshots.leave_out(found.copies)
    if plan.worktree or plan.in_place:
        record.base = record.head = snapshots.take(record.base, "Keep the work from before the run")
    snapshots.keep("0", record.base)
    if plan.worktree is None:
        await supply(plan, () if plan.in_place else found.copies, worktree, shell, listen)
        snapshots.leave_out_products()
    return snapshots


def _keep_rules(plan: RunPlan, record: RunRecord, state_dir: Path, listen: Listener) -> None:
    """An item of a work list takes the list's copy: an earlier item's agent may have changed the file."""
    host = plan.worktree
    source = copy_for_run(state_dir, host.home.name) if host else record.worktree.repository / RULES_FILE
    try:
        if read_rules(source):
            shutil.copyfile(source, copy_for_run(state_dir, record.id))
    except BadSettings as error:
        record.notes.append(f"{error}; this run leaves the file out")
        listen(Note(record.notes[-1], warning=True))


async def supply(
    plan: RunPlan, copies: Sequence[str], worktree: Worktree, shell: Shell, listen: Listener
) -> None:
    """Adds what is not committed: the copies, and then whatever the set-up makes."""
    for path in copies:
        worktree.copy_in(path)
    shell.folder.mkdir(parents=True, exist_ok=True)
    for command in plan.setup:
        listen(Note(f"setting up: {command}"))
        await require("the set-up", [command], shell, plan.agent_timeout)


async def require(what: str, commands: Sequence[str], shell: Shell, timeout: float) -> None:
    for command in commands:
        ran = await shell.run(command, timeout)
        if ran.exit_code or ran.cut_short:
            raise CannotStart(f"{what} `{command}` {ran.ending}\n{abridged(ran.output, 2000)}".rstrip())
