"""What can be done with a run once it has ended: see it, restore a checkpoint, clean it up."""

import contextlib
import shutil
import time

from loopwarden.driver.records import Busy, RunRecord, Runs
from loopwarden.driver.results import Checkpoint
from loopwarden.errors import BadInput
from loopwarden.workspace.descendants import end_marked
from loopwarden.workspace.plumbing import ask
from loopwarden.workspace.snapshots import Snapshots, forget


def checkpoint_of(record: RunRecord, number: int) -> Checkpoint:
    if not 0 <= number < len(record.checkpoints):
        has = f"0 to {len(record.checkpoints) - 1}" if record.checkpoints else "none yet"
        raise BadInput(f"{record.id} has no checkpoint {number}; it has {has}")
    return record.checkpoints[number]


def roll_back(record: RunRecord, snapshots: Snapshots, number: int) -> str:
    """Gives the snapshot of the state that was replaced. The caller holds the run, and saves its record."""
    target = checkpoint_of(record, number).commit
    before, record.head = snapshots.restore(
        target, record.head, f"Restore checkpoint {number} of {record.id}"
    )
    record.current, record.turn = number, None
    return before


def restore(runs: Runs, run: str, number: int | None = None) -> str:
    """Bring the worktree and its branch to a checkpoint, by default the best. Gives the replaced state."""
    record = _loaded(runs, run)
    with runs.holding(record):
        end_marked(record.mark)
        if not record.worktree.exists():
            raise BadInput(f"the worktree {record.worktree.root} is gone")
        before = roll_back(record, Snapshots(record.worktree, run), record.best if number is None else number)
        runs.save(record)
    return before


def clean(runs: Runs, run: str, *, branch: bool = False) -> str | None:
    """Remove a run's snapshots and record, and its worktree unless another run shares it.

    Gives the branch if that stays. Without ``branch`` it does whenever it holds work found nowhere else.
    """
    record = _loaded(runs, run)
    with runs.holding(record):
        return discard(runs, record, branch=branch)


def discard(runs: Runs, record: RunRecord, *, branch: bool = False) -> str | None:
    """``clean``, for a caller that holds the run."""
    worktree, kept = record.worktree, record.worktree.branch
    end_marked(record.mark)
    if not any(other.worktree == worktree and other.id != record.id for other in runs.all()):
        if record.checkpoints and not branch and worktree.exists() and (tip := worktree.tip()):
            snapshots = Snapshots(worktree, record.id)
            snapshots.keep("last", snapshots.take(tip, "Keep what was left in the worktree"))
        worktree.remove()
        if worktree.tip() is None or ((branch or _holds_nothing_new(record)) and worktree.delete_branch()):
            kept = None
        runs.lock_of(worktree).unlink(missing_ok=True)
    forget(worktree.repository, record.id)
    shutil.rmtree(runs.folder(record.id), ignore_errors=True)
    return kept


def prune(runs: Runs, retention: float) -> None:
    """Clean up every run that has been idle for that many seconds. No branch with work on it is lost."""
    for record in runs.all():
        if record.updated < time.time() - retention:
            with contextlib.suppress(Busy, BadInput, OSError):
                clean(runs, record.id)


def _holds_nothing_new(record: RunRecord) -> bool:
    worktree = record.worktree
    own = f"refs/heads/{worktree.branch}"
    query = (
        "for-each-ref",
        "--format=%(refname)",
        f"--contains={own}",
        "refs/heads",
        "refs/remotes",
        "refs/tags",
    )
    return any(ref != own for ref in (ask(worktree.repository, *query) or "").splitlines())


def _loaded(runs: Runs, run: str) -> RunRecord:
    if (record := runs.load(run)) is None:
        raise BadInput(f"no run is named {run!r}")
    return record
