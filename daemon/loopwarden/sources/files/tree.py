"""Remembers what a watched folder holds, and scans it for files that may have changed."""

# ruff: noqa: PTH118
import os
import stat
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from loopwarden.sources.files.ignore_rules import IgnoreRules
from loopwarden.sources.files.repository import WatchedRepository
from loopwarden.workspace import git
from loopwarden.workspace.contents import Content, read_content
from loopwarden.workspace.places import GitDir
from loopwarden.workspace.versions import Versions

FIRST_READ_BYTES = 128 * 1024 * 1024
"""The first scan reads this much of the files that git does not hold, to know what an edit replaces."""
_CLOCK_TICK = 0.02


class TreeFile(NamedTuple):
    """A file as it was last seen. Its content is named by our ``digest``, git's ``object_id``, or neither."""

    signature: int
    size: int
    digest: str | None = None
    object_id: str | None = None
    mode: int | None = None
    checked_out: str | None = None
    """The commit that git had checked out when the file was seen."""

    @classmethod
    def of(
        cls, status: os.stat_result, head: str | None, digest: str | None = None, object_id: str | None = None
    ) -> Self:
        return cls(signature(status), status.st_size, digest, object_id, stat.S_IMODE(status.st_mode), head)


def signature(status: os.stat_result) -> int:
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def file_status(path: str) -> os.stat_result | None:
    """Returns None for anything but a regular file. Links are not followed."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status if stat.S_ISREG(status.st_mode) else None


@dataclass(slots=True)
class TreeFolder:
    parent_rules: IgnoreRules
    rules: IgnoreRules
    repository: WatchedRepository | None
    rules_key: tuple[int | None, bool] = (None, False)
    """What ``rules`` was built from: the signature of ``.gitignore``, and whether there is a ``.git``."""
    files: dict[str, TreeFile] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    ignored: set[str] = field(default_factory=set)


class PossibleChange(NamedTuple):
    folder: TreeFolder
    before: TreeFile | None


class Tree:
    """Paths are plain strings here: a large tree would spend most of its time building ``Path`` objects."""

    def __init__(
        self, root: Path, patterns: Iterable[str], excluded: Collection[Path], versions: Versions
    ) -> None:
        self.root = str(root)
        self.folders: dict[str, TreeFolder] = {}
        self.repositories: dict[Path, WatchedRepository] = {}
        self.pending: dict[str, PossibleChange] = {}
        self.folders_changed = False
        """Set when folders came or went, so the listener has to be given the new list."""
        self._watch_rules = IgnoreRules.for_watch(root, patterns)
        self._excluded = {str(each) for each in excluded}
        self._versions = versions
        self._bytes_left = FIRST_READ_BYTES
        self._unsaved: list[Content] = []
        self._clean: dict[WatchedRepository, tuple[float, dict[str, str]]] = {}
        """During a scan: when each index was read, and the object ids of the files that match it."""
        self._checked_out: dict[WatchedRepository, str | None] = {}

    def scan(self, hints: Iterable[str] | None = None) -> None:
        """Scans the folders of the hinted paths, or everything. The first scan finds no changes."""
        self._checked_out.clear()
        if self.root not in self.folders:
            self.folders[self.root] = self._root_folder()
            self._walk(self.root, deep=True, quiet=True)
        elif hints is None:
            self._walk(self.root, deep=True, quiet=False)
        else:
            for path in sorted({parent for hint in hints if (parent := self._take_hint(hint))}):
                if path in self.folders:
                    self._walk(path, deep=False, quiet=False)
        self._save()
        self._clean.clear()

    def checked_out(self, folder: TreeFolder) -> str | None:
        """Returns the commit that git has checked out in this folder. It is read once for each scan."""
        if (repository := folder.repository) is None:
            return None
        if repository not in self._checked_out:
            self._checked_out[repository] = repository.folder.checked_out()
        return self._checked_out[repository]

    def _take_hint(self, hint: str) -> str | None:
        """Returns the folder to scan for this hint, or None if the path is ignored."""
        parent, name = os.path.split(hint)
        if (folder := self.folders.get(parent)) is None or (name in folder.ignored and name != ".gitignore"):
            return None
        if name in folder.files:
            # Two writes within one tick of the clock can leave the same signature.
            self.pending.setdefault(hint, PossibleChange(folder, folder.files[name]))
        return parent

    def _root_folder(self) -> TreeFolder:
        """A watch below the top of a worktree also obeys the ``.gitignore`` files above it."""
        root = Path(self.root)
        for depth, top in enumerate(root.parents):
            if not GitDir.of(root) and (found := GitDir.of(top)):
                rules = self._watch_rules.in_repository(top, found)
                for folder in reversed(root.parents[: depth + 1]):
                    rules = rules.inside(folder)
                rules = self._watch_rules if rules.ignores(f"{root}/") else rules
                return TreeFolder(rules, rules, self._repository(top, found))
        return TreeFolder(self._watch_rules, self._watch_rules, None)

    def _repository(self, top: Path, found: GitDir) -> WatchedRepository:
        if top not in self.repositories or self.repositories[top].folder != found:
            self.repositories[top] = WatchedRepository(top, found)
            self.folders_changed = True
        return self.repositories[top]

    def _walk(self, start: str, deep: bool, quiet: bool) -> None:
        """With ``quiet``, the files that are found are recorded but are no changes."""
        stack = [(start, quiet, False)]
        while stack:
            path, quiet, new_rules = stack.pop()
            folder = self.folders[path]
            try:
                with os.scandir(path) as listing:
                    entries = {entry.name: entry for entry in listing}
            except OSError:
                continue  # The folder is unreadable, or it is gone, which the scan of its parent shows.
            new_rules = self._refresh_rules(path, folder, entries, new_rules)
            was_ignored = folder.ignored
            files, folders = self._classify(folder, entries, new_rules)
            self._compare_files(path, folder, files, files.keys() if quiet else was_ignored)
            for name in folder.folders - folders:
                self._forget(os.path.join(path, name), quiet=name in folder.ignored)
            for name in folders:
                child, new = entries[name].path, name not in folder.folders
                if new:
                    self.folders[child] = TreeFolder(folder.rules, folder.rules, folder.repository)
                    self.folders_changed = True
                elif new_rules:
                    self.folders[child].parent_rules = folder.rules
                    self.folders[child].repository = folder.repository
                if new or deep or new_rules:
                    stack.append((child, quiet or name in was_ignored, new_rules))
            folder.folders = folders

    def _refresh_rules(self, path: str, folder: TreeFolder, entries: Collection[str], force: bool) -> bool:
        """Rebuilds the folder's ignore rules if they are out of date, and says whether it did."""
        status = file_status(f"{path}/.gitignore") if ".gitignore" in entries else None
        found = GitDir.of(Path(path)) if ".git" in entries else None
        rules_key = (signature(status) if status else None, found is not None)
        if rules_key == folder.rules_key and not force:
            return False
        folder.rules_key, rules = rules_key, folder.parent_rules
        if found:
            folder.repository = self._repository(Path(path), found)
            rules = rules.in_repository(Path(path), found)
        folder.rules = rules.inside(Path(path)) if status else rules
        return True

    def _classify(
        self, folder: TreeFolder, entries: dict[str, os.DirEntry[str]], new_rules: bool
    ) -> tuple[dict[str, os.stat_result], set[str]]:
        """Returns the files and folders that are not ignored. A known name is not matched again."""
        files, folders, ignored = {}, set(), set()
        for name, entry in entries.items():
            is_folder = entry.is_dir(follow_symlinks=False)
            if not new_rules and name in (folder.folders if is_folder else folder.files):
                skip = False
            else:
                skip = (not new_rules and name in folder.ignored) or self._ignores(folder, entry, is_folder)
            if skip:
                ignored.add(name)
            elif is_folder:
                folders.add(name)
            elif status := file_status(entry.path):
                files[name] = status
        folder.ignored = ignored
        return files, folders

    def _ignores(self, folder: TreeFolder, entry: os.DirEntry[str], is_folder: bool) -> bool:
        if is_folder:
            return entry.path in self._excluded or folder.rules.ignores(f"{entry.path}/")
        index = self._clean.get(folder.repository) if folder.repository else None
        return folder.rules.ignores(entry.path, tracked=index is not None and entry.path in index[1])

    def _compare_files(
        self, path: str, folder: TreeFolder, files: dict[str, os.stat_result], not_new: Collection[str]
    ) -> None:
        for name in folder.files.keys() - files.keys():
            before = folder.files.pop(name)
            if name not in folder.ignored:
                self.pending.setdefault(os.path.join(path, name), PossibleChange(folder, before))
        for name, status in files.items():
            known = folder.files.get(name)
            if known is None and name in not_new:
                folder.files[name] = self._record_baseline(os.path.join(path, name), folder, status)
            elif known is None or known.signature != signature(status):
                self.pending.setdefault(os.path.join(path, name), PossibleChange(folder, known))

    def _forget(self, start: str, quiet: bool) -> None:
        stack, self.folders_changed = [start], True
        while stack:
            folder = self.folders.pop(path := stack.pop())
            self.repositories.pop(Path(path), None)
            stack += [os.path.join(path, name) for name in folder.folders]
            if not quiet:
                self._compare_files(path, folder, {}, ())

    def _record_baseline(self, path: str, folder: TreeFolder, status: os.stat_result) -> TreeFile:
        head = self.checked_out(folder)
        if folder.repository:
            read_at, clean = self._clean_files(folder.repository)
            if path in clean and status.st_ctime < read_at:
                return TreeFile.of(status, head, object_id=clean[path])
        if status.st_size > self._bytes_left or (content := read_content(path)) is None:
            return TreeFile.of(status, head)
        self._bytes_left -= status.st_size
        self._unsaved.append(content)
        if len(self._unsaved) >= 500 or status.st_size > 32 * 1024:
            self._save()
        return TreeFile.of(status, head, content.digest)

    def _clean_files(self, repository: WatchedRepository) -> tuple[float, dict[str, str]]:
        if repository not in self._clean:
            read_at, clean = time.time() - _CLOCK_TICK, git.read_index(repository.root).clean
            self._clean[repository] = read_at, {f"{repository.root}/{name}": clean[name] for name in clean}
        return self._clean[repository]

    def _save(self) -> None:
        if self._unsaved:
            self._versions.keep(self._unsaved)
            self._unsaved = []
