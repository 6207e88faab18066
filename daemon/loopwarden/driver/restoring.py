"""Brings a run's files back to a checkpoint, without losing what that replaces.

Snapshots do not hold every file, so work in place also saves plain copies for a restore to put back.
"""

import os
import shutil
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from msgspec import Struct

from loopwarden.driver.model import Checkpoint
from loopwarden.driver.records import RunRecord, Runs
from loopwarden.errors import BadInput
from loopwarden.evidence.quoting import listed
from loopwarden.evidence.tamper import in_diff
from loopwarden.workspace import unversioned
from loopwarden.workspace.commands import end_tagged
from loopwarden.workspace.git import commit_of, stash_commits, try_git, uncommitted
from loopwarden.workspace.snapshots import Snapshots
from loopwarden.workspace.trees import TreeMove, carry_over, changed_entries, is_ancestor, patch, shortened
from loopwarden.workspace.unversioned import are_equal, files_below

MOST_COPIED_BYTES = 64 * 2**20
MOST_COPIED_FILES = 5000
_MERGE_ACTIONS = ("pull", "merge", "rebase", "cherry-pick", "commit (merge)", "commit (cherry-pick)")


class RestoreResult(Struct, frozen=True, kw_only=True):
    before: str
    """The snapshot of the state that was replaced."""
    target: str
    stayed: list[str]
    """Files that differ from the target, because a commit, pull or merge has changed them since."""
    weakened: bool
    """True if a change that stayed weakens a check, for instance by skipping a test."""
    submodules: list[str]
    """The submodules with changes, which a restore does not undo."""
    kept_files: list[str]
    """Replaced files that no snapshot holds exactly. Their copies are in ``kept_in``."""
    kept_in: Path
    bundles: dict[str, str] = {}
    """The bundles in the run's record. A restore does not put their commits back."""


def checkpoint_of(record: RunRecord, number: int) -> Checkpoint:
    if not 0 <= number < len(record.checkpoints):
        has = f"0 to {len(record.checkpoints) - 1}" if record.checkpoints else "none yet"
        raise BadInput(f"{record.id} has no checkpoint {number}; it has {has}")
    return record.checkpoints[number]


def roll_back(runs: Runs, record: RunRecord, snapshots: Snapshots, number: int) -> RestoreResult:
    """Like ``restore``, for a caller that holds the run's lock and saves its record afterwards."""
    target = checkpoint_of(record, number).commit
    copies = record.earlier_files if target == record.base else []
    message = f"Restore checkpoint {number} of {record.id}"
    return _restore_snapshot(runs, record, snapshots, target, number, copies, message)


def restore(runs: Runs, run: str, number: int | None = None) -> RestoreResult:
    """Brings the worktree and its branch to a checkpoint, by default the best."""
    record = runs.require(run)
    with _reopened(runs, record) as snapshots:
        return roll_back(runs, record, snapshots, record.best if number is None else number)


def undo_restore(runs: Runs, run: str) -> RestoreResult:
    """Brings back the state that the last restore replaced."""
    record = runs.require(run)
    if record.replaced is None:
        raise BadInput(f"{run} has had no restore, so there is none to undo")
    message = f"Undo a restore of {run}"
    with _reopened(runs, record) as snapshots:
        return _restore_snapshot(runs, record, snapshots, *record.replaced, record.replaced_files, message)


@contextmanager
def _reopened(runs: Runs, record: RunRecord) -> Iterator[Snapshots]:
    """Locks the run, and keeps what a person may have done in its worktree. Saves the record afterwards."""
    worktree = record.worktree
    with runs.holding(record):
        end_tagged(record.tag)
        if not worktree.exists():
            raise BadInput(f"the worktree {worktree.root} is gone")
        snapshots = Snapshots(worktree, record.id)
        after_work_in_place(runs, record)
        if tip := worktree.tip():
            snapshots.pin_staged()
            snapshots.pin("head", commit_of(worktree.root, "HEAD") or tip)
            if record.turn is None:
                record.head = tip
        yield snapshots
        runs.save(record)


def _restore_snapshot(
    runs: Runs,
    record: RunRecord,
    snapshots: Snapshots,
    target: str,
    number: int,
    copies: list[Path],
    message: str,
) -> RestoreResult:
    """``copies`` are folders with the files of the target state that its snapshot does not hold exactly."""
    root, keep_in = record.worktree.root, runs.keep_in(record)
    moves = _moves_on_the_branch(record, target) if record.worktree.branch else snapshots.moves_since(target)
    tree, stayed = carry_over(root, target, snapshots.take(record.head, "The files before a restore"), moves)
    before, record.head = snapshots.restore(tree, record.head, message, keep_in)
    put_back(root, copies, keep_in, skip=stayed, saved=changed_entries(root, before, tree))
    record.replaced_files = [keep_in]
    record.replaced, record.current, record.turn = (before, record.current), number, None
    changed = {path.rstrip("/") for path in uncommitted(root)}
    return RestoreResult(
        before=before,
        target=target,
        stayed=stayed,
        weakened=bool(stayed and in_diff(shortened(patch(root, target, record.head)))),
        submodules=[path for path in unversioned.submodules(root) if path in changed],
        kept_files=files_below(keep_in),
        kept_in=keep_in,
        bundles=record.bundles,
    )


