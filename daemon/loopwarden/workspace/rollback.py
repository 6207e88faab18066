"""Puts a file back as it was when the episode began, and keeps what that replaces."""

import contextlib
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from loopwarden.errors import BadInput
from loopwarden.workspace import git
from loopwarden.workspace.contents import ABSENT, Content, read_content
from loopwarden.workspace.places import Location
from loopwarden.workspace.versions import Step, Versions
from loopwarden.workspace.writing import write_whole

MOST_KEPT = 1000
_FRESH_SECONDS = 4 * 3600
"""For how long a file is taken to be as it was last seen."""
_SAME_SAVE_SECONDS = 5


class Target(NamedTuple):
    content: Content
    doubt: str | None = None
    """Set if the content at the episode's start is not known, and this is the best stand-in."""


def find_target(versions: Versions, location: Location, file: Path, began: float) -> Target:
    name = location.relative(file)
    steps = versions.steps(location.loop, name)
    first = next((at for at, step in enumerate(steps) if step.kind == "after" and step.time >= began), None)
    if first is None:
        raise BadInput(f"loopwarden saw no edit of {name} in this episode, so it has nothing to go back to")
    earlier = _step_before(steps, first)
    content = versions.content((earlier or steps[first]).digest)
    if content.data is None and content.digest != ABSENT:
        raise BadInput(
            f"the earlier content of {name} is unknown: it was too large to keep, or has expired. "
            "Nothing was changed; `git restore` brings back a committed file"
        )
    return Target(content) if earlier else _stand_in(location, file, content)


def _step_before(steps: list[Step], first: int) -> Step | None:
    edit = steps[first]
    previous = steps[first - 1] if first and edit.time - steps[first - 1].time < _FRESH_SECONDS else None
    if previous and previous.kind == "before":
        return previous
    # `track` can report a save before the watcher does, and only the watcher knows what it replaced.
    tracked = set()
    for step in steps[first:]:
        if step.kind == "before":
            same_save = step.time - edit.time < _SAME_SAVE_SECONDS and step.digest not in tracked
            return step if same_save else previous
        tracked.add(step.digest)
    return previous


def _stand_in(location: Location, file: Path, first_seen: Content) -> Target:
    """Git's version if no uncommitted line of the first sighting is left to protect; else that sighting."""
    unknown = "its content before the first edit is unknown, because no watch or hook saw it"
    staged = git.ask(location.root, "show", f":./{file.relative_to(location.root)}") if location.git else None
    if staged is None:
        return Target(first_seen, f"{unknown}; this is the file just after that edit")
    now = read_content(file)
    uncommitted = _lines(first_seen) - set(staged.splitlines())
    if uncommitted & _lines(now):
        hint = "`git restore` goes further back, and drops uncommitted work"
        return Target(first_seen, f"{unknown}; this is the file just after that edit ({hint})")
    return Target(Content.of(staged), f"{unknown}; this is git's version")


def _lines(content: Content | None) -> set[bytes]:
    return set(content.data.splitlines()) if content and content.data else set()


def restore(file: Path, content: Content, keep_in: Path) -> Path | None:
    """Gives the copy of what was replaced. If that cannot be made, the file is left alone."""
    try:
        kept = _keep(file, keep_in) if file.exists() else None
        if content.data is None:
            file.unlink(missing_ok=True)
        else:
            write_whole(file, content.data)
    except OSError as error:
        raise BadInput(f"cannot roll back {file}: {error.strerror} ({error.filename or keep_in})") from None
    return kept


def expire_kept(keep_in: Path, before: float) -> None:
    with contextlib.suppress(OSError):
        folders = sorted(keep_in.iterdir(), key=lambda folder: folder.stat().st_mtime, reverse=True)
        for rank, folder in enumerate(folders):
            if rank >= MOST_KEPT or folder.stat().st_mtime < before:
                shutil.rmtree(folder)


def _keep(file: Path, keep_in: Path) -> Path:
    keep_in.mkdir(mode=0o700, parents=True, exist_ok=True)
    kept = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=keep_in), file.name)
    shutil.copy(file, kept)
    with kept.open("rb") as copy:
        os.fsync(copy.fileno())
    return kept
