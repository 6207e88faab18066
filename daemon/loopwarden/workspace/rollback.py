"""Puts a file back as it was when the episode began, after backing up its current content."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from functools import cache, partial
from itertools import dropwhile, pairwise
from pathlib import Path
from typing import NamedTuple

from loopwarden.errors import BadInput
from loopwarden.workspace import git
from loopwarden.workspace.contents import ABSENT, ORDINARY, PRIVATE, Content, read_content, write_whole
from loopwarden.workspace.places import Location
from loopwarden.workspace.trees import MergeConflict, merge_contents
from loopwarden.workspace.versions import VersionEntry, Versions

_TRUSTED_SECONDS = 4 * 3600
"""A file is assumed to be unchanged for this long after it was last seen."""
_SAME_SAVE_SECONDS = 5


class RollbackTarget(NamedTuple):
    content: Content
    doubt: str | None = None
    """If this is not the content at the episode's start, says what it is instead and why."""
    mode: int | None = None
    """The last permissions that the file was seen with."""


def find_target(
    versions: Versions, location: Location, file: Path, began: float, event_times: Sequence[float] = ()
) -> RollbackTarget:
    """Returns the file as it was at the episode's start, plus what commits, pulls and merges changed since.

    ``event_times`` are the times in the loop's history, in the order in which the events were judged.
    """
    name = location.relative(file)
    entries = versions.steps(location.loop, name)
    edits = _edits_of_the_episode(entries, began, event_times)
    if not edits:
        raise BadInput(f"loopwarden saw no edit of {name} in this episode, so it has nothing to go back to")
    history = _GitHistory(location, file)
    mode = next((entry.mode for entry in reversed(entries) if entry.mode is not None), None)
    start, target = _before_edit(versions, location, file, entries, edits[0])
    # A file that git holds is never removed: a pull may have brought it just before its first edit.
    then = None if target.content.digest == ABSENT else history.at(start)
    if then == history.now:
        return target._replace(mode=mode)
    with contextlib.suppress(MergeConflict):
        merged = merge_contents(then, target.content.data, history.now)
        doubt = "; ".join(filter(None, (target.doubt, "what a commit, pull or merge changed in it stays")))
        return RollbackTarget(Content(ABSENT) if merged is None else Content.of(merged), doubt, mode)
    cause = "a commit, pull or merge has changed the same lines"
    if later := [at for at in edits if history.at(entries[at]) == history.now]:
        entry, target = _before_edit(versions, location, file, entries, later[0])
        if history.at(entry) != history.now:  # The file was not seen between git's change and the edit.
            target = _best_guess(location, file, _stored_content(versions, entries[later[0]]))
        return RollbackTarget(target.content, f"{cause}, so it goes back only as far as that", mode)
    if (now := read_content(file)) is None:
        raise BadInput(f"cannot read {name}")
    return RollbackTarget(now, f"{cause}, and it has not been edited since")


def _edits_of_the_episode(
    entries: list[VersionEntry], began: float, event_times: Sequence[float]
) -> list[int]:
    """Returns the indexes of the episode's edits. If the clock was set back, it goes by order, not time."""
    edits = [at for at, entry in enumerate(entries) if entry.kind == "after"]
    set_back = any(later < earlier - _SAME_SAVE_SECONDS for earlier, later in pairwise(event_times))
    if not (set_back and began in event_times):
        return [at for at in edits if entries[at].time >= began]
    since = set(event_times[event_times.index(began) :])
    return list(dropwhile(lambda at: entries[at].time not in since, edits))


class _GitHistory:
    """Looks up git's version of one file at earlier times. None means that git had no such file."""

    def __init__(self, location: Location, file: Path) -> None:
        self._version = cache(partial(_in_git, location, file))
        folder = location.git
        # A squash merge that needed no merging leaves its result only in the index.
        in_index = folder and folder.is_merging() and folder.checked_out() == folder.head()
        self.now = self._version("" if in_index else (folder and folder.checked_out()) or "HEAD")

    def at(self, entry: VersionEntry) -> bytes | None:
        return self._version(entry.checked_out or f"HEAD@{{{int(entry.time)} +0000}}")


