"""Removes a run, but keeps whatever exists nowhere else."""

import contextlib
import math
import shutil
import time
from pathlib import Path

from msgspec import Struct

from loopwarden.driver.records import RunBusy, RunRecord, Runs
from loopwarden.driver.restoring import after_work_in_place
from loopwarden.errors import BadInput
from loopwarden.workspace import unversioned
from loopwarden.workspace.commands import end_tagged
from loopwarden.workspace.git import commit_of, fields, git, stash_commits, try_git
from loopwarden.workspace.places import GitDir
from loopwarden.workspace.snapshots import NAMESPACE, Snapshots, forget
from loopwarden.workspace.trees import raw_changes

KEPT_REFS = "refs/loopwarden-kept"


class CleanupResult(Struct, frozen=True, kw_only=True):
    kept_branch: str | None = None
    deleted_tip: str | None = None
    """The branch's last commit, if it was deleted with work that no other branch has."""
    kept_refs: dict[str, list[str]] = {}
    """The snapshots that stay, each with the files whose content is nowhere else."""
    kept_files: list[str] = []
    """Files that git does not hold. Their copies are in ``kept_in``."""
    kept_in: Path | None = None
    warnings: list[str] = []


def clean(runs: Runs, run: str, *, branch: bool = False) -> CleanupResult:
    """Removes a run's snapshots and record, and its worktree unless another run shares it.

    With ``branch``, the run's branch and its checkpoints are deleted even if they are not merged.
    """
    record = runs.require(run)
    with runs.holding(record):
        return discard(runs, record, branch=branch)


def discard(runs: Runs, record: RunRecord, *, branch: bool = False) -> CleanupResult:
    """Like ``clean``, for a caller that holds the lock. It saves everything before removing anything."""
    worktree, keep_in = record.worktree, runs.keep_in(record)
    end_tagged(record.tag)
    is_shared = any(other.worktree == worktree and other.id != record.id for other in runs.all())
    warnings = after_work_in_place(runs, record)
    files, on_disk = [], None
    if not worktree.branch and GitDir.of(worktree.root):
        on_disk = Snapshots(worktree, record.id).take(record.head, "The files at the clean-up")
    elif worktree.branch and not is_shared and (record.prepared or record.checkpoints):
        files = _rescue_worktree(record, keep_in, drops_branch=branch)
    tip = worktree.tip()
    drops_work = branch and not is_shared and tip is not None and not _branch_is_merged(record)
    refs = _rescue_snapshots(record, on_disk, drops_branch=drops_work)
    if not is_shared:
        worktree.remove()
        if tip and (branch or _branch_is_merged(record)):
            worktree.delete_branch()
        runs.lock_of(worktree).unlink(missing_ok=True)
    forget(worktree.repository, record.id)
    shutil.rmtree(runs.folder(record.id), ignore_errors=True)
    stays = worktree.tip() is not None
    return CleanupResult(
        kept_branch=worktree.branch if stays else None,
        deleted_tip=tip if drops_work and not stays else None,
        kept_refs=refs,
        kept_files=files,
        kept_in=keep_in if files else None,
        warnings=warnings,
    )


def prune(runs: Runs, retention: float) -> None:
    """Cleans up every run that has been idle for that many seconds."""
    for record in runs.all():
        if record.updated < time.time() - retention:
            with contextlib.suppress(RunBusy, BadInput, OSError):
                clean(runs, record.id)


def _rescue_worktree(record: RunRecord, keep_in: Path, *, drops_branch: bool) -> list[str]:
    """Saves what is left in a run's own worktree. Returns the files that were copied out of it."""
    worktree = record.worktree
    if GitDir.of(worktree.root) is None:  # The repository was moved or deleted, so git can keep nothing.
        names = sorted(entry.name for entry in worktree.root.glob("*") if entry.name != ".git")
        return unversioned.copy_or_bundle(worktree.root, unversioned.files_in(worktree.root, names), keep_in)
    snapshots = Snapshots(worktree, record.id)
    head = commit_of(worktree.root, "HEAD") or record.head
    snapshots.pin("head", head)
    snapshots.pin_staged()
    last = snapshots.take(worktree.tip() or head, "Keep what was left in the worktree")
    if drops_branch:
        snapshots.pin("last", last)
    else:
        snapshots.keep("last", last)
    return _rescue_files(record, snapshots, keep_in, with_agent_files=not drops_branch)


