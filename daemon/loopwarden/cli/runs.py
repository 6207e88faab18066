"""``diff``, ``restore`` and ``clean``: what is done with a run afterwards."""

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from loopwarden.cli.options import example, json_option, print_json, printable
from loopwarden.client import Client
from loopwarden.errors import LoopwardenError, UsageError
from loopwarden.locations import state_dir

if TYPE_CHECKING:
    from loopwarden.driver.cleanup import CleanupResult
    from loopwarden.driver.records import RunRecord
    from loopwarden.driver.restoring import RestoreResult

run_argument = click.argument("run", required=False)


@click.command(epilog=example("loopwarden diff", "loopwarden diff --best | git apply"))
@run_argument
@click.option("--best", is_flag=True, help="Up to the best checkpoint, not the latest.")
@click.option("--iteration", type=click.IntRange(0), metavar="N", help="Only what that iteration changed.")
@click.option("--stat", is_flag=True, help="List the checkpoints and the files instead.")
@json_option
def diff(run: str | None, best: bool, iteration: int | None, stat: bool, as_json: bool) -> None:
    """Show what a run changed.

    RUN is the latest of this repository by default.
    """
    from loopwarden.driver.model import CheckpointReached
    from loopwarden.driver.records import Runs, jsonable
    from loopwarden.driver.restoring import checkpoint_of
    from loopwarden.driver.summary import progress_line
    from loopwarden.workspace.git import git
    from loopwarden.workspace.trees import difference, patch

    if best and iteration is not None:
        raise UsageError("give --best or --iteration, not both")
    record = Runs(state_dir()).find(run, Path.cwd())
    repository = record.worktree.repository
    old, new = record.base, checkpoint_of(record, record.best).commit if best else record.head
    if iteration is not None:
        checkpoint = checkpoint_of(record, iteration)
        old, new = checkpoint.parent, checkpoint.commit
    if as_json:
        about = {
            "run": record.id,
            "from": old,
            "to": new,
            "best": record.best,
            "diff": patch(repository, old, new),
        }
        print_json(jsonable(difference(repository, old, new)) | about)
    elif stat:
        lines = [progress_line(CheckpointReached(each, record.max)) for each in record.checkpoints]
        click.echo(printable("\n".join([*lines, "", git(repository, "diff-tree", "-r", "--stat", old, new)])))
    elif sys.stdout.isatty():
        click.echo(printable(patch(repository, old, new)), nl=False)
    elif exact := git(repository, "diff-tree", "-r", "-p", "-M", "--binary", old, new):
        click.echo(os.fsencode(exact))


@click.command(epilog=example("loopwarden restore --best", "loopwarden restore --undo"))
@run_argument
@click.option("--best", is_flag=True, help="The best checkpoint.")
@click.option("--iteration", type=click.IntRange(0), metavar="N", help="That checkpoint; 0 is the baseline.")
@click.option("--undo", is_flag=True, help="The state that the last restore replaced.")
@json_option
def restore(run: str | None, best: bool, iteration: int | None, undo: bool, as_json: bool) -> None:
    """Bring a run's worktree and branch back to a checkpoint.

    What it replaces is kept, and what came with a commit, pull or merge stays.
    RUN is the latest of this repository by default.
    """
    from loopwarden.driver import restoring
    from loopwarden.driver.records import Runs, jsonable

    if best + (iteration is not None) + undo != 1:
        raise UsageError(
            "give --best or --iteration N, or --undo; `loopwarden diff --stat` lists the checkpoints"
        )
    runs = Runs(state_dir())
    record = runs.find(run, Path.cwd())
    number = None if undo else record.best if iteration is None else iteration
    done = restoring.undo_restore(runs, record.id) if undo else restoring.restore(runs, record.id, number)
    if as_json:
        print_json(
            {"run": record.id, "checkpoint": number, "branch": record.worktree.branch, **jsonable(done)}
        )
    else:
        state = "as it was before the last restore" if undo else f"at checkpoint {number}"
        click.echo(printable("\n".join(_account_of_restore(record, done, state))))


