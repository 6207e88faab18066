"""Tells what git wrote into a worktree from what somebody saved.

A notification does not say who wrote, but git leaves times behind: it writes a file first, and its index,
its log of HEAD and its stash afterwards.
"""

import os
import time
from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from loopwarden.workspace import git
from loopwarden.workspace.places import UNFINISHED_MERGES, GitDir, ReflogEntry
from loopwarden.workspace.trees import is_ancestor

_AFTERMATH_SECONDS = 0.25
"""Git moves HEAD a moment after it has written the index."""
_PATIENCE_SECONDS = 3.0
"""A lock that is older, while no file changes, is a crash's or that of a commit message being written."""
_RECENT_SECONDS = 60.0
_TRAILING_SECONDS = 10.0
"""For how long after writing its index git may still be putting a stash's files back."""
_MOST_STASHES = 8

Written = Mapping[str, float | None]
"""When each file was written, by its path in the worktree; None if it was deleted."""


class ChangeCause(Enum):
    SAVE = auto()
    CHECKOUT = auto()
    """A branch switch, a pull, a merge, a rebase or a stash."""
    RESTORE = auto()
    """``git restore``, ``git checkout FILE`` or ``git reset --hard``."""


class GitsWork(NamedTuple):
    cause: ChangeCause
    object_id: str | None = None


class WatchedRepository:
    def __init__(self, root: Path, folder: GitDir) -> None:
        self.root = root
        self.folder = folder
        self._stashes = [folder.resolve("refs/stash")]
        self._listed = folder.stashes()[:_MOST_STASHES]
        """Remembered, since a stash that was popped is listed no more."""
        self._logged = _modified(folder.own / "logs/HEAD")
        self._last_move = next(reversed(folder.moves()), None)

    @property
    def telltale(self) -> Path:
        """The folder in which a commit shows."""
        logs = self.folder.own / "logs"
        return logs if logs.is_dir() else self.folder.own

    def new_commit(self) -> str | None:
        """The head, if it was committed here since the last call."""
        logged, self._logged = self._logged, _modified(self.folder.own / "logs/HEAD")
        if logged == self._logged:
            return None
        known, self._last_move = self._last_move, next(reversed(self.folder.moves()), None)
        move = self._last_move
        return move.new if move and move.is_commit and (known is None or known.new != move.new) else None

    def busy(self, written: Written, still_changing: bool) -> bool:
        """Whether it is too early to say who wrote these files."""
        now = time.time()
        if locked := _modified(self.folder.own / "index.lock"):
            return still_changing or now - locked < _PATIENCE_SECONDS
        return 0 <= now - self._last_active() < _AFTERMATH_SECONDS and bool(self._possibly_gits(written))

    def work_among(self, written: Written) -> dict[str, GitsWork]:
        if (stash := self.folder.resolve("refs/stash")) != self._stashes[-1]:
            self._stashes = [self._stashes[-1], stash]
        self._listed = list(dict.fromkeys(self.folder.stashes() + self._listed))[: 2 * _MOST_STASHES]
        work = self._by_times(self._possibly_gits(written))
        rest = {path: when for path, when in written.items() if path not in work}
        return work | dict.fromkeys(self._by_content(rest), GitsWork(ChangeCause.CHECKOUT))

    def before_checkouts(self, seen: str) -> str | None:
        """What git had checked out before it first wrote files, since the time that it had ``seen``.

        None if it has written none. A save can follow a pull so closely that the watch sees the two as one.
        """
        if seen == self.folder.checked_out():
            return None
        earliest = self.folder.head() if self.folder.is_merging() else None
        for move in reversed(self.folder.moves()):
            if move.new == seen:
                return earliest
            if self._brings_changes(move):
                earliest = move.old
        return seen

    def _brings_changes(self, move: ReflogEntry) -> bool:
        if move.action.startswith("reset"):
            return move.old != move.new and not is_ancestor(self.root, move.new, move.old)
        return not move.is_commit or move.action.startswith(("commit (merge)", "commit (cherry-pick)"))

    def _by_content(self, written: Written) -> set[str]:
        active, now = self._last_active(), time.time()
        if not (
            lately := {
                path: when for path, when in written.items() if (when or now) - _TRAILING_SECONDS <= active
            }
        ):
            return set()
        merged = self._merged_since(min(when or now for when in lately.values()) - _TRAILING_SECONDS)
        found = put_back(self.root, [path for path, when in lately.items() if when], self._listed, merged)
        if merged and (deleted := {path for path, when in lately.items() if when is None}):
            found |= deleted & set(self._differing("--diff-filter=D", "HEAD", merged))
        return found

    def _differing(self, *arguments: str) -> list[str]:
        return git.query_names(self.root, "diff-tree", "-r", "--name-only", "-z", *arguments)

    def _merged_since(self, moment: float) -> str | None:
        """The tree of git's last merge; applying a stash is one."""
        own = self.folder.own
        return GitDir(own, own).resolve("AUTO_MERGE") if _modified(own / "AUTO_MERGE") >= moment else None

    def _by_times(self, written: Written) -> dict[str, GitsWork]:
        if not written:
            return {}
        index = git.read_index(self.root)
        moves = [move for move in self.folder.moves() if not move.is_commit]
        stashed = self._stashed(written) | self._carried_over(written, moves)
        removed = self._removed(moves) if None in written.values() else set()
        indexed, moved, reset = (
            _modified(self.folder.own / "index"),
            self._last_moved(moves),
            self._reset(moves),
        )
        work = {}
        for path, when in written.items():
            object_id = index.clean.get(path)
            if when is None:
                if path in removed and path not in index.changed:
                    work[path] = GitsWork(ChangeCause.CHECKOUT)
            elif (
                path in stashed
                or (path in index.unmerged and when <= indexed)
                or (object_id and when <= moved)
            ):
                work[path] = GitsWork(ChangeCause.CHECKOUT, object_id)
            elif object_id and (when <= reset or self._stored(object_id) < when):
                work[path] = GitsWork(ChangeCause.RESTORE, object_id)
        return work

    def _last_active(self) -> float:
        own, common = self.folder
        return max(_modified(own / "index"), _modified(own / "logs/HEAD"), _modified(common / "refs"))

    def _possibly_gits(self, written: Written) -> Written:
        """An ordinary save is newer than all that git wrote, and costs no subprocess."""
        active, recently = self._last_active(), time.time() - _RECENT_SECONDS
        return {
            path: when for path, when in written.items() if (recently if when is None else when) <= active
        }

    def _last_moved(self, moves: list[ReflogEntry]) -> float:
        own = self.folder.own
        if self._is_rebasing():
            return _modified(own / "index")
        times = [move.time for move in moves if not _is_a_plain_reset(move)]
        return max(*times, *(_modified(own / name) for name in UNFINISHED_MERGES))

    def _is_rebasing(self) -> bool:
        return any((self.folder.own / name).exists() for name in ("rebase-merge", "rebase-apply"))

    def _carried_over(self, written: Written, moves: list[ReflogEntry]) -> set[str]:
        """``git switch --merge`` rewrites uncommitted files, but only those in which the branches differ."""
        if not (moves and (move := moves[-1]).action.startswith("checkout")):
            return set()
        if not (earlier := {path for path, when in written.items() if when and when <= move.time}):
            return set()
        return earlier & set(self._differing(move.old, move.new))

    def _reset(self, moves: list[ReflogEntry]) -> float:
        return max((move.time for move in moves if _is_a_plain_reset(move)), default=0.0)

    def _stored(self, object_id: str) -> float:
        """When git last stored this content. ``git add`` does, even if it has it; a restore does not."""
        objects = self.folder.common / "objects"
        loose = _modified(objects / object_id[:2] / object_id[2:])
        return max([loose, *map(_modified, objects.glob("pack/*.pack"))])

    def _stashed(self, written: Written) -> set[str]:
        """A stash is stored just before its files are reset, and dropped just after they are back."""
        latest = _modified(self.folder.common / "refs") + _AFTERMATH_SECONDS * 4
        if not (paths := {path for path, when in written.items() if when and when <= latest}):
            return set()
        return paths & {path for stash in filter(None, self._stashes) for path in self._paths_of(stash)}

    def _removed(self, moves: list[ReflogEntry]) -> set[str]:
        """The files that recent moves and stashes took away."""
        recently = time.time() - _RECENT_SECONDS
        recent = [move for move in moves if move.time >= recently]
        removed = set()
        # A rebase's step is in the index before it is in the log.
        for old in {move.old for move in recent[:1] + recent[-4:]} | (
            {"HEAD"} if self._is_rebasing() else set()
        ):
            removed.update(
                git.query_names(
                    self.root, "diff-index", "--cached", "--name-only", "--diff-filter=D", "-z", old
                )
            )
        if _modified(self.folder.common / "refs") >= recently:
            removed.update(path for stash in filter(None, self._stashes) for path in self._paths_of(stash))
        return removed

    def _paths_of(self, stash: str) -> list[str]:
        return git.query_names(self.root, "stash", "show", "--include-untracked", "--name-only", "-z", stash)


