"""What a watched folder held at the last look. Notifications are only hints; this decides what changed."""

# ruff: noqa: PTH118
import os
import stat
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from loopwarden.sources.files.ignoring import Ignoring
from loopwarden.sources.files.repository import WatchedRepository
from loopwarden.workspace import git
from loopwarden.workspace.contents import Content, read_content
from loopwarden.workspace.places import GitDir
from loopwarden.workspace.versions import Versions

FIRST_READ_BYTES = 128 * 1024 * 1024
"""How much of what git does not hold is read at the start, to know later what an edit replaced."""
_CLOCK_TICK = 0.02


class TreeFile(NamedTuple):
    """A file, with at most one of the two names of its content."""

    signature: int
    size: int
    digest: str | None = None
    object_id: str | None = None
    mode: int | None = None
    checked_out: str | None = None
    """What git had checked out when the file was seen like this."""

    @classmethod
    def of(
        cls, status: os.stat_result, digest: str | None = None, object_id: str | None = None
    ) -> "TreeFile":
        return cls(signature(status), status.st_size, digest, object_id, stat.S_IMODE(status.st_mode))


def signature(status: os.stat_result) -> int:
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def file_status(path: str) -> os.stat_result | None:
    """None for anything but a regular file; links are not followed."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status if stat.S_ISREG(status.st_mode) else None


@dataclass(slots=True)
class Folder:
    outer: Ignoring
    ignoring: Ignoring
    repository: WatchedRepository | None
    marks: tuple[int | None, bool] = (None, False)
    """Its ``.gitignore``'s signature and whether it holds a ``.git``: what ``ignoring`` was made from."""
    files: dict[str, TreeFile] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    left_out: set[str] = field(default_factory=set)


class Suspect(NamedTuple):
    """A file that may have changed."""

    folder: Folder
    before: TreeFile | None


