"""What can be done with a run once it has ended: see it, restore a checkpoint, clean it up."""

import contextlib
import shutil
import time
from pathlib import Path

from msgspec import Struct

from loopwarden.driver import safekeeping
from loopwarden.driver.records import RunBusy, RunRecord, Runs
from loopwarden.driver.results import Checkpoint
from loopwarden.errors import BadInput
from loopwarden.evidence.tamper import in_diff
from loopwarden.workspace import unversioned
from loopwarden.workspace.descendants import end_marked
from loopwarden.workspace.gitdir import GitDir
from loopwarden.workspace.merging import TreeMove, carry_over, changed_entries, is_ancestor
from loopwarden.workspace.plumbing import ask, commit_of, git
from loopwarden.workspace.snapshot_diffs import patch, shortened
from loopwarden.workspace.snapshots import NAMESPACE, Snapshots, forget
from loopwarden.workspace.worktrees import uncommitted

_BRINGS_OTHERS_WORK = ("pull", "merge", "rebase", "cherry-pick", "commit (merge)", "commit (cherry-pick)")


class Restored(Struct, frozen=True, kw_only=True):
    before: str
    """The snapshot of the state that was replaced."""
    target: str
    stayed: list[str]
    """Files that are not as in the target, because a commit, pull or merge has changed them since."""
    weakened: bool
    """What stayed weakens a check, for instance by skipping a test."""
    submodules: list[str]
    """Those with changes, which a restore does not undo."""
    kept_files: list[str]
    """Replaced files that no snapshot holds exactly. Their copies are in ``kept_in``."""
    kept_in: Path
    bundles: dict[str, str] = {}
    """As in the run's record. A restore does not put these commits back."""


class Cleaned(Struct, frozen=True, kw_only=True):
    kept_branch: str | None = None
    deleted_tip: str | None = None
    """Where the branch stood, if it was deleted with work that no other branch has."""
    kept_refs: dict[str, list[str]] = {}
    """Snapshots that stay, each with the files whose content is nowhere else."""
    kept_files: list[str] = []
    """Files that git does not hold. Their copies are in ``kept_in``."""
    kept_in: Path | None = None
    warnings: list[str] = []


def checkpoint_of(record: RunRecord, number: int) -> Checkpoint:
    if not 0 <= number < len(record.checkpoints):
        has = f"0 to {len(record.checkpoints) - 1}" if record.checkpoints else "none yet"
        raise BadInput(f"{record.id} has no checkpoint {number}; it has {has}")
    return record.checkpoints[number]


def roll_back(runs: Runs, record: RunRecord, snapshots: Snapshots, number: int) -> Restored:
    """The caller holds the run, and saves its record."""
    target = checkpoint_of(record, number).commit
    copies = record.earlier_files if target == record.base else []
    message = f"Restore checkpoint {number} of {record.id}"
    return _go_back(runs, record, snapshots, target, number, copies, message)


def restore(runs: Runs, run: str, number: int | None = None) -> Restored:
    """Bring the worktree and its branch to a checkpoint, by default the best."""
    record = _loaded(runs, run)
    with runs.holding(record):
        restored = roll_back(runs, record, _reopen(runs, record), record.best if number is None else number)
        runs.save(record)
    return restored


def undo_restore(runs: Runs, run: str) -> Restored:
    """Bring back the state that the last restore replaced."""
    record = _loaded(runs, run)
    if record.replaced is None:
        raise BadInput(f"{run} has had no restore, so there is none to undo")
    with runs.holding(record):
        snapshots, message = _reopen(runs, record), f"Undo a restore of {run}"
        restored = _go_back(runs, record, snapshots, *record.replaced, record.replaced_files, message)
        runs.save(record)
    return restored


def clean(runs: Runs, run: str, *, branch: bool = False) -> Cleaned:
    """Remove a run's snapshots and record, and its worktree unless another run shares it.

    What exists nowhere else stays. With ``branch``, the checkpoints on the run's branch go all the same.
    """
    record = _loaded(runs, run)
    with runs.holding(record):
        return discard(runs, record, branch=branch)


def discard(runs: Runs, record: RunRecord, *, branch: bool = False) -> Cleaned:
    """``clean``, for a caller that holds the run. Nothing is removed until all that stays is safe."""
    worktree, keep_in = record.worktree, runs.keep_in(record)
    end_marked(record.mark)
    is_shared = any(other.worktree == worktree and other.id != record.id for other in runs.all())
    warnings = safekeeping.after_work_in_place(runs, record)
    files, on_disk = [], None
    if not worktree.branch and GitDir.of(worktree.root):
        on_disk = Snapshots(worktree, record.id).take(record.head, "The files at the clean-up")
    elif worktree.branch and not is_shared and (record.prepared or record.checkpoints):
        files = _empty_worktree(record, keep_in, drops_branch=branch)
    tip = worktree.tip()
    drops_work = branch and not is_shared and tip is not None and not _holds_nothing_new(record)
    refs = _rescue_snapshots(record, on_disk, without_branch=drops_work)
    if not is_shared:
        worktree.remove()
        if tip and (branch or _holds_nothing_new(record)):
            worktree.delete_branch()
        runs.lock_of(worktree).unlink(missing_ok=True)
    forget(worktree.repository, record.id)
    shutil.rmtree(runs.folder(record.id), ignore_errors=True)
    stays = worktree.tip() is not None
    return Cleaned(
        kept_branch=worktree.branch if stays else None,
        deleted_tip=tip if drops_work and not stays else None,
        kept_refs=refs,
        kept_files=files,
        kept_in=keep_in if files else None,
        warnings=warnings,
    )


