"""Keeps whatever a run, or the removal of one, would otherwise leave no copy of."""

import math
import os
import shutil
from collections.abc import Container, Iterable
from itertools import islice
from pathlib import Path

from loopwarden.driver.records import RunRecord, Runs
from loopwarden.reports.quoting import listed
from loopwarden.workspace import unversioned
from loopwarden.workspace.gitdir import GitDir
from loopwarden.workspace.merging import raw_changes
from loopwarden.workspace.plumbing import ask, commit_of, fields, git
from loopwarden.workspace.snapshots import NAMESPACE, Snapshots

KEPT_REFS = "refs/loopwarden-kept"
MOST_COPIED_BYTES = 64 * 2**20
MOST_COPIED_FILES = 5000


def before_work_in_place(runs: Runs, record: RunRecord, snapshots: Snapshots) -> list[str]:
    """Saves the person's work before an agent starts or resumes among it. Gives warnings."""
    root, warnings = record.worktree.root, after_work_in_place(runs, record)
    # If the agent edits `.gitignore`, these must not enter a snapshot: a restore would then remove them.
    ignored = [path for path in unversioned.ignored(root) if Path(path).name not in unversioned.TOOL_CACHES]
    snapshots.leave_out(ignored)
    snapshots.pin_work(record.head)
    snapshots.remember_modes()
    for stash in (ask(root, "stash", "list", "--format=%H") or "").split():
        snapshots.pin("stash", stash)
    paths = {*snapshots.outside(), *unversioned.submodules(root), *unversioned.filtered(root)}
    paths.update(unversioned.with_other_line_ends(root))
    if uncopied := _copy_smallest_first(record, paths):
        warnings.append(
            f"no checkpoint holds {listed(uncopied)}, and no copy was made: too large or unreadable"
        )
    return warnings


def after_work_in_place(runs: Runs, record: RunRecord) -> list[str]:
    """Keeps the copies of the files that have changed or are gone, whoever did it, and drops the rest."""
    root, copies = record.worktree.root, _copies(record)
    changed = [
        each
        for each in unversioned.files_below(copies)
        if not unversioned.are_equal(root / each, copies / each)
    ]
    warnings = _keep_lost_commits(runs, record)
    if changed:
        folder = runs.keep_in(record)
        for path in changed:
            unversioned.copy(copies / path, folder / path)
        record.earlier_files.append(folder)
        runs.save(record)
        warnings.append(
            f"{listed(changed)} changed, and no checkpoint holds the original; see the copy in {folder}"
        )
    shutil.rmtree(copies, ignore_errors=True)
    return warnings


def put_back(
    root: Path, folders: list[Path], keep_in: Path, *, but: list[str], saved: Container[str]
) -> None:
    """Brings back the files in these folders, each from the first that has it.

    What they replace is copied to ``keep_in``, unless its path is among those ``saved`` already.
    """
    earliest = {path: folder for folder in reversed(folders) for path in unversioned.files_below(folder)}
    for path, folder in earliest.items():
        file = root / path
        blocked = file.parent.resolve() != file.parent or (file.is_dir() and not file.is_symlink())
        blocked = blocked or any(parent.is_file() for parent in file.parents)
        if blocked or any(map(Path(path).is_relative_to, but)) or unversioned.are_equal(file, folder / path):
            continue
        if os.path.lexists(file) and path not in saved and not os.path.lexists(keep_in / path):
            unversioned.copy(file, keep_in / path)
        unversioned.copy(folder / path, file)


def rescue_files(record: RunRecord, snapshots: Snapshots, keep_in: Path, *, agents_too: bool) -> list[str]:
    """Copies from a worktree, before it is removed, the files that git does not hold.

    Times cannot tell an agent's file from a check's, so only what is older than the first agent is left out.
    Without ``agents_too``, so is all that the run itself wrote.
    """
    worktree, rescued = record.worktree, []
    starts = [began for began, _ in record.agent_times if agents_too]
    since = min([*starts, record.idle_since or math.inf])
    root = worktree.root
    paths = {*snapshots.outside(), *snapshots.left_out(), *unversioned.submodules(root)}
    for path in sorted(set(unversioned.files_in(root, paths))):
        file = root / path
        if file.name == ".git" or (
            _last_change(root, path) >= since and not unversioned.are_equal(file, worktree.repository / path)
        ):
            rescued += _keep(root, [path], keep_in)
    for folder in worktree.home.glob("set-aside-*") if agents_too else ():
        rescued += _keep(worktree.home, unversioned.files_in(worktree.home, [folder.name]), keep_in)
    return rescued


def rescue_folder(root: Path, keep_in: Path) -> list[str]:
    names = sorted(entry.name for entry in root.glob("*") if entry.name != ".git")
    return _keep(root, unversioned.files_in(root, names), keep_in)


