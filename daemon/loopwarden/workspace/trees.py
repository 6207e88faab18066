"""Compares and merges git trees, without touching the worktree or its index."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from loopwarden.evidence.diffs import cut_diff
from loopwarden.workspace.git import GitFailed, fields, git, git_bytes, nul_separated, try_git

_LONGEST_FILE = 256 * 1024
_LONGEST = 4 * 1024 * 1024
_REGULAR_FILE = "100"


class Difference(Struct, frozen=True):
    files: tuple[str, ...] = ()
    """The changed paths. A renamed file is listed under both names."""
    added: int = 0
    removed: int = 0


def difference(folder: Path, old: str, new: str) -> Difference:
    if old == new:
        return Difference()
    output = git(folder, "diff-tree", "-r", "-z", "--numstat", "--no-renames", old, new)
    rows = [row.split("\t", 2) for row in fields(output)]
    added, removed = (sum(int(row[column]) for row in rows if row[column] != "-") for column in (0, 1))
    return Difference(tuple(row[2] for row in rows), added, removed)


def patch(folder: Path, old: str, new: str, *options: str) -> str:
    """The unified diff, as text."""
    if old == new:
        return ""
    return git_bytes(folder, "diff-tree", "-r", "-p", "-M", *options, old, new).decode(errors="replace")


def in_full(folder: Path, old: str, new: str) -> str:
    """The diff of the modified and renamed files, with each whole file as one hunk."""
    return patch(folder, old, new, "--diff-filter=MR", f"-U{_LONGEST}")


def shortened(diff: str) -> str:
    """Cuts a diff to a size that can be sent. The largest files are cut first, so none crowds out a test."""
    return cut_diff(diff, _LONGEST, _LONGEST_FILE)


class TreeEntry(NamedTuple):
    mode: str
    object_id: str


EntryChanges = dict[str, tuple[TreeEntry | None, TreeEntry | None]]
"""The old and the new entry of each path that differs. None means that the path is missing on that side."""


class TreeMove(NamedTuple):
    """A commit, pull or merge, which took the files from one commit or tree to another."""

    old: str
    new: str


def carry_over(root: Path, earlier: str, current: str, moves: Iterable[TreeMove]) -> tuple[str, list[str]]:
    """Applies the changes of the moves to ``earlier``, so that going back there does not undo them.

    A file with a conflict stays as it is in ``current``. Returns the tree, and the files in which it differs
    from ``earlier``.
    """
    differing = changed_entries(root, earlier, current)
    entries = {path: then for path, (then, _) in differing.items()}
    conflicts = set()
    for move in moves:
        if is_ancestor(root, move.new, move.old):  # A reset to an ancestor adds no work.
            continue
        for path, (old, new) in changed_entries(root, *move).items():
            if path in entries and path not in conflicts:
                try:
                    entries[path] = _merge_entries(root, old, entries[path], new)
                except MergeConflict:
                    conflicts.add(path)
    changes = {
        path: differing[path][1] if path in conflicts else entry
        for path, entry in entries.items()
        if path in conflicts or entry != differing[path][0]
    }
    return tree_with(root, earlier, changes), sorted(changes)


class MergeConflict(Exception):
    pass


def merge_contents(base: bytes | None, ours: bytes | None, theirs: bytes | None) -> bytes | None:
    """Merges three versions, where None is a missing file. Raises MergeConflict."""
    if ours in (base, theirs):
        return theirs
    if base == theirs:
        return ours
    if base is None or ours is None or theirs is None:
        raise MergeConflict
    with tempfile.TemporaryDirectory() as scratch:
        for name, data in (("ours", ours), ("base", base), ("theirs", theirs)):
            Path(scratch, name).write_bytes(data)
        if try_git(Path(scratch), "merge-file", "--quiet", "ours", "base", "theirs") is None:
            raise MergeConflict
        return Path(scratch, "ours").read_bytes()


def changed_entries(root: Path, old: str, new: str) -> EntryChanges:
    return raw_changes(root, "diff-tree", "-r", old, new)


def raw_changes(root: Path, command: str, *arguments: str) -> EntryChanges:
    """Runs one of git's diff commands, and parses its raw output."""
    changes, items = {}, fields(git(root, command, "--raw", "-z", "--no-renames", *arguments))
    for details, path in zip(items[::2], items[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, _ = details.lstrip("\n:").split()
        changes[path] = _entry(old_mode, old_id), _entry(new_mode, new_id)
    return changes


def tree_with(root: Path, tree: str, changes: Mapping[str, TreeEntry | None]) -> str:
    """Writes a tree that differs from the given one in these entries. None removes a path."""
    if not changes:
        return tree
    removed = TreeEntry("0", "0" * len(git(root, "rev-parse", tree)))
    lines = nul_separated(f"{' '.join(entry or removed)}\t{path}" for path, entry in changes.items())
    with tempfile.TemporaryDirectory() as scratch:
        index = {"GIT_INDEX_FILE": f"{scratch}/index"}
        git(root, "read-tree", tree, env=index)
        git(root, "update-index", "--replace", "-z", "--index-info", stdin=lines, env=index)
        return git(root, "write-tree", env=index)


def is_ancestor(root: Path, commit: str, of: str) -> bool:
    return try_git(root, "merge-base", "--is-ancestor", commit, of) is not None


def _entry(mode: str, object_id: str) -> TreeEntry | None:
    return TreeEntry(mode, object_id) if int(mode) else None


def _merge_entries(
    root: Path, base: TreeEntry | None, ours: TreeEntry | None, theirs: TreeEntry | None
) -> TreeEntry | None:
    if ours in (base, theirs):
        return theirs
    if not (base and ours and theirs):
        raise MergeConflict
    if not all(each.mode.startswith(_REGULAR_FILE) for each in (base, ours, theirs)):
        raise MergeConflict
    try:
        contents = [git_bytes(root, "cat-file", "blob", each.object_id) for each in (base, ours, theirs)]
    except GitFailed:
        raise MergeConflict from None
    merged = merge_contents(*contents) or b""
    mode = theirs.mode if ours.mode == base.mode else ours.mode
    return TreeEntry(mode, git(root, "hash-object", "-w", "--stdin", stdin=merged))
