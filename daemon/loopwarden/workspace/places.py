"""Which loop a file or a folder belongs to."""

import os
import pwd
import re
import socket
from dataclasses import dataclass
from pathlib import Path

from loopwarden.errors import BadInput
from loopwarden.model.names import FolderName
from loopwarden.text import composed
from loopwarden.workspace.gitdir import GitDir

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


@dataclass(frozen=True, slots=True)
class Location:
    loop: str
    root: Path
    """The top of the worktree, or the plain folder."""
    branch: str | None = None
    git: GitDir | None = None

    def relative(self, path: Path | str) -> str:
        """The path as events name it. A relative one starts at the root; one outside it stays absolute."""
        real = real_path(self.root / path)
        return printable_name(real.relative_to(self.root) if real.is_relative_to(self.root) else real)

    def repositories(self) -> list[str]:
        """The ``HOST[:PORT]/OWNER/REPO`` of each remote."""
        return self.git.repositories() if self.git else []

    def head(self) -> str | None:
        return self.git.head() if self.git else None


class Places:
    def __init__(self) -> None:
        self.watched: set[Path] = set()
        """Outside git, a watched folder is what makes its files one loop."""
        self.enclosed: dict[Path, set[Path]] = {}
        """By watched folder: the repositories inside it that are part of its loop, such as submodules."""
        self._user = _user().replace(":", "_")
        self._machine = re.sub("[:@]", "_", socket.gethostname().partition(".")[0]) or "localhost"

    def locate(self, path: Path, folder: Path | None = None) -> Location:
        """``path`` need not exist. The caller's ``folder`` is the root if nothing better holds the path."""
        real = real_path(folder / path if folder else path)
        start = real if os.path.isdir(real) else real.parent  # noqa: PTH112 (Path.is_dir can raise)
        holders = (start, *start.parents)
        for holder in holders:
            if git := GitDir.of(holder):
                if outer := next(
                    (top for top in holder.parents if holder in self.enclosed.get(top, ())), None
                ):
                    return self.locate(outer)
                return self._location(holder, git)
        if watched := [holder for holder in holders if holder in self.watched]:
            return self._location(watched[0])
        hint = real_path(folder) if folder else start
        return self._location(hint if hint in holders else start)

    def is_here(self, name: FolderName) -> bool:
        """A team's store also holds the loops of other machines, whose paths mean nothing on this one."""
        return name.machine == self._machine

    def _location(self, root: Path, git: GitDir | None = None) -> Location:
        branch = git.branch() if git else None
        branch = printable_name(branch) if branch else None
        name = FolderName(self._user, self._machine, printable_name(spelt_as_on_disk(root)), branch)
        return Location(str(name), root, branch, git)


def real_path(path: Path | str) -> Path:
    try:
        return Path(os.path.realpath(path))
    except ValueError:
        raise BadInput(f"{str(path)!r} cannot be the name of a file") from None


def spelt_as_on_disk(path: Path) -> Path:
    """The path with its accents encoded as in the folders' listings. An exact match comes first."""
    if str(path).isascii():
        return path
    folder = spelt_as_on_disk(path.parent) if path.parent != path else path
    try:
        names = [] if path.name.isascii() else os.listdir(folder)  # noqa: PTH208
    except OSError:
        names = []
    alike = [name for name in names if composed(name) == composed(path.name)]
    return folder / (alike[0] if alike and path.name not in alike else path.name)


def printable_name(name: Path | str) -> str:
    r"""Bytes that are not UTF-8, and control characters, are written as ``\xNN``."""
    text = os.fsencode(name).decode(errors="backslashreplace")
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def _user() -> str:
    """By the user's id, since a service and a terminal can differ in their environment."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def path_named(name: str) -> Path:
    """The way back from ``printable_name``, for a name that came through JSON."""
    if "\\x" not in name or os.path.lexists(name):
        return Path(name)
    raw = re.sub(rb"\\x([0-9a-f]{2})", lambda found: bytes([int(found[1], 16)]), name.encode())
    return Path(os.fsdecode(raw))
