"""Finds the worktree, branch and loop that a path belongs to.

Hooks need this on every call, so it reads git's own files directly. A subprocess would be too slow.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from loopwarden.errors import BadInput
from loopwarden.locations import user_and_machine
from loopwarden.model.names import FolderName
from loopwarden.text import composed

UNFINISHED_MERGES = ("MERGE_HEAD", "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_BRANCHES = "refs/heads/"
_SHA = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
_SCP = re.compile(r"(?:[^@/]+@)?([^:/]+):(.+)")
_SSH_HOSTS = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}
"""These forges have a second host, which serves ssh on port 443."""
_URL_SETTING = re.compile(r'(?:push)?url\s*=\s*"?([^"\s;#]+)', re.IGNORECASE)
_REFLOG_LINE = re.compile(r"([0-9a-f]+) ([0-9a-f]+) .*?> (\d+) [+-]\d+(?:\t(.*))?")
_REFLOG_TAIL_BYTES = 64 * 1024
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class ReflogEntry(NamedTuple):
    """One move of HEAD."""

    old: str
    new: str
    time: float
    """An upper bound, at most a second after the move."""
    action: str

    @property
    def is_commit(self) -> bool:
        return self.action.startswith("commit")


class GitDir(NamedTuple):
    own: Path
    """The folder that holds this worktree's HEAD and index."""
    common: Path
    """The folder that linked worktrees share, with objects, branches and settings."""

    @classmethod
    def of(cls, folder: Path) -> "GitDir | None":
        """The git folder of the worktree whose top is ``folder``."""
        own = folder / ".git"
        if (pointer := _read_text(own)).startswith("gitdir:"):
            own = Path(os.path.realpath(folder / pointer.removeprefix("gitdir:").strip()))
        if not _read_text(own / "HEAD"):
            return None
        return cls(own, Path(os.path.normpath(own / _read_text(own / "commondir"))))

    def branch(self) -> str | None:
        """Returns None for a detached HEAD, except during a rebase, which is still work on its branch."""
        for file in ("HEAD", "rebase-merge/head-name", "rebase-apply/head-name"):
            name = _read_text(self.own / file).removeprefix("ref:").strip()
            # A repository in the reftable format keeps this placeholder in HEAD.
            if name.startswith(_BRANCHES) and name != f"{_BRANCHES}.invalid":
                return name.removeprefix(_BRANCHES)
        return None

    def head(self) -> str | None:
        head = _read_text(self.own / "HEAD")
        if head.startswith("ref:"):
            return self.resolve(head.removeprefix("ref:").strip())
        return head if _SHA.fullmatch(head) else None

    def is_merging(self) -> bool:
        """True while the result of a merge, cherry-pick or revert waits to be committed."""
        return any((self.own / name).exists() for name in UNFINISHED_MERGES)

    def checked_out(self) -> str | None:
        """The commit or tree that git last wrote to the files: HEAD, or an unfinished merge."""
        merged = _read_text(self.own / "AUTO_MERGE") if self.is_merging() else ""
        return merged if _SHA.fullmatch(merged) else self.head()

    def checked_out_at(self, moment: float) -> str | None:
        """Like ``checked_out``, for a recent time. Just after a move, it may return the earlier commit."""
        later = [move for move in self.moves() if move.time > moment]
        return later[0].old if later else self.checked_out()

    def resolve(self, ref: str) -> str | None:
        if _SHA.fullmatch(loose := _read_text(self.common / ref)):
            return loose
        packed = (line.partition(" ") for line in _read_text(self.common / "packed-refs").splitlines())
        return next((sha for sha, _, name in packed if name == ref), None)

    def repositories(self) -> list[str]:
        urls, in_remote = [], False
        for line in map(str.strip, _read_text(self.common / "config").splitlines()):
            if line.startswith("["):
                in_remote = line.lower().startswith("[remote ")
            elif in_remote and (setting := _URL_SETTING.match(line)):
                urls.append(setting[1])
        return list(dict.fromkeys(filter(None, map(repository_of, urls))))

    def stashes(self) -> list[str]:
        """The commits of the stash, newest first."""
        lines = map(_REFLOG_LINE.fullmatch, _read_text(self.common / "logs/refs/stash").split("\n"))
        return [line[2] for line in lines if line][::-1]

    def moves(self) -> list[ReflogEntry]:
        """The latest moves of HEAD, oldest first."""
        try:
            with (self.own / "logs/HEAD").open("rb") as log:
                status = os.fstat(log.fileno())
                log.seek(max(0, status.st_size - _REFLOG_TAIL_BYTES))
                lines = os.fsdecode(log.read()).split("\n")
        except OSError:
            return []
        found = filter(None, map(_REFLOG_LINE.fullmatch, lines))
        moves = [ReflogEntry(at[1], at[2], min(int(at[3]) + 1, status.st_mtime), at[4] or "") for at in found]
        return [*moves[:-1], moves[-1]._replace(time=status.st_mtime)] if moves else []


