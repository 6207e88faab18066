"""What differs between two snapshots."""

import os
from pathlib import Path

from msgspec import Struct

from loopwarden.evidence.diffs import cut_diff
from loopwarden.workspace.plumbing import fields, git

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