def _moves_on_the_branch(record: RunRecord, target: str) -> list[TreeMove]:
    """The moves of the run's branch since ``target``, except for snapshots and the agent's own commits."""
    root, ref = record.worktree.root, f"refs/heads/{record.worktree.branch}"
    log = (try_git(root, "log", "--walk-reflogs", "--format=%H %gs", ref, "--") or "").split("\n")
    moves, old = [], None
    for new, _, action in (line.partition(" ") for line in reversed(log)):
        if old and action != "loopwarden":
            in_a_checkpoint = is_ancestor(root, new, record.checkpoints[-1].commit)
            if action.startswith(_MERGE_ACTIONS) or not in_a_checkpoint:
                moves.append(TreeMove(old, new))
        old = new if old or new == target else None
    return moves


def before_work_in_place(runs: Runs, record: RunRecord, snapshots: Snapshots) -> list[str]:
    """Saves the person's work before an agent starts or resumes in their tree. Returns warnings."""
    root, warnings = record.worktree.root, after_work_in_place(runs, record)
    # If the agent edits `.gitignore`, these must not enter a snapshot: a restore would then remove them.
    ignored = [path for path in unversioned.ignored(root) if Path(path).name not in unversioned.TOOL_CACHES]
    snapshots.leave_out(ignored)
    snapshots.pin_work(record.head)
    snapshots.remember_modes()
    for stash in stash_commits(root):
        snapshots.pin("stash", stash)
    paths = {*snapshots.outside(), *unversioned.submodules(root), *unversioned.filtered(root)}
    paths.update(unversioned.with_other_line_ends(root))
    if uncopied := listed(_copy_smallest_first(record, paths)):
        warnings.append(f"no checkpoint holds {uncopied}, and no copy was made: too large or unreadable")
    return warnings


def after_work_in_place(runs: Runs, record: RunRecord) -> list[str]:
    """Keeps the copies of files that changed or were deleted, and drops the rest. Returns warnings."""
    root, copies = record.worktree.root, _copies_folder(record)
    changed = [each for each in files_below(copies) if not are_equal(root / each, copies / each)]
    warnings = _keep_lost_commits(runs, record)
    if changed:
        folder = runs.keep_in(record)
        for path in changed:
            unversioned.copy(copies / path, folder / path)
        record.earlier_files.append(folder)
        runs.save(record)
        names = listed(changed)
        warnings.append(f"{names} changed, and no checkpoint holds the original; see the copy in {folder}")
    shutil.rmtree(copies, ignore_errors=True)
    return warnings


def put_back(
    root: Path, folders: list[Path], keep_in: Path, *, skip: list[str], saved: Container[str]
) -> None:
    """Brings back the files in these folders, each from the first folder that has it.

    A file that this replaces is copied to ``keep_in``, unless its path is in ``saved``.
    """
    earliest = {path: folder for folder in reversed(folders) for path in files_below(folder)}
    for path, folder in earliest.items():
        file = root / path
        blocked = file.parent.resolve() != file.parent or unversioned.is_folder(file)
        blocked = blocked or any(parent.is_file() for parent in file.parents)
        if blocked or any(map(Path(path).is_relative_to, skip)) or are_equal(file, folder / path):
            continue
        if os.path.lexists(file) and path not in saved and not os.path.lexists(keep_in / path):
            unversioned.copy(file, keep_in / path)
        unversioned.copy(folder / path, file)


def _copies_folder(record: RunRecord) -> Path:
    return record.worktree.home / f"copies-{record.id}"


def _bundles_folder(record: RunRecord) -> Path:
    return record.worktree.home / f"bundles-{record.id}"


def _keep_lost_commits(runs: Runs, record: RunRecord) -> list[str]:
    """Keeps the bundle of each nested repository that has lost a commit or a stash. Returns warnings."""
    bundles, folder, warnings = _bundles_folder(record), runs.keep_in(record), []
    for name in files_below(bundles):
        path = name.removesuffix(".bundle")
        if name != path and not unversioned.holds_all_of(record.worktree.root / path, bundles / name):
            unversioned.copy(bundles / name, kept := folder / name)
            record.bundles[str(kept)] = path
            runs.save(record)
            warnings.append(f"the repository {path} has lost commits; they are in the git bundle {kept}")
    shutil.rmtree(bundles, ignore_errors=True)
    return warnings


def _copy_smallest_first(record: RunRecord, paths: Iterable[str]) -> list[str]:
    """Returns the paths that did not fit. Small ones go first, so a large `build` cannot crowd out `.env`."""
    root = record.worktree.root
    groups = []
    for path in paths:
        files = islice(unversioned.files_in(root, [path]), MOST_COPIED_FILES + 1)
        sizes = {file: _size(root / file) for file in files}
        # A repository's commits are a group of their own, so large ones cannot crowd out its files.
        for history in [file for file in sizes if Path(file).name == ".git"]:
            size = sizes.pop(history)
            groups.append((size, history, {history: size}))
        groups.append((sum(sizes.values()), path, sizes))
    bytes_left, files_left, uncopied = MOST_COPIED_BYTES, MOST_COPIED_FILES, []
    for size, path, sizes in sorted(groups, key=lambda group: group[:2]):
        readable = all(os.access(root / file, os.R_OK, follow_symlinks=False) for file in sizes)
        if size > bytes_left or len(sizes) > files_left or not readable:
            uncopied.append(path)
            continue
        bytes_left, files_left = bytes_left - size, files_left - len(sizes)
        present = [file for file in sizes if os.path.lexists(root / file)]
        folder = _bundles_folder(record) if Path(path).name == ".git" else _copies_folder(record)
        unversioned.copy_or_bundle(root, present, folder)
    return uncopied


def _size(file: Path) -> int:
    if file.name == ".git":
        return unversioned.unpushed_size(file.parent)
    try:
        return file.lstat().st_size
    except OSError:
        return 0