def rescue_snapshots(
    record: RunRecord, expendable: Iterable[str], on_disk: str | None, doomed_branch: str | None
) -> dict[str, list[str]]:
    """Moves each of the run's refs that holds the only copy of a file's content to ``KEPT_REFS``.

    Gives the new refs, each with those files. ``on_disk`` is a snapshot of files that stay where they are.
    The commits in ``expendable`` need no rescue, and ``doomed_branch`` is about to be deleted.
    """
    repository, rescued = record.worktree.repository, {}
    prefix = f"{NAMESPACE}/{record.id}/"
    if GitDir.of(repository) is None:
        return {}
    refs = git(repository, "for-each-ref", "--format=%(refname) %(objectname)", prefix).splitlines()
    elsewhere = [f"--exclude={doomed_branch or ''}", "--branches", "--tags", "--remotes", *expendable]
    elsewhere += (ask(repository, "stash", "list", "--format=%H") or "").split()
    safe = {entry.split()[1] for entry in fields(git(repository, "ls-files", "-z", "--stage"))}
    for tree in filter(None, (on_disk, commit_of(repository, "HEAD"))):
        safe.update(entry.split()[2] for entry in fields(git(repository, "ls-tree", "-r", "-z", tree)))
    for ref, commit in map(str.split, refs):
        if ref.startswith(f"{prefix}lane-"):  # a work list has tried these, and chosen another
            continue
        if only_here := _new_contents(repository, commit, elsewhere, safe):
            kept = f"{KEPT_REFS}/{record.id}/{ref.removeprefix(prefix)}"
            git(repository, "update-ref", kept, commit)
            rescued[kept] = sorted(set(only_here.values()))
            safe.update(only_here)
    return rescued


def _new_contents(repository: Path, commit: str, elsewhere: list[str], safe: set[str]) -> dict[str, str]:
    """The path of each content that this commit and its ancestors add, by its object id."""
    found = {}
    for each in git(repository, "rev-list", commit, "--not", *elsewhere).split():
        show = ("diff-tree", "-r", "-m", "--root", "--raw", "-z", "--no-renames", "--no-commit-id", each)
        for path, (_, entry) in raw_changes(git(repository, *show)).items():
            if entry and entry.object_id not in safe:
                found[entry.object_id] = path
    return found


def _copies(record: RunRecord) -> Path:
    return record.worktree.home / f"copies-{record.id}"


def _bundles(record: RunRecord) -> Path:
    return record.worktree.home / f"bundles-{record.id}"


def _keep(root: Path, paths: Iterable[str], keep_in: Path) -> list[str]:
    """Copies each file, and bundles the commits of each ``.git``. Gives the names of what it wrote."""
    kept = []
    for path in paths:
        if Path(path).name != ".git":
            unversioned.copy(root / path, keep_in / path)
            kept.append(path)
        elif unversioned.bundle_unpushed(
            (root / path).parent, keep_in / (name := f"{Path(path).parent}.bundle")
        ):
            kept.append(name)
    return kept


def _keep_lost_commits(runs: Runs, record: RunRecord) -> list[str]:
    """Keeps the bundle of each nested repository that has lost a commit or a stash. Gives warnings."""
    bundles, folder, warnings = _bundles(record), runs.keep_in(record), []
    for name in unversioned.files_below(bundles):
        path = name.removesuffix(".bundle")
        if name != path and not unversioned.holds_all_of(record.worktree.root / path, bundles / name):
            unversioned.copy(bundles / name, folder / name)
            record.bundles[str(folder / name)] = path
            runs.save(record)
            warnings.append(
                f"the repository {path} has lost commits; they are in the git bundle {folder / name}"
            )
    shutil.rmtree(bundles, ignore_errors=True)
    return warnings


def _copy_smallest_first(record: RunRecord, paths: Iterable[str]) -> list[str]:
    """Gives the paths that did not fit. A small `.env` must not lose its place to a large `build`."""
    root = record.worktree.root
    groups = []
    for path in paths:
        files = islice(unversioned.files_in(root, [path]), MOST_COPIED_FILES + 1)
        sizes = {file: _size(root / file) for file in files}
        # A long history must not cost a repository's uncommitted files their copy.
        for history in [file for file in sizes if Path(file).name == ".git"]:
            size = sizes.pop(history)
            groups.append((size, history, {history: size}))
        groups.append((sum(sizes.values()), path, sizes))
    room, places, uncopied = MOST_COPIED_BYTES, MOST_COPIED_FILES, []
    for size, path, sizes in sorted(groups, key=lambda group: group[:2]):
        readable = all(os.access(root / file, os.R_OK, follow_symlinks=False) for file in sizes)
        if size > room or len(sizes) > places or not readable:
            uncopied.append(path)
            continue
        room, places = room - size, places - len(sizes)
        present = [file for file in sizes if os.path.lexists(root / file)]
        _keep(root, present, _bundles(record) if Path(path).name == ".git" else _copies(record))
    return uncopied


def _size(file: Path) -> int:
    if file.name == ".git":
        return unversioned.unpushed_size(file.parent)
    try:
        return file.lstat().st_size
    except OSError:
        return 0


def _last_change(root: Path, path: str) -> float:
    """A file that was moved here with its folder keeps its own time, so the folders' times count too."""
    return max((root / each).lstat().st_ctime for each in [Path(path), *Path(path).parents[:-1]])