def prune(runs: Runs, retention: float) -> None:
    """Clean up every run that has been idle for that many seconds. No work is lost."""
    for record in runs.all():
        if record.updated < time.time() - retention:
            with contextlib.suppress(RunBusy, BadInput, OSError):
                clean(runs, record.id)


def _reopen(runs: Runs, record: RunRecord) -> Snapshots:
    """Takes in what a person may have done in the worktree since the run last worked there."""
    worktree = record.worktree
    end_marked(record.mark)
    if not worktree.exists():
        raise BadInput(f"the worktree {worktree.root} is gone")
    snapshots = Snapshots(worktree, record.id)
    safekeeping.after_work_in_place(runs, record)
    if tip := worktree.tip():
        snapshots.pin_staged()
        snapshots.pin("head", commit_of(worktree.root, "HEAD") or tip)
        if record.turn is None:
            record.head = tip
    return snapshots


def _go_back(
    runs: Runs,
    record: RunRecord,
    snapshots: Snapshots,
    target: str,
    number: int,
    copies: list[Path],
    message: str,
) -> Restored:
    """``copies`` are folders with the files of the target state that its snapshot does not hold exactly."""
    root, keep_in = record.worktree.root, runs.keep_in(record)
    moves = _moves_on_the_branch(record, target) if record.worktree.branch else snapshots.moves_since(target)
    tree, stayed = carry_over(root, target, snapshots.take(record.head, "The files before a restore"), moves)
    before, record.head = snapshots.restore(tree, record.head, message, keep_in)
    safekeeping.put_back(root, copies, keep_in, but=stayed, saved=changed_entries(root, before, tree))
    record.replaced_files = [keep_in]
    record.replaced, record.current, record.turn = (before, record.current), number, None
    changed = {path.rstrip("/") for path in uncommitted(root)}
    return Restored(
        before=before,
        target=target,
        stayed=stayed,
        weakened=bool(stayed and in_diff(shortened(patch(root, target, record.head)))),
        submodules=[path for path in unversioned.submodules(root) if path in changed],
        kept_files=unversioned.files_below(keep_in),
        kept_in=keep_in,
        bundles=record.bundles,
    )


def _moves_on_the_branch(record: RunRecord, target: str) -> list[TreeMove]:
    """The moves of the run's branch since ``target``, except for snapshots and the agent's own commits."""
    root, ref = record.worktree.root, f"refs/heads/{record.worktree.branch}"
    log = (ask(root, "log", "--walk-reflogs", "--format=%H %gs", ref, "--") or "").split("\n")
    moves, old = [], None
    for new, _, action in (line.partition(" ") for line in reversed(log)):
        if old and action != "loopwarden":
            in_a_checkpoint = is_ancestor(root, new, record.checkpoints[-1].commit)
            if action.startswith(_BRINGS_OTHERS_WORK) or not in_a_checkpoint:
                moves.append(TreeMove(old, new))
        old = new if old or new == target else None
    return moves


def _empty_worktree(record: RunRecord, keep_in: Path, *, drops_branch: bool) -> list[str]:
    """Saves what is left in a run's own worktree. Gives the files that were copied out of it."""
    worktree = record.worktree
    if GitDir.of(worktree.root) is None:  # its repository was moved or deleted, so git can keep nothing
        return safekeeping.rescue_folder(worktree.root, keep_in)
    snapshots = Snapshots(worktree, record.id)
    head = commit_of(worktree.root, "HEAD") or record.head
    snapshots.pin("head", head)
    snapshots.pin_staged()
    last = snapshots.take(worktree.tip() or head, "Keep what was left in the worktree")
    if drops_branch:
        snapshots.pin("last", last)
    else:
        snapshots.keep("last", last)
    return safekeeping.rescue_files(record, snapshots, keep_in, agents_too=not drops_branch)


def _rescue_snapshots(
    record: RunRecord, on_disk: str | None, *, without_branch: bool
) -> dict[str, list[str]]:
    """On a branch of the run's own, the checkpoints share the branch's fate. In place they have no branch."""
    worktree = record.worktree
    # A work list has no checkpoints of its own: its head holds those of its items.
    made = [each.commit for each in record.checkpoints] or [record.head]
    checkpoints = made if worktree.branch else []
    doomed = worktree.branch if without_branch else None
    if doomed and (tip := worktree.tip()):
        git(worktree.repository, "update-ref", f"{NAMESPACE}/{record.id}/branch", tip)
    return safekeeping.rescue_snapshots(record, checkpoints, on_disk, doomed)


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