def repository_of(url: str) -> str | None:
    """Turns a remote's URL into ``HOST[:PORT]/OWNER/REPO``, the form in which forge loops are named.

    The port of an ssh URL is dropped, because the forge's web server has another.
    """
    if "://" in url:
        try:
            parts = urlsplit(url)
            host, path, port = parts.hostname, parts.path, parts.port
        except ValueError:
            return None
        if host and port and {"http": 80, "https": 443}.get(parts.scheme, port) != port:
            host = f"{host}:{port}"
    elif scp := _SCP.fullmatch(url):
        host, path = scp[1].lower(), scp[2]
    else:
        return None
    path = path.strip("/").removesuffix(".git")
    return f"{_SSH_HOSTS.get(host, host)}/{path}" if host and "/" in path else None


@dataclass(frozen=True, slots=True)
class Location:
    loop: str
    root: Path
    """The top of the worktree, or the folder itself outside git."""
    branch: str | None = None
    git: GitDir | None = None

    def relative(self, path: Path | str) -> str:
        """The path as events name it: relative to the root, or absolute if it lies outside."""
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
        """Outside git, all the files in one watched folder form one loop."""
        self.enclosed: dict[Path, set[Path]] = {}
        """For each watched folder, the submodules and nested repositories in its loop."""
        self._user, self._machine = user_and_machine()

    def locate(self, path: Path, folder: Path | None = None) -> Location:
        """The path need not exist. Outside git and any watched folder, ``folder`` is the root."""
        real = real_path(folder / path if folder else path)
        start = real if os.path.isdir(real) else real.parent  # noqa: PTH112 (Path.is_dir can raise)
        ancestors = (start, *start.parents)
        for ancestor in ancestors:
            if git := GitDir.of(ancestor):
                for outer in ancestor.parents:
                    if ancestor in self.enclosed.get(outer, ()):
                        return self.locate(outer)
                return self._location(ancestor, git)
        if watched := [ancestor for ancestor in ancestors if ancestor in self.watched]:
            return self._location(watched[0])
        hint = real_path(folder) if folder else start
        return self._location(hint if hint in ancestors else start)

    def is_here(self, name: FolderName) -> bool:
        """True for a loop of this machine. A team's store also holds loops whose paths mean nothing here."""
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
    equivalent = [name for name in names if composed(name) == composed(path.name)]
    return folder / (equivalent[0] if equivalent and path.name not in equivalent else path.name)


def printable_name(name: Path | str) -> str:
    r"""Writes control characters, and bytes that are not UTF-8, as ``\xNN``."""
    text = os.fsencode(name).decode(errors="backslashreplace")
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def path_named(name: str) -> Path:
    """Reverses ``printable_name``, for a name that came through JSON."""
    if "\\x" not in name or os.path.lexists(name):
        return Path(name)
    raw = re.sub(rb"\\x([0-9a-f]{2})", lambda found: bytes([int(found[1], 16)]), name.encode())
    return Path(os.fsdecode(raw))


def _read_text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes()).strip()
    except (OSError, ValueError):
        return ""