class Tree:
    """Paths are plain strings here: a large tree would spend most of its time building ``Path`` objects."""

    def __init__(
        self, root: Path, patterns: Iterable[str], barred: Collection[Path], versions: Versions
    ) -> None:
        self.root = str(root)
        self.folders: dict[str, Folder] = {}
        self.repositories: dict[Path, WatchedRepository] = {}
        self.suspects: dict[str, Suspect] = {}
        self.reshaped = False
        """Set when folders came or went, so that what is watched must follow."""
        self._ignoring = Ignoring.for_watch(root, patterns)
        self._barred = {str(each) for each in barred}
        self._versions = versions
        self._allowance = FIRST_READ_BYTES
        self._unsaved: list[Content] = []
        self._clean: dict[WatchedRepository, tuple[float, dict[str, str]]] = {}
        self._checked_out: dict[WatchedRepository, str | None] = {}

    def scan(self, hints: Iterable[str] | None = None) -> None:
        """Look at the folders of the hinted paths, or at everything. The first scan suspects nothing."""
        self._checked_out.clear()
        if self.root not in self.folders:
            self.folders[self.root] = self._top()
            self._walk(self.root, deep=True, quiet=True)
        elif hints is None:
            self._walk(self.root, deep=True, quiet=False)
        else:
            for path in sorted({parent for hint in hints if (parent := self._take_hint(hint))}):
                if path in self.folders:
                    self._walk(path, deep=False, quiet=False)
        self._save()
        self._clean.clear()

    def checked_out(self, folder: Folder) -> str | None:
        """What git has checked out in this folder. It is read once for each scan."""
        if (repository := folder.repository) is None:
            return None
        if repository not in self._checked_out:
            self._checked_out[repository] = repository.folder.checked_out()
        return self._checked_out[repository]

    def _take_hint(self, hint: str) -> str | None:
        parent, name = os.path.split(hint)
        if (folder := self.folders.get(parent)) is None or (name in folder.left_out and name != ".gitignore"):
            return None
        if name in folder.files:
            # Two writes within one tick of the clock can leave the same signature.
            self.suspects.setdefault(hint, Suspect(folder, folder.files[name]))
        return parent

    def _top(self) -> Folder:
        """A watch below the top of a worktree obeys the ``.gitignore`` files above it."""
        root = Path(self.root)
        for depth, top in enumerate(root.parents):
            if not GitDir.of(root) and (found := GitDir.of(top)):
                ignoring = self._ignoring.in_repository(top, found)
                for folder in reversed(root.parents[: depth + 1]):
                    ignoring = ignoring.inside(folder)
                ignoring = self._ignoring if ignoring.ignores(f"{root}/") else ignoring
                return Folder(ignoring, ignoring, self._repository(top, found))
        return Folder(self._ignoring, self._ignoring, None)

    def _repository(self, top: Path, found: GitDir) -> WatchedRepository:
        if top not in self.repositories or self.repositories[top].folder != found:
            self.repositories[top] = WatchedRepository(top, found)
            self.reshaped = True
        return self.repositories[top]

    def _walk(self, start: str, deep: bool, quiet: bool) -> None:
        stack = [(start, quiet, False)]
        while stack:
            path, quiet, rejudge = stack.pop()
            folder = self.folders[path]
            try:
                with os.scandir(path) as listing:
                    entries = {entry.name: entry for entry in listing}
            except OSError:
                continue  # unreadable; or gone, which the look at its parent shows
            rejudge = self._renew_rules(path, folder, entries, rejudge)
            was_left_out = folder.left_out
            files, folders = self._sort(folder, entries, rejudge)
            self._compare_files(path, folder, files, files.keys() if quiet else was_left_out)
            for name in folder.folders - folders:
                self._forget(os.path.join(path, name), quiet=name in folder.left_out)
            for name in folders:
                child, new = entries[name].path, name not in folder.folders
                if new:
                    self.folders[child] = Folder(folder.ignoring, folder.ignoring, folder.repository)
                    self.reshaped = True
                elif rejudge:
                    self.folders[child].outer = folder.ignoring
                    self.folders[child].repository = folder.repository
                if new or deep or rejudge:
                    stack.append((child, quiet or name in was_left_out, rejudge))
            folder.folders = folders

    def _renew_rules(self, path: str, folder: Folder, entries: Collection[str], anyway: bool) -> bool:
        status = file_status(f"{path}/.gitignore") if ".gitignore" in entries else None
        found = GitDir.of(Path(path)) if ".git" in entries else None
        marks = (signature(status) if status else None, found is not None)
        if marks == folder.marks and not anyway:
            return False
        folder.marks, ignoring = marks, folder.outer
        if found:
            folder.repository = self._repository(Path(path), found)
            ignoring = ignoring.in_repository(Path(path), found)
        folder.ignoring = ignoring.inside(Path(path)) if status else ignoring
        return True

    def _sort(
        self, folder: Folder, entries: dict[str, os.DirEntry[str]], rejudge: bool
    ) -> tuple[dict[str, os.stat_result], set[str]]:
        """The files and the folders that count. A name is matched against the patterns only once."""
        files, folders, left_out = {}, set(), set()
        for name, entry in entries.items():
            is_folder = entry.is_dir(follow_symlinks=False)
            if not rejudge and name in (folder.folders if is_folder else folder.files):
                ignored = False
            else:
                ignored = (not rejudge and name in folder.left_out) or self._ignores(folder, entry, is_folder)
            if ignored:
                left_out.add(name)
            elif is_folder:
                folders.add(name)
            elif status := file_status(entry.path):
                files[name] = status
        folder.left_out = left_out
        return files, folders

    def _ignores(self, folder: Folder, entry: os.DirEntry[str], is_folder: bool) -> bool:
        if is_folder:
            return entry.path in self._barred or folder.ignoring.ignores(f"{entry.path}/")
        known = self._clean.get(folder.repository) if folder.repository else None
        return folder.ignoring.ignores(entry.path, tracked=known is not None and entry.path in known[1])

    def _compare_files(
        self, path: str, folder: Folder, files: dict[str, os.stat_result], not_new: Collection[str]
    ) -> None:
        for name in folder.files.keys() - files.keys():
            before = folder.files.pop(name)
            if name not in folder.left_out:
                self.suspects.setdefault(os.path.join(path, name), Suspect(folder, before))
        for name, status in files.items():
            known = folder.files.get(name)
            if known is None and name in not_new:
                entry = self._first_sight(os.path.join(path, name), folder, status)
                folder.files[name] = entry._replace(checked_out=self.checked_out(folder))
            elif known is None or known.signature != signature(status):
                self.suspects.setdefault(os.path.join(path, name), Suspect(folder, known))

    def _forget(self, start: str, quiet: bool) -> None:
        stack, self.reshaped = [start], True
        while stack:
            folder = self.folders.pop(path := stack.pop())
            self.repositories.pop(Path(path), None)
            stack += [os.path.join(path, name) for name in folder.folders]
            if not quiet:
                self._compare_files(path, folder, {}, ())

    def _first_sight(self, path: str, folder: Folder, status: os.stat_result) -> TreeFile:
        if folder.repository:
            asked, clean = self._clean_files(folder.repository)
            if path in clean and status.st_ctime < asked:
                return TreeFile.of(status, object_id=clean[path])
        if status.st_size > self._allowance or (content := read_content(path)) is None:
            return TreeFile.of(status)
        self._allowance -= status.st_size
        self._unsaved.append(content)
        if len(self._unsaved) >= 500 or status.st_size > 32 * 1024:
            self._save()
        return TreeFile.of(status, content.digest)

    def _clean_files(self, repository: WatchedRepository) -> tuple[float, dict[str, str]]:
        if repository not in self._clean:
            asked, clean = time.time() - _CLOCK_TICK, git.read_index(repository.root).clean
            self._clean[repository] = asked, {f"{repository.root}/{name}": clean[name] for name in clean}
        return self._clean[repository]

    def _save(self) -> None:
        if self._unsaved:
            self._versions.keep(self._unsaved)
            self._unsaved = []
