"""``diff``, ``restore`` and ``clean``: what is done with a run afterwards."""

import contextlib
import os
import sys
from pathlib import Path

import click

from loopwarden.cli.options import example, json_option, print_json, printable
from loopwarden.client import Client
from loopwarden.errors import LoopwardenError, UsageError
from loopwarden.locations import state_dir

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
    from loopwarden.driver.afterwards import checkpoint_of
    from loopwarden.driver.records import Runs, plain
    from loopwarden.driver.results import Reached
    from loopwarden.driver.summary import progress_line
    from loopwarden.workspace.plumbing import git
    from loopwarden.workspace.snapshot_diffs import difference, patch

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
        print_json(plain(difference(repository, old, new)) | about)
    elif stat:
        lines = [progress_line(Reached(each, record.max)) for each in record.checkpoints]
        click.echo(printable("\n".join([*lines, "", git(repository, "diff-tree", "-r", "--stat", old, new)])))
    elif sys.stdout.isatty():
        click.echo(printable(patch(repository, old, new)), nl=False)
    elif exact := git(repository, "diff-tree", "-r", "-p", "-M", "--binary", old, new):
        click.echo(os.fsencode(exact))


@click.command(epilog=example("loopwarden restore --best"))
@run_argument
@click.option("--best", is_flag=True, help="The best checkpoint.")
@click.option("--iteration", type=click.IntRange(0), metavar="N", help="That checkpoint; 0 is the baseline.")
@json_option
def restore(run: str | None, best: bool, iteration: int | None, as_json: bool) -> None:
    """Bring a run's worktree and branch back to a checkpoint.

    What it replaces is kept as a snapshot. RUN is the latest of this repository by default.
    """
    from loopwarden.driver import afterwards
    from loopwarden.driver.records import Runs

    if best == (iteration is not None):
        raise UsageError("give --best or --iteration N; `loopwarden diff --stat` lists the checkpoints")
    runs = Runs(state_dir())
    record = runs.find(run, Path.cwd())
    number = record.best if iteration is None else iteration
    before = afterwards.restore(runs, record.id, number)
    if as_json:
        print_json(
            {"run": record.id, "checkpoint": number, "branch": record.worktree.branch, "before": before}
        )
    else:
        place = record.worktree.branch or record.worktree.root
        click.echo(
            printable(f"{place} is at checkpoint {number}. The state before is kept as commit {before[:12]}.")
        )


@click.command(epilog=example("loopwarden clean", "loopwarden clean --all --branch"))
@run_argument
@click.option("--all", "every", is_flag=True, help="Every run of this repository that is not at work.")
@click.option("--branch", is_flag=True, help="Delete the branch too, even with work that is not merged.")
@json_option
def clean(run: str | None, every: bool, branch: bool, as_json: bool) -> None:
    """Remove a run's worktree, snapshots and logs.

    Its branch stays if it holds work that no other branch has.
    RUN is the latest of this repository by default.
    """
    from loopwarden.driver import afterwards
    from loopwarden.driver.records import Busy, Runs

    if every and run:
        raise UsageError("give RUN or --all, not both")
    runs, cleaned = Runs(state_dir()), []
    for record in runs.within(Path.cwd()) if every else [runs.find(run, Path.cwd())]:
        if runs.load(record.id) is None:  # it went with its work list
            continue
        try:
            for guest in runs.guests_of(record):
                afterwards.clean(runs, guest.id)
                _stand_down(guest.loop)
            kept = afterwards.clean(runs, record.id, branch=branch)
        except Busy:
            if not every:
                raise
            click.echo(f"{record.id} is still at work, and stays.", err=True)
            continue
        _stand_down(record.loop)
        cleaned.append({"run": record.id, "kept_branch": kept})
        if not as_json:
            click.echo(f"Removed {record.id}." + (f" Its work stays on the branch {kept}." if kept else ""))
    if as_json:
        print_json({"cleaned": cleaned})
    elif not cleaned:
        click.echo("There is no run to clean up.")


def _stand_down(loop: str) -> None:
    """A run that is gone should wait for nobody, in the inbox or in a digest."""
    with contextlib.suppress(LoopwardenError):
        if (client := Client()).get("/v1/check", loop=loop)["verdict"] in ("stop", "escalate"):
            person = {"loop": loop, "actor": "person", "source": "cli"}
            client.emit([{"type": "resume", "reason": "the run was cleaned up", **person}])