def _rescue_files(
    record: RunRecord, snapshots: Snapshots, keep_in: Path, *, with_agent_files: bool
) -> list[str]:
    """Copies the files that git does not hold out of a worktree that is about to be removed.

    Times cannot tell an agent's file from a check's, so only files older than the first agent are skipped.
    Without ``with_agent_files``, everything that the run itself wrote is skipped too.
    """
    worktree, rescued = record.worktree, []
    starts = [began for began, _ in record.agent_times if with_agent_files]
    since = min([*starts, record.idle_since or math.inf])
    root = worktree.root
    paths = {*snapshots.outside(), *snapshots.left_out(), *unversioned.submodules(root)}
    for path in sorted(set(unversioned.files_in(root, paths))):
        file = root / path
        if file.name == ".git" or (
            _last_change(root, path) >= since and not unversioned.are_equal(file, worktree.repository / path)
        ):
            rescued += unversioned.copy_or_bundle(root, [path], keep_in)
    for folder in worktree.home.glob("set-aside-*") if with_agent_files else ():
        files = unversioned.files_in(worktree.home, [folder.name])
        rescued += unversioned.copy_or_bundle(worktree.home, files, keep_in)
    return rescued


def _last_change(root: Path, path: str) -> float:
    """A file that was moved with its folder keeps its own ctime, so the folders' times count too."""
    return max((root / each).lstat().st_ctime for each in [Path(path), *Path(path).parents[:-1]])


def _rescue_snapshots(record: RunRecord, on_disk: str | None, *, drops_branch: bool) -> dict[str, list[str]]:
    """Moves each of the run's refs that holds the only copy of a file's content to ``KEPT_REFS``.

    Returns the new refs, each with those files. ``on_disk`` is a snapshot of files that stay where they are.
    """
    worktree, rescued = record.worktree, {}
    repository, prefix = worktree.repository, f"{NAMESPACE}/{record.id}/"
    if GitDir.of(repository) is None:
        return {}
    if drops_branch and (tip := worktree.tip()):
        git(repository, "update-ref", f"{prefix}branch", tip)
    excluded = worktree.branch if drops_branch else ""
    elsewhere = [f"--exclude={excluded}", "--branches", "--tags", "--remotes", *stash_commits(repository)]
    if worktree.branch:
        # The checkpoints are kept or dropped with the branch. A work list's head holds those of its items.
        elsewhere += [each.commit for each in record.checkpoints] or [record.head]
    refs = git(repository, "for-each-ref", "--format=%(refname) %(objectname)", prefix).splitlines()
    safe = {entry.split()[1] for entry in fields(git(repository, "ls-files", "-z", "--stage"))}
    for tree in filter(None, (on_disk, commit_of(repository, "HEAD"))):
        safe.update(entry.split()[2] for entry in fields(git(repository, "ls-tree", "-r", "-z", tree)))
    for ref, commit in map(str.split, refs):
        if ref.startswith(f"{prefix}lane-"):  # A work list has already chosen among its lanes.
            continue
        if only_here := _new_contents(repository, commit, elsewhere, safe):
            kept = f"{KEPT_REFS}/{record.id}/{ref.removeprefix(prefix)}"
            git(repository, "update-ref", kept, commit)
            rescued[kept] = sorted(set(only_here.values()))
            safe.update(only_here)
    return rescued


def _new_contents(repository: Path, commit: str, elsewhere: list[str], safe: set[str]) -> dict[str, str]:
    """Maps the id of each content that only this commit or its ancestors hold to its path."""
    found = {}
    for each in git(repository, "rev-list", commit, "--not", *elsewhere).split():
        changes = raw_changes(repository, "diff-tree", "-r", "-m", "--root", "--no-commit-id", each)
        for path, (_, entry) in changes.items():
            if entry and entry.object_id not in safe:
                found[entry.object_id] = path
    return found


def _branch_is_merged(record: RunRecord) -> bool:
    worktree = record.worktree
    own = f"refs/heads/{worktree.branch}"
    kinds = ("refs/heads", "refs/remotes", "refs/tags")
    refs = try_git(worktree.repository, "for-each-ref", "--format=%(refname)", f"--contains={own}", *kinds)
    return any(ref != own for ref in (refs or "").splitlines())