def _account_of_restore(record: "RunRecord", done: "RestoreResult", state: str) -> Iterator[str]:
    from loopwarden.evidence.quoting import listed

    root = record.worktree.root
    exceptions = ", except as follows" if done.stayed or done.submodules or done.bundles else ""
    yield f"{record.worktree.branch or root} is {state}{exceptions}."
    if done.stayed:
        yield f"What a commit, pull or merge has changed since stays in {listed(done.stayed)}."
        command = f"git -C {shlex.quote(str(root))} restore --source={done.target[:12]} -- FILE"
        yield f"  To take a file back all the same: {command}"
    if done.submodules:
        yield f"These submodules have changes, which no checkpoint holds: {listed(done.submodules)}."
    for bundle, repository in done.bundles.items():
        yield f"A restore does not bring back the commits that {repository} lost. They are in {bundle}"
    yield "Git does not record ignored files, line ends or permissions exactly, so those may differ."
    yield f"The state before is kept as commit {done.before[:12]}."
    yield f"  To get it back: loopwarden restore {record.id} --undo"
    if done.kept_files:
        yield f"Git does not hold {listed(done.kept_files)}; what was replaced is in {done.kept_in}"


@click.command(epilog=example("loopwarden clean", "loopwarden clean --all --branch"))
@run_argument
@click.option("--all", "every", is_flag=True, help="Every run of this repository that is not at work.")
@click.option("--branch", is_flag=True, help="Delete the branch too, even with work that is not merged.")
@json_option
def clean(run: str | None, every: bool, branch: bool, as_json: bool) -> None:
    """Remove a run's worktree, snapshots and logs.

    Whatever exists nowhere else stays: its branch, a snapshot, a file that git ignores.
    RUN is the latest of this repository by default.
    """
    from loopwarden.driver import cleanup
    from loopwarden.driver.records import RunBusy, Runs, jsonable

    if every and run:
        raise UsageError("give RUN or --all, not both")
    runs, cleaned = Runs(state_dir()), []
    for record in runs.within(Path.cwd()) if every else [runs.find(run, Path.cwd())]:
        if runs.load(record.id) is None:  # it went with its work list
            continue
        try:
            guests = [(guest, cleanup.clean(runs, guest.id)) for guest in runs.guests_of(record)]
            done = cleanup.clean(runs, record.id, branch=branch)
        except RunBusy:
            if not every:
                raise
            click.echo(f"{record.id} is still at work, and stays.", err=True)
            continue
        for guest, left in guests:
            _stand_down(guest.loop)
            done.kept_refs.update(left.kept_refs)
            done.warnings.extend(left.warnings)
        _stand_down(record.loop)
        cleaned.append({"run": record.id, **jsonable(done)})
        if not as_json:
            click.echo(printable("\n".join(_account_of_clean(record, done))))
    if as_json:
        print_json({"cleaned": cleaned})
    elif not cleaned:
        click.echo("There is no run to clean up.")


def _account_of_clean(record: "RunRecord", done: "CleanupResult") -> Iterator[str]:
    from loopwarden.evidence.quoting import listed

    yield f"Removed {record.id}." + f" Its work stays on the branch {done.kept_branch}." * bool(
        done.kept_branch
    )
    if done.deleted_tip:
        command = f"git branch {record.worktree.branch} {done.deleted_tip[:12]}"
        yield f"Its branch is deleted. Until git collects the commits, this brings it back: {command}"
    for ref, files in done.kept_refs.items():
        yield f"Kept {ref}, which has the only copy of a version of {listed(files)}."
    if done.kept_refs:
        yield "  To get a file back: git restore --source=REF -- FILE"
        yield "  To let one go:      git update-ref -d REF"
    if done.kept_files:
        yield f"Git does not hold {listed(done.kept_files)}; see the copy in {done.kept_in}"
    yield from (f"Warning: {warning}" for warning in done.warnings)


def _stand_down(loop: str) -> None:
    """A run that is gone should wait for nobody, in the inbox or in a digest."""
    with contextlib.suppress(LoopwardenError):
        if (client := Client()).get("/v1/check", loop=loop)["verdict"] in ("stop", "escalate"):
            person = {"loop": loop, "actor": "person", "source": "cli"}
            client.emit([{"type": "resume", "reason": "the run was cleaned up", **person}])