def _is_a_plain_reset(move: ReflogEntry) -> bool:
    return move.action.startswith("reset") and move.old == move.new


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


def put_back(root: Path, paths: Collection[str], stashes: Sequence[str], merged: str | None) -> set[str]:
    """The files that are as a stash changed them, or as they came out of the merge whose tree is given."""
    # Git reads these names line by line, and unquotes them.
    plain = [path for path in paths if path.isprintable() and not path.startswith('"')]
    # Each version, with the one that it has to differ from. A stash's third parent has the untracked files.
    pairs = [(stash + part, f"{stash}^1") for stash in stashes for part in ("", "^3")]
    pairs += [(merged, "HEAD")] if merged else []
    if not (plain and pairs):
        return set()
    names = list({f"{tree}:{path}" for pair in pairs for tree in pair for path in plain})
    held = _answers(root, names, "cat-file", "--batch-check=%(objectname)")
    return {
        path
        for path, content in _answers(root, plain, "hash-object", "--stdin-paths").items()
        if any(held.get(f"{new}:{path}") == content != held.get(f"{old}:{path}") for new, old in pairs)
    }


def _answers(root: Path, questions: Sequence[str], *command: str) -> dict[str, str]:
    answer = git.query(root, *command, stdin=os.fsencode("".join(f"{each}\n" for each in questions)))
    return dict(zip(questions, os.fsdecode(answer or b"").splitlines(), strict=False))
