"""Applies what a commit, pull or merge brought to an earlier state, so that going back does not undo it."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from loopwarden.evidence.diffs import cut_diff
from loopwarden.workspace.git import GitFailed, fields, git, git_bytes, joined, try_git

_LONGEST_FILE = 256 * 1024
_LONGEST = 4 * 1024 * 1024


class Difference(Struct, frozen=True):
    files: tuple[str, ...] = ()
    """A renamed file is here under both names."""
    added: int = 0
    removed: int = 0


def difference(folder: Path, old: str, new: str) -> Difference:
    if old == new:
        return Difference()
    output = git(folder, "diff-tree", "-r", "-z", "--numstat", "--no-renames", old, new)
    rows = [row.split("\t", 2) for row in fields(output)]
    added, removed = (sum(int(row[column]) for row in rows if row[column] != "-") for column in (0, 1))
    return Difference(tuple(row[2] for row in rows), added, removed)


def patch(folder: Path, old: str, new: str) -> str:
    """The unified diff, as text."""
    text = "" if old == new else git(folder, "diff-tree", "-r", "-p", "-M", old, new)
    return os.fsencode(text + "\n").decode(errors="replace") if text else ""


def in_full(folder: Path, old: str, new: str) -> str:
    """The diff of the files that were there before and still are, each as one hunk."""
    text = git(folder, "diff-tree", "-r", "-p", "-M", "--diff-filter=MR", f"-U{_LONGEST}", old, new)
    return os.fsencode(text + "\n").decode(errors="replace")


def shortened(diff: str) -> str:
    """Small enough to send. The largest files give way, so a generated one cannot crowd out a test."""
    return cut_diff(diff, _LONGEST, _LONGEST_FILE)


_REGULAR_FILE = "100"


class TreeEntry(NamedTuple):
    mode: str
    object_id: str


class TreeMove(NamedTuple):
    """Git moved the files from one commit or tree to another."""

    old: str
    new: str


class Merged(NamedTuple):
    tree: str
    stayed: list[str]
    """The files that differ from the earlier state, because git has changed them since."""


def carry_over(root: Path, earlier: str, current: str, moves: Iterable[TreeMove]) -> Merged:
    """The state ``earlier`` with the moves' changes. A file with a conflict stays as in ``current``."""
    differing = changed_entries(root, earlier, current)
    entries = {path: then for path, (then, _) in differing.items()}
    conflicts = set()
    for move in moves:
        if is_ancestor(root, move.new, move.old):  # a reset brings nothing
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
    return Merged(tree_with(root, earlier, changes), sorted(changes))


class MergeConflict(Exception):
    pass


def merge_contents(base: bytes | None, ours: bytes | None, theirs: bytes | None) -> bytes | None:
    """A three-way merge, in which None is a missing file. Raises Conflict."""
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


def changed_entries(root: Path, old: str, new: str) -> dict[str, tuple[TreeEntry | None, TreeEntry | None]]:
    """For each path that differs, its entry in each tree, or None where it is missing."""
    return raw_changes(git(root, "diff-tree", "-r", "-z", "--raw", "--no-renames", old, new))


def raw_changes(output: str) -> dict[str, tuple[TreeEntry | None, TreeEntry | None]]:
    """Reads the output of a git command that was given ``--raw -z --no-renames``."""
    changes, items = {}, fields(output)
    for about, path in zip(items[::2], items[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, _ = about.lstrip("\n:").split()
        changes[path] = _entry(old_mode, old_id), _entry(new_mode, new_id)
    return changes


def tree_with(root: Path, tree: str, changes: Mapping[str, TreeEntry | None]) -> str:
    """Writes a tree that differs from the given one in these entries. None removes a path."""
    if not changes:
        return tree
    removed = TreeEntry("0", "0" * len(git(root, "rev-parse", tree)))
    lines = joined(f"{' '.join(entry or removed)}\t{path}" for path, entry in changes.items())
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
    merged = os.fsdecode(merge_contents(*contents) or b"")
    mode = theirs.mode if ours.mode == base.mode else ours.mode
    return TreeEntry(mode, git(root, "hash-object", "-w", "--stdin", stdin=merged))
