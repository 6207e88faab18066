"""Turns a tree's suspects into changes: what was there, what is there, and whether git wrote it."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from loopwarden.evidence.tamper.languages import is_run_by_name
from loopwarden.sources.files.repository import ChangeCause, GitsWork, WatchedRepository
from loopwarden.sources.files.tree import Suspect, Tree, TreeFile, file_status
from loopwarden.workspace import git
from loopwarden.workspace.contents import ABSENT, LARGEST_KEPT, Content, read_content
from loopwarden.workspace.versions import Versions

_LEAST_SIMILARITY = 0.5
_MOST_REMEMBERED = 100
_REMEMBERED_SECONDS = 120
_COMPARED_CHARACTERS = 64 * 1024
_WORD = re.compile(r"\w+")
_MOST_LINES_COMPARED = 3000
_MOST_CHARACTERS = 64 * 1024
_AT_ONCE = 100
_BYTES_AT_ONCE = 8 * 1024 * 1024
_SECOND_LOOK_SECONDS = 0.08
"""Many editors empty or remove a file just before they write it."""
_REMOVAL_SECONDS = 0.5
"""The longest pause between two deletions that belong to the removal of one worktree."""
_LONGEST_WAIT_SECONDS = 20.0
_LAYOUT = re.compile(r"""[\s'",;()]+""")

Statuses = dict[str, os.stat_result | None]


class FileChange(NamedTuple):
    path: Path
    cause: ChangeCause
    before: str | None = None
    """The digest before, if it is known."""
    after: str | None = None
    old: str | None = None
    new: str | None = None
    written: float | None = None
    """None for a deletion."""
    layout_only: bool = False
    """It is what a formatter would do."""
    moved_to: Path | None = None
    """For a deletion: the new file that holds its text."""
    mode: int | None = None
    """The file's permissions before."""
    based_on: str | None = None
    """What git had checked out for the content before, if it has checked out something else since."""


class Changes:
    def __init__(self, tree: Tree, versions: Versions) -> None:
        self._tree = tree
        self._versions = versions
        self._waiting_since: float | None = None
        self._waiting_for = 0
        self._nested_deletions = 0, 0.0
        """How many files of nested worktrees are missing, and since when that number has stood."""

    def take(self) -> Iterator[list[FileChange]]:
        """In portions, to bound the memory. The suspects stay in the tree while it is too early to tell."""
        statuses = {path: file_status(path) for path in sorted(self._tree.suspects)}
        if self._await_nested_worktrees(statuses):
            return
        by_repository = self._by_repository(statuses)
        if self._too_early(statuses, by_repository):
            return
        work = {
            f"{repository.root}/{path}": done
            for repository, written in by_repository.items()
            for path, done in repository.work_among(written).items()
        }
        self._nested_deletions = 0, 0.0
        suspects, self._tree.suspects, self._waiting_since = self._tree.suspects, {}, None
        for portion in _portions(suspects, statuses):
            yield self._examine(portion, statuses, work)

    def _await_nested_worktrees(self, statuses: Statuses) -> bool:
        """Deleting a whole nested worktree is no edit. True while that may be under way."""
        deleted = {
            path: repository.root
            for path, status in statuses.items()
            if status is None
            and (repository := self._tree.suspects[path].folder.repository)
            and str(repository.root).startswith(f"{self._tree.root}/")
        }
        gone = {root for root in set(deleted.values()) if not os.path.lexists(root)}
        for path in [path for path, root in deleted.items() if root in gone]:
            del statuses[path], self._tree.suspects[path], deleted[path]
        if len(deleted) != self._nested_deletions[0]:
            self._nested_deletions = len(deleted), time.monotonic()
        return bool(deleted) and time.monotonic() - self._nested_deletions[1] < _REMOVAL_SECONDS

    def _by_repository(self, statuses: Statuses) -> dict[WatchedRepository, dict[str, float | None]]:
        found: dict[WatchedRepository, dict[str, float | None]] = {}
        for path, status in statuses.items():
            if repository := self._tree.suspects[path].folder.repository:
                name = path.removeprefix(f"{repository.root}/")
                found.setdefault(repository, {})[name] = status.st_ctime if status else None
        return found

    def _too_early(
        self, statuses: Statuses, by_repository: dict[WatchedRepository, dict[str, float | None]]
    ) -> bool:
        if not statuses:
            return False
        if self._waiting_since is None:
            self._waiting_since, self._waiting_for = time.monotonic(), 0
        waited = time.monotonic() - self._waiting_since
        growing, self._waiting_for = len(statuses) > self._waiting_for, len(statuses)
        if waited < _SECOND_LOOK_SECONDS and not all(each and each.st_size for each in statuses.values()):
            return True
        return waited < _LONGEST_WAIT_SECONDS and any(
            repository.busy(written, growing) for repository, written in by_repository.items()
        )

    def _examine(
        self, suspects: dict[str, Suspect], statuses: Statuses, work: dict[str, GitsWork]
    ) -> list[FileChange]:
        changes: list[FileChange] = []
        contents: list[Content] = []
        checked_out = {path for path in suspects if path in work and work[path].cause is ChangeCause.CHECKOUT}
        objects = _read_objects([suspects[path] for path in suspects.keys() - checked_out])
        for path, (folder, entry) in suspects.items():
            status, done = statuses[path], work.get(path, GitsWork(ChangeCause.SAVE))
            name = path.rpartition("/")[2]
            head = self._tree.checked_out(folder)
            if status and done.object_id and path in checked_out:
                folder.files[name] = TreeFile.of(status, object_id=done.object_id)._replace(checked_out=head)
                changes.append(FileChange(Path(path), ChangeCause.CHECKOUT))
                continue
            after = read_content(path) if status else Content(ABSENT)
            if status and after and _is_being_written(path, status):
                self._tree.suspects[path] = suspects[path]
                continue
            if status:
                folder.files[name] = TreeFile.of(status, after.digest if after else None)._replace(
                    checked_out=head
                )
            else:
                folder.files.pop(name, None)
            before = self._content_of(entry, objects)
            if after and (_git_failed(entry, objects) or _differs(entry, before, status, after)):
                change = _change(Path(path), done.cause, before, after, status)
                if (
                    folder.repository
                    and entry
                    and entry.checked_out
                    and done.cause is not ChangeCause.CHECKOUT
                ):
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


def _portions(suspects: dict[str, Suspect], statuses: Statuses) -> Iterator[dict[str, Suspect]]:
    portion: dict[str, Suspect] = {}
    size = 0
    # When a large folder is moved, each file's new path then comes just before its old one.
    for path in sorted(statuses, key=lambda path: (path.rpartition("/")[2], statuses[path] is None)):
        status = statuses[path]
        completes_a_move = status is None and statuses.get(next(reversed(portion), "")) is not None
        if (len(portion) >= _AT_ONCE or size >= _BYTES_AT_ONCE) and not completes_a_move:
            yield portion
            portion, size = {}, 0
        portion[path] = suspect = suspects[path]
        sizes = (status.st_size if status else 0, suspect.before.size if suspect.before else 0)
        size += sum(each for each in sizes if each <= LARGEST_KEPT)
    if portion:
        yield portion


def _is_being_written(path: str, status: os.stat_result) -> bool:
    """It was emptied or removed since it was looked at, so what was read is half a save."""
    now = file_status(path)
    return now is None or now.st_ctime_ns != status.st_ctime_ns


def _read_objects(suspects: list[Suspect]) -> dict[str, bytes]:
    wanted: dict[Path, set[str]] = {}
    for folder, entry in suspects:
        if folder.repository and entry and entry.object_id and entry.size <= LARGEST_KEPT:
            wanted.setdefault(folder.repository.root, set()).add(entry.object_id)
    return {name: data for root in wanted for name, data in git.read_objects(root, wanted[root]).items()}


def _git_failed(entry: TreeFile | None, objects: dict[str, bytes]) -> bool:
    """Git did not give the content before. To take a touch for a save is then better than to lose a save."""
    return bool(entry and entry.object_id and entry.size <= LARGEST_KEPT and entry.object_id not in objects)


def _differs(
    entry: TreeFile | None, before: Content | None, status: os.stat_result | None, after: Content
) -> bool:
    if before:
        return before.digest != after.digest
    # With nothing to compare, a touch must still count for nothing.
    return entry is None or status is None or entry.size != status.st_size


def _change(
    path: Path, cause: ChangeCause, before: Content | None, after: Content, status: os.stat_result | None
) -> FileChange:
    change = FileChange(path, cause, before.digest if before else None, after.digest)
    change = change._replace(written=status.st_ctime if status else None)
    if before is None or (was := before.text) is None or (now := after.text) is None:
        return change
    old, new = replaced(was, now)
    layout_only = bool(was and now) and _LAYOUT.sub("", old) == _LAYOUT.sub("", new)
    return change._replace(old=old, new=new, layout_only=layout_only)


def replaced(before: str, after: str) -> tuple[str, str]:
    """The changed lines of all hunks, with no context."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) <= _MOST_LINES_COMPARED:
        hunks = [each for each in SequenceMatcher(None, old, new).get_opcodes() if each[0] != "equal"]
        old = [line for _, start, end, _, _ in hunks for line in old[start:end]]
        new = [line for _, _, _, start, end in hunks for line in new[start:end]]
    else:
        # Aligning takes quadratic time.
        common = set(old) & set(new)
        old, new = ([line for line in lines if line not in common] for lines in (old, new))
    return "".join(old)[:_MOST_CHARACTERS], "".join(new)[:_MOST_CHARACTERS]


def _shared(old: list[str], new: list[str]) -> int:
    differing = (at for at, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))


class Moves:
    """A move may take two steps: the file is written anew, and soon afterwards the old one is deleted."""

    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self._created: dict[Path, float] = {}

    def paired(self, changes: list[FileChange]) -> list[FileChange]:
        """The old path of a move gets ``moved_to``. The new path gets only the lines that differ, if any."""
        # After `git mv` the new file is as the index has it, so it passes for one that git restored.
        self._remember([change.path for change in changes if change.before == ABSENT])
        deletions = [
            change for change in changes if change.after == ABSENT and change.cause is ChangeCause.SAVE
        ]
        if not (deletions and self._created):
            return changes
        by_path = {change.path: change for change in changes}
        for deletion, target, before, after in self._matches(deletions):
            by_path[deletion.path] = deletion._replace(moved_to=target)
            old, new = (None, None) if before == after else replaced(before, after)
            if arrival := by_path.get(target):
                by_path[target] = arrival._replace(cause=ChangeCause.SAVE, old=old, new=new)
            elif before != after:
                # The new file was reported earlier, as the agent's own. What it lacks is lost from the old.
                by_path[deletion.path] = deletion._replace(old=old, new=new)
        return list(by_path.values())

    def _remember(self, created: list[Path]) -> None:
        now = time.monotonic()
        recent = [each for each in self._created.items() if now - each[1] < _REMEMBERED_SECONDS]
        self._created = dict([*recent, *((path, now) for path in created)][-_MOST_REMEMBERED:])

    def _matches(self, deletions: list[FileChange]) -> Iterator[tuple[FileChange, Path, str, str]]:
        """Each deletion that is a move, with its target and both texts. The most similar pair goes first."""
        gone = {each.path: each for each in deletions if each.before}
        before = {path: self._versions.content(each.before or ABSENT).text for path, each in gone.items()}
        after = {path: content.text for path in self._created if (content := read_content(path))}
        old_words, new_words = (
            {
                path: Counter(_WORD.findall(text[:_COMPARED_CHARACTERS]))
                for path, text in texts.items()
                if text
            }
            for texts in (before, after)
        )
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


def _may_move(source: Path, target: Path) -> bool:
    """Tests that get a name which no runner picks up are as good as deleted."""
    return source != target and (is_run_by_name(str(target)) or not is_run_by_name(str(source)))


def _similarity(old: Counter[str], new: Counter[str]) -> float:
    shared = sum(min(old[word], new[word]) for word in old.keys() & new.keys())
    return shared / max(old.total(), new.total(), 1)
