"""Finds the tracked files that a command changed, by comparing their sizes and times before and after it.

A hook waits for this, so git runs only when its index has changed or the old text of a file is needed.
"""

import os
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from loopwarden.model.bounded import touch
from loopwarden.workspace import git
from loopwarden.workspace.contents import ABSENT, Content, read_content
from loopwarden.workspace.places import Location

MOST_FILES = 300
"""Looking at more tracked files than this would make a hook too slow."""
_MOST_WORKTREES = 8
_MOST_KEPT_BYTES = 8 * 1024 * 1024
_MOST_REPORTED = 50
_MOST_WITH_TEXT = 10

Stamp = tuple[int, int] | None
"""A file's modification time and size, or None if there is no such file."""


class Baseline(NamedTuple):
    """A worktree's files at one moment. Paths are relative to the root."""

    root: Path
    time: float
    index_stamp: Stamp
    stamps: dict[str, Stamp]
    staged: dict[str, str]
    """The object id of each file that matches git's index."""
    contents: dict[str, Content]
    """The contents of the other files, as many as fit in the memory limit."""

    def changes(self) -> dict[Path, Content | None]:
        """Returns the files written since the baseline, each with its earlier content if known. Blocks."""
        now = _stamps(self.root, self.stamps)
        names = [name for name, stamp in self.stamps.items() if now[name] != stamp][:_MOST_REPORTED]
        wanted = [self.staged[name] for name in names if name in self.staged]
        objects = git.read_objects(self.root, wanted) if len(names) <= _MOST_WITH_TEXT else {}
        before = {name: objects.get(self.staged.get(name, "")) for name in names}
        return {
            self.root / name: self.contents.get(name) if data is None else Content.of(data)
            for name, data in before.items()
        }


class TrackedFiles:
    def __init__(self) -> None:
        self._latest: dict[Path, Baseline] = {}
        self._lock = threading.Lock()

    def baseline(self, location: Location, also: Iterable[str] = ()) -> Baseline | None:
        """Covers the tracked files and those in ``also``. Returns None for too large a worktree. Blocks."""
        if location.git is None or _index_entry_count(location.git.own / "index") > MOST_FILES:
            return None
        with self._lock:
            index, last = _stamps(location.git.own, ["index"])["index"], self._latest.get(location.root)
            if last is None or last.index_stamp != index:
                last = _baseline_from_index(location.root, index)
            touch(self._latest, location.root, found := _refreshed(last, also), _MOST_WORKTREES)
        return found if found.stamps else None


def baseline_of(root: Path, names: Iterable[str]) -> Baseline:
    """Takes a baseline of only these files. Blocks."""
    return _refreshed(Baseline(root, 0.0, None, _stamps(root, names), {}, {}), ())


def _index_entry_count(index: Path) -> int:
    """Reads the count from the index's header, where it follows the signature and the version."""
    try:
        with index.open("rb") as file:
            return int.from_bytes(file.read(12)[8:], "big")
    except OSError:
        return 0


def _baseline_from_index(root: Path, index: Stamp) -> Baseline:
    listing = git.read_index(root)
    names = [*listing.clean, *listing.changed]
    stamps = _stamps(root, names) if len(names) <= MOST_FILES else {}
    return Baseline(root, 0.0, index, stamps, listing.clean if stamps else {}, {})


def _refreshed(last: Baseline, also: Iterable[str]) -> Baseline:
    """Updates a baseline, reading only the files that were written since it was taken."""
    began, stamps = time.time(), _stamps(last.root, [*last.stamps, *also] if last.stamps else [])
    written = {name for name, stamp in stamps.items() if last.stamps.get(name, ()) != stamp}
    staged = last.staged
    if not written.isdisjoint(staged):
        staged = {name: object_id for name, object_id in staged.items() if name not in written}
    contents, room = {}, _MOST_KEPT_BYTES
    for name in stamps.keys() - staged.keys():
        size = stamp[1] if (stamp := stamps[name]) else 0
        if size <= room:
            known = None if name in written else last.contents.get(name)
            if content := known or (read_content(last.root / name) if stamp else Content(ABSENT)):
                contents[name], room = content, room - size
    return Baseline(last.root, began, last.index_stamp, stamps, staged, contents)


def _stamps(root: Path, names: Iterable[str]) -> dict[str, Stamp]:
    found: dict[str, Stamp] = {}
    prefix = f"{root}/"
    for name in names:
        try:
            status = os.lstat(prefix + name)
            found[name] = status.st_mtime_ns, status.st_size
        except OSError:
            found[name] = None
    return found
