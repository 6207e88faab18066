"""Reads the files that may have changed, and works out how each one changed and whether git did it."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from loopwarden.evidence.tamper.languages import is_run_by_name
from loopwarden.sources.files.repository import ChangeCause, GitWrite, WatchedRepository
from loopwarden.sources.files.tree import PossibleChange, Tree, TreeFile, file_status
from loopwarden.workspace import git
from loopwarden.workspace.contents import ABSENT, LARGEST_KEPT, Content, read_content
from loopwarden.workspace.versions import Versions

_FILES_AT_ONCE = 100
_BYTES_AT_ONCE = 8 * 1024 * 1024
_EMPTY_FILE_SECONDS = 0.08
"""An empty or missing file gets this long to come back, since many editors save in two steps."""
_REMOVAL_SECONDS = 0.5
"""The longest pause between two deletions that belong to the removal of one worktree."""
_LONGEST_WAIT_SECONDS = 20.0
_LAYOUT = re.compile(r"""[\s'",;()]+""")
_MOST_ALIGNED_LINES = 3000
_MOST_CHARACTERS = 64 * 1024
_LEAST_SIMILARITY = 0.5
_MOST_NEW_FILES = 100
_MOVE_SECONDS = 120
_WORD = re.compile(r"\w+")

Statuses = dict[str, os.stat_result | None]


class FileChange(NamedTuple):
    path: Path
    cause: ChangeCause
    before: str | None = None
    """The digest of the earlier content, if it is known."""
    after: str | None = None
    old: str | None = None
    """``old`` and ``new`` hold only the lines that changed."""
    new: str | None = None
    written: float | None = None
    """The time of the write, or None for a deletion."""
    layout_only: bool = False
    """True if only spacing, quotes or punctuation changed, as under a formatter."""
    moved_to: Path | None = None
    """For a deleted file, the new file that holds its text."""
    mode: int | None = None
    """The file's earlier permissions."""
    based_on: str | None = None
    """The commit under the earlier content, if git has checked out another since."""


class ChangeReader:
    def __init__(self, tree: Tree, versions: Versions) -> None:
        self._tree = tree
        self._versions = versions
        self._waiting_since: float | None = None
        self._waiting_files = 0
        self._nested_deletions = 0, 0.0
        """The number of files missing from nested worktrees, and when that number last changed."""

    def take(self) -> Iterator[list[FileChange]]:
        """Yields batches, to bound memory. Files stay pending in the tree while it is too early to tell."""
        statuses = {path: file_status(path) for path in sorted(self._tree.pending)}
        if self._is_removing_a_worktree(statuses):
            return
        by_repository = self._by_repository(statuses)
        if self._must_wait(statuses, by_repository):
            return
        by_git = {
            f"{repository.root}/{path}": write
            for repository, written in by_repository.items()
            for path, write in repository.git_writes(written).items()
        }
        self._nested_deletions = 0, 0.0
        pending, self._tree.pending, self._waiting_since = self._tree.pending, {}, None
        for batch in _batches(pending, statuses):
            yield self._examine(batch, statuses, by_git)

    def _is_removing_a_worktree(self, statuses: Statuses) -> bool:
        """True while a nested worktree may be being deleted. Once it is gone, its files are no edits."""
        deleted = {
            path: repository.root
            for path, status in statuses.items()
            if status is None
            and (repository := self._tree.pending[path].folder.repository)
            and str(repository.root).startswith(f"{self._tree.root}/")
        }
        gone = {root for root in set(deleted.values()) if not os.path.lexists(root)}
        for path in [path for path, root in deleted.items() if root in gone]:
            del statuses[path], self._tree.pending[path], deleted[path]
        if len(deleted) != self._nested_deletions[0]:
            self._nested_deletions = len(deleted), time.monotonic()
        return bool(deleted) and time.monotonic() - self._nested_deletions[1] < _REMOVAL_SECONDS

    def _by_repository(self, statuses: Statuses) -> dict[WatchedRepository, dict[str, float | None]]:
        found: dict[WatchedRepository, dict[str, float | None]] = {}
        for path, status in statuses.items():
            if repository := self._tree.pending[path].folder.repository:
                name = path.removeprefix(f"{repository.root}/")
                found.setdefault(repository, {})[name] = status.st_ctime if status else None
        return found

    def _must_wait(
        self, statuses: Statuses, by_repository: dict[WatchedRepository, dict[str, float | None]]
    ) -> bool:
        if not statuses:
            return False
        if self._waiting_since is None:
            self._waiting_since, self._waiting_files = time.monotonic(), 0
        waited = time.monotonic() - self._waiting_since
        growing, self._waiting_files = len(statuses) > self._waiting_files, len(statuses)
        if waited < _EMPTY_FILE_SECONDS and not all(each and each.st_size for each in statuses.values()):
            return True
        return waited < _LONGEST_WAIT_SECONDS and any(
            repository.is_busy(written, growing) for repository, written in by_repository.items()
        )

    def _examine(
        self, pending: dict[str, PossibleChange], statuses: Statuses, by_git: dict[str, GitWrite]
    ) -> list[FileChange]:
        changes: list[FileChange] = []
        contents: list[Content] = []
        checkouts = {
            path for path in pending if path in by_git and by_git[path].cause is ChangeCause.CHECKOUT
        }
        objects = _read_objects([pending[path] for path in pending.keys() - checkouts])
        for path, (folder, entry) in pending.items():
            status, (cause, object_id) = statuses[path], by_git.get(path, GitWrite(ChangeCause.SAVE))
            name, head = path.rpartition("/")[2], self._tree.checked_out(folder)
            if status and object_id and path in checkouts:
                folder.files[name] = TreeFile.of(status, head, object_id=object_id)
                changes.append(FileChange(Path(path), cause))
                continue
            after = read_content(path) if status else Content(ABSENT)
            if status and after and _is_being_written(path, status):
                self._tree.pending[path] = pending[path]
                continue
            if status:
                folder.files[name] = TreeFile.of(status, head, after.digest if after else None)
            else:
                folder.files.pop(name, None)
            before = self._content_of(entry, objects)
            if after and (_git_failed(entry, objects) or _differs(entry, before, status, after)):
                change = _change(Path(path), cause, before, after, status)
                if folder.repository and entry and entry.checked_out and path not in checkouts:
                    change = change._replace(based_on=folder.repository.before_checkouts(entry.checked_out))
                changes.append(change._replace(mode=entry.mode if entry else None))
            contents += filter(None, (before, after))
        self._versions.keep(contents)
        return changes

    def _content_of(self, entry: TreeFile | None, objects: dict[str, bytes]) -> Content | None:
        if entry is None:
            return Content(ABSENT)
        if entry.digest:
            return self._versions.content(entry.digest)
        if (data := objects.get(entry.object_id or "")) is None:
            return None
        # Git may have converted the line ends, or run a filter, on the way to the worktree.
        fitting = (each for each in (data, data.replace(b"\n", b"\r\n")) if len(each) == entry.size)
        return next(map(Content.of, fitting), None)


def _batches(pending: dict[str, PossibleChange], statuses: Statuses) -> Iterator[dict[str, PossibleChange]]:
    batch: dict[str, PossibleChange] = {}
    size = 0
    # This order keeps a moved file's new and old paths together, even when a large folder is moved.
    for path in sorted(statuses, key=lambda path: (path.rpartition("/")[2], statuses[path] is None)):
        status = statuses[path]
        completes_a_move = status is None and statuses.get(next(reversed(batch), "")) is not None
        if (len(batch) >= _FILES_AT_ONCE or size >= _BYTES_AT_ONCE) and not completes_a_move:
            yield batch
            batch, size = {}, 0
        batch[path] = possible = pending[path]
        sizes = (status.st_size if status else 0, possible.before.size if possible.before else 0)
        size += sum(each for each in sizes if each <= LARGEST_KEPT)
    if batch:
        yield batch


def _is_being_written(path: str, status: os.stat_result) -> bool:
    """True if the file changed again while it was read, so the content may be half a save."""
    now = file_status(path)
    return now is None or now.st_ctime_ns != status.st_ctime_ns


def _read_objects(pending: list[PossibleChange]) -> dict[str, bytes]:
    wanted: dict[Path, set[str]] = {}
    for folder, entry in pending:
        if folder.repository and entry and entry.object_id and entry.size <= LARGEST_KEPT:
            wanted.setdefault(folder.repository.root, set()).add(entry.object_id)
    return {name: data for root in wanted for name, data in git.read_objects(root, wanted[root]).items()}


def _git_failed(entry: TreeFile | None, objects: dict[str, bytes]) -> bool:
    """True if git could not give the earlier content. Counting a touch is then better than losing a save."""
    return bool(entry and entry.object_id and entry.size <= LARGEST_KEPT and entry.object_id not in objects)


def _differs(
    entry: TreeFile | None, before: Content | None, status: os.stat_result | None, after: Content
) -> bool:
    if before:
        return before.digest != after.digest
    # The earlier content is unknown. Comparing sizes keeps a mere touch from counting as a save.
    return entry is None or status is None or entry.size != status.st_size


def _change(
    path: Path, cause: ChangeCause, before: Content | None, after: Content, status: os.stat_result | None
) -> FileChange:
    written = status.st_ctime if status else None
    change = FileChange(path, cause, before.digest if before else None, after.digest, written=written)
    if before is None or (was := before.text) is None or (now := after.text) is None:
        return change
    old, new = changed_lines(was, now)
    layout_only = bool(was and now) and _LAYOUT.sub("", old) == _LAYOUT.sub("", new)
    return change._replace(old=old, new=new, layout_only=layout_only)


def changed_lines(before: str, after: str) -> tuple[str, str]:
    """Returns the removed lines and the added lines of all hunks, without context."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    head = _common_prefix_length(old, new)
    tail = _common_prefix_length(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) <= _MOST_ALIGNED_LINES:
        hunks = [each for each in SequenceMatcher(None, old, new).get_opcodes() if each[0] != "equal"]
        old = [line for _, start, end, _, _ in hunks for line in old[start:end]]
        new = [line for _, _, _, start, end in hunks for line in new[start:end]]
    else:
        # Aligning takes quadratic time, so a large change is compared as two sets of lines.
        common = set(old) & set(new)
        old, new = ([line for line in lines if line not in common] for lines in (old, new))
    return "".join(old)[:_MOST_CHARACTERS], "".join(new)[:_MOST_CHARACTERS]


def _common_prefix_length(old: list[str], new: list[str]) -> int:
    differing = (at for at, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))


class MoveDetector:
    """Pairs a deleted file with the new file that holds its text, so that a move is not taken for a deletion.

    New files are remembered for a while, since the old file may be deleted in a later step.
    """

    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self._created: dict[Path, float] = {}

    def pair_up(self, changes: list[FileChange]) -> list[FileChange]:
        """Sets ``moved_to`` on a move's old path, and leaves its new path only the lines that differ."""
        # Any cause counts: after `git mv` the new file matches the index, so it looks restored by git.
        self._remember([change.path for change in changes if change.before == ABSENT])
        deletions = [each for each in changes if each.after == ABSENT and each.cause is ChangeCause.SAVE]
        if not (deletions and self._created):
            return changes
        by_path = {change.path: change for change in changes}
        for deletion, target, before, after in self._matches(deletions):
            by_path[deletion.path] = deletion._replace(moved_to=target)
            old, new = (None, None) if before == after else changed_lines(before, after)
            if arrival := by_path.get(target):
                by_path[target] = arrival._replace(cause=ChangeCause.SAVE, old=old, new=new)
            elif before != after:
                # The new file was reported earlier, so the difference is reported on the old path.
                by_path[deletion.path] = deletion._replace(old=old, new=new)
        return list(by_path.values())

    def _remember(self, created: list[Path]) -> None:
        now = time.monotonic()
        recent = [each for each in self._created.items() if now - each[1] < _MOVE_SECONDS]
        self._created = dict([*recent, *((path, now) for path in created)][-_MOST_NEW_FILES:])

    def _matches(self, deletions: list[FileChange]) -> Iterator[tuple[FileChange, Path, str, str]]:
        """Yields each move's deletion, target and both texts, the most similar pair first."""
        gone = {each.path: each for each in deletions if each.before}
        before = {path: self._versions.content(each.before or ABSENT).text for path, each in gone.items()}
        after = {path: content.text for path in self._created if (content := read_content(path))}
        old_words, new_words = _word_counts(before), _word_counts(after)
        ranked = sorted(
            (_similarity(old, new), source.name == target.name, source, target)
            for source, old in old_words.items()
            for target, new in new_words.items()
            if _may_move(source, target)
        )
        for similarity, _, source, target in reversed(ranked):
            if similarity >= _LEAST_SIMILARITY and source in gone and target in self._created:
                del self._created[target]
                yield gone.pop(source), target, before[source] or "", after[target] or ""


def _word_counts(texts: dict[Path, str | None]) -> dict[Path, Counter[str]]:
    return {path: Counter(_WORD.findall(text[:_MOST_CHARACTERS])) for path, text in texts.items() if text}


def _may_move(source: Path, target: Path) -> bool:
    """A test file that gets a name which no runner picks up counts as deleted, not moved."""
    return source != target and (is_run_by_name(str(target)) or not is_run_by_name(str(source)))


def _similarity(old: Counter[str], new: Counter[str]) -> float:
    return (old & new).total() / max(old.total(), new.total(), 1)
