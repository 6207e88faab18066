"""Pairs a deleted file with the new file that holds its text, so that a move does not read as a deletion."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from loopwarden.evidence.tamper.languages import is_run_by_name
from loopwarden.sources.files.changes import FileChange
from loopwarden.sources.files.hunks import replaced
from loopwarden.sources.files.repository import ChangeCause
from loopwarden.workspace.contents import ABSENT, read_content
from loopwarden.workspace.versions import Versions

_LEAST_SIMILARITY = 0.5
_MOST_REMEMBERED = 100
_REMEMBERED_SECONDS = 120
_COMPARED_CHARACTERS = 64 * 1024
_WORD = re.compile(r"\w+")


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