def _in_git(location: Location, file: Path, revision: str) -> bytes | None:
    """The file as git would check it out. An empty revision stands for the index."""
    root = location.root
    if not location.git:
        return None
    return git.query(root, "cat-file", "--filters", f"{revision}:./{file.relative_to(root)}")


def _before_edit(
    versions: Versions, location: Location, file: Path, entries: list[VersionEntry], edit: int
) -> tuple[VersionEntry, RollbackTarget]:
    """Returns the content before this edit, or the best guess at it, with the entry that it comes from."""
    if earlier := _entry_before(entries, edit):
        return earlier, RollbackTarget(_stored_content(versions, earlier))
    return entries[edit], _best_guess(location, file, _stored_content(versions, entries[edit]))


def _stored_content(versions: Versions, entry: VersionEntry) -> Content:
    content = versions.content(entry.digest)
    if content.data is None and content.digest != ABSENT:
        raise BadInput(
            f"the earlier content of {entry.path} is unknown: it was too large to keep, or has expired. "
            "Nothing was changed; `git restore` brings back a committed file"
        )
    return content


def _entry_before(entries: list[VersionEntry], first: int) -> VersionEntry | None:
    edit = entries[first]
    is_recent = first > 0 and edit.time - entries[first - 1].time < _TRUSTED_SECONDS
    previous = entries[first - 1] if is_recent else None
    if previous and previous.kind == "before":
        return previous
    # `track` can report a save before the watcher does, and only the watcher knows what it replaced.
    tracked = set()
    for entry in entries[first:]:
        if entry.kind == "before":
            same_save = entry.time - edit.time < _SAME_SAVE_SECONDS and entry.digest not in tracked
            return entry if same_save else previous
        tracked.add(entry.digest)
    return previous


def _best_guess(location: Location, file: Path, first_seen: Content) -> RollbackTarget:
    """Returns git's version of the file, or the first version seen if git's would lose uncommitted lines."""
    unknown = "its content before the first edit is unknown, because no watch or hook saw it"
    staged = _in_git(location, file, "")
    if staged is None:
        return RollbackTarget(first_seen, f"{unknown}; this is the file just after that edit")
    now = read_content(file)
    uncommitted = _lines(first_seen) - set(staged.splitlines())
    if uncommitted & _lines(now):
        hint = "`git restore` goes further back, and drops uncommitted work"
        return RollbackTarget(first_seen, f"{unknown}; this is the file just after that edit ({hint})")
    return RollbackTarget(Content.of(staged), f"{unknown}; this is git's version")


def _lines(content: Content | None) -> set[bytes]:
    return set(content.data.splitlines()) if content and content.data else set()


def restore(file: Path, content: Content, keep_in: Path, mode: int | None = None) -> Path | None:
    """Writes the content, and returns the path of the backup. If the backup fails, the file is left alone.

    ``mode`` is for a file that was deleted. An existing file keeps its own.
    """
    try:
        backup = _back_up(file, keep_in) if file.exists() else None
        if content.data is None:
            file.unlink(missing_ok=True)
        else:
            write_whole(file, content.data, PRIVATE if mode else ORDINARY)
            if mode and not backup:
                file.chmod(mode)
    except OSError as error:
        raise BadInput(f"cannot roll back {file}: {error.strerror} ({error.filename or keep_in})") from None
    return backup


def _back_up(file: Path, keep_in: Path) -> Path:
    keep_in.mkdir(mode=0o700, parents=True, exist_ok=True)
    backup = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=keep_in), file.name)
    shutil.copy(file, backup)
    with backup.open("rb") as copy:
        os.fsync(copy.fileno())
    return backup
