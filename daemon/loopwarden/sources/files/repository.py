"""Tells the files that git wrote into a worktree from the files that somebody saved.

The system does not say who wrote a file, but timestamps do: git writes the file first, and its index,
reflog and stash afterwards. Only an applied stash has to be recognised by its content.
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

_HEAD_LAG_SECONDS = 0.25
"""Git moves HEAD a moment after it has written the index."""
_STALE_LOCK_SECONDS = 3.0
"""An older lock is ignored once no file changes. Git has crashed, or is waiting for a commit message."""
_RECENT_SECONDS = 60.0
_STASH_LAG_SECONDS = 10.0
"""Git may still be writing a stash's files this long after it has written its index."""
_MOST_STASHES = 8

WriteTimes = Mapping[str, float | None]
"""When each file was written, by its path in the worktree; None if it was deleted."""


class ChangeCause(Enum):
    SAVE = auto()
    CHECKOUT = auto()
    """A branch switch, a pull, a merge, a rebase or a stash."""
    RESTORE = auto()
    """``git restore``, ``git checkout FILE`` or ``git reset --hard``."""


class GitWrite(NamedTuple):
    cause: ChangeCause
    object_id: str | None = None


class WatchedRepository:
    def __init__(self, root: Path, folder: GitDir) -> None:
        self.root = root
        self.folder = folder
        self._top_stashes = [folder.resolve("refs/stash")]
        self._known_stashes = folder.stashes()[:_MOST_STASHES]
        """Stashes are remembered, since git stops listing one as soon as it is popped."""
        self._reflog_time = _modified(folder.own / "logs/HEAD")
        self._last_move = next(reversed(folder.moves()), None)

    @property
    def reflog_folder(self) -> Path:
        """The folder to watch in order to notice a commit."""
        logs = self.folder.own / "logs"
        return logs if logs.is_dir() else self.folder.own

    def new_commit(self) -> str | None:
        """Returns the head if it was committed in this worktree since the last call."""
        reflog_time, self._reflog_time = self._reflog_time, _modified(self.folder.own / "logs/HEAD")
        if reflog_time == self._reflog_time:
            return None
        known, self._last_move = self._last_move, next(reversed(self.folder.moves()), None)
        move = self._last_move
        return move.new if move and move.is_commit and (known is None or known.new != move.new) else None

    def is_busy(self, written: WriteTimes, still_changing: bool) -> bool:
        """True while git may still be at work, so that it is too early to say who wrote these files."""
        now = time.time()
        if locked := _modified(self.folder.own / "index.lock"):
            return still_changing or now - locked < _STALE_LOCK_SECONDS
        return 0 <= now - self._last_active() < _HEAD_LAG_SECONDS and bool(self._possibly_by_git(written))

    def git_writes(self, written: WriteTimes) -> dict[str, GitWrite]:
        if (stash := self.folder.resolve("refs/stash")) != self._top_stashes[-1]:
            self._top_stashes = [self._top_stashes[-1], stash]
        stashes = dict.fromkeys(self.folder.stashes() + self._known_stashes)
        self._known_stashes = list(stashes)[: 2 * _MOST_STASHES]
        writes = self._by_times(self._possibly_by_git(written))
        rest = {path: when for path, when in written.items() if path not in writes}
        return writes | dict.fromkeys(self._by_content(rest), GitWrite(ChangeCause.CHECKOUT))

    def before_checkouts(self, seen: str) -> str | None:
        """Returns the commit that git had checked out before it first wrote files after ``seen``.

        It returns None if git has written no files since. This matters when a save follows a pull so
        closely that the watch sees both as one change.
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

    def _by_content(self, written: WriteTimes) -> set[str]:
        """``git stash apply`` leaves no trace in any log, and writes untracked files after its index."""
        active, now = self._last_active(), time.time()
        recent = {
            path: when for path, when in written.items() if (when or now) - _STASH_LAG_SECONDS <= active
        }
        if not recent:
            return set()
        merged = self._merged_since(min(when or now for when in recent.values()) - _STASH_LAG_SECONDS)
        existing = [path for path, when in recent.items() if when]
        found = restored_from_stash(self.root, existing, self._known_stashes, merged)
        if merged and (deleted := {path for path, when in recent.items() if when is None}):
            found |= deleted & self._differing("--diff-filter=D", "HEAD", merged)
        return found

    def _differing(self, *arguments: str, command: str = "diff-tree") -> set[str]:
        return set(git.query_names(self.root, command, "-r", "--name-only", "-z", *arguments))

    def _merged_since(self, moment: float) -> str | None:
        """Returns the tree of git's last merge, if that is recent. Applying a stash is a merge too."""
        own = self.folder.own
        return GitDir(own, own).resolve("AUTO_MERGE") if _modified(own / "AUTO_MERGE") >= moment else None

    def _by_times(self, written: WriteTimes) -> dict[str, GitWrite]:
        if not written:
            return {}
        index = git.read_index(self.root)
        moves = [move for move in self.folder.moves() if not move.is_commit]
        stashed = self._stashed(written) | self._carried_over(written, moves)
        removed = self._removed(moves) if None in written.values() else set()
        indexed, moved = _modified(self.folder.own / "index"), self._last_moved(moves)
        reset = max((move.time for move in moves if _is_a_plain_reset(move)), default=0.0)
        writes = {}
        for path, when in written.items():
            object_id = index.clean.get(path)
            if when is None:
                if path in removed and path not in index.changed:
                    writes[path] = GitWrite(ChangeCause.CHECKOUT)
            elif (
                path in stashed
                or (path in index.unmerged and when <= indexed)
                or (object_id and when <= moved)
            ):
                writes[path] = GitWrite(ChangeCause.CHECKOUT, object_id)
            elif object_id and (when <= reset or self._stored_at(object_id) < when):
                writes[path] = GitWrite(ChangeCause.RESTORE, object_id)
        return writes

    def _last_active(self) -> float:
        own, common = self.folder
        return max(_modified(own / "index"), _modified(own / "logs/HEAD"), _modified(common / "refs"))

    def _possibly_by_git(self, written: WriteTimes) -> WriteTimes:
        """Leaves out files that are newer than git's last activity, so an ordinary save starts no process."""
        active, recently = self._last_active(), time.time() - _RECENT_SECONDS
        return {path: when for path, when in written.items() if (when or recently) <= active}

    def _last_moved(self, moves: list[ReflogEntry]) -> float:
        own = self.folder.own
        if self._is_rebasing():
            return _modified(own / "index")
        times = [move.time for move in moves if not _is_a_plain_reset(move)]
        return max(*times, *(_modified(own / name) for name in UNFINISHED_MERGES))

    def _is_rebasing(self) -> bool:
        return any((self.folder.own / name).exists() for name in ("rebase-merge", "rebase-apply"))

    def _carried_over(self, written: WriteTimes, moves: list[ReflogEntry]) -> set[str]:
        """``git switch --merge`` rewrites uncommitted files, but only those in which the branches differ."""
        if not (moves and (move := moves[-1]).action.startswith("checkout")):
            return set()
        if not (earlier := {path for path, when in written.items() if when and when <= move.time}):
            return set()
        return earlier & self._differing(move.old, move.new)

    def _stored_at(self, object_id: str) -> float:
        """Returns when git last stored this content. ``git add`` renews that time; a restore does not."""
        objects = self.folder.common / "objects"
        loose = _modified(objects / object_id[:2] / object_id[2:])
        return max([loose, *map(_modified, objects.glob("pack/*.pack"))])

    def _stashed(self, written: WriteTimes) -> set[str]:
        """A stash is stored just before its files are reset, and dropped just after they are back."""
        latest = _modified(self.folder.common / "refs") + _HEAD_LAG_SECONDS * 4
        if not (paths := {path for path, when in written.items() if when and when <= latest}):
            return set()
        return paths & self._paths_in_stashes()

    def _removed(self, moves: list[ReflogEntry]) -> set[str]:
        """Returns the files that recent moves of HEAD and stashes have removed."""
        recently = time.time() - _RECENT_SECONDS
        recent = [move for move in moves if move.time >= recently]
        # A rebase's step is in the index before it is in the reflog.
        commits = {"HEAD"} if self._is_rebasing() else set()
        commits |= {move.old for move in recent[:1] + recent[-4:]}
        removed = self._paths_in_stashes() if _modified(self.folder.common / "refs") >= recently else set()
        for commit in commits:
            removed |= self._differing("--cached", "--diff-filter=D", commit, command="diff-index")
        return removed

    def _paths_in_stashes(self) -> set[str]:
        show = "stash", "show", "--include-untracked", "--name-only", "-z"
        return {
            path for stash in self._top_stashes if stash for path in git.query_names(self.root, *show, stash)
        }


def _is_a_plain_reset(move: ReflogEntry) -> bool:
    return move.action.startswith("reset") and move.old == move.new


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


def restored_from_stash(
    root: Path, paths: Collection[str], stashes: Sequence[str], merged: str | None
) -> set[str]:
    """Returns the files whose content comes from one of the stashes, or from the ``merged`` tree."""
    # Git reads these names line by line and unquotes them, so a name that it would misread is left out.
    plain = [path for path in paths if path.isprintable() and not path.startswith('"')]
    # A file must match the first of a pair and differ from the second. `^3` holds the untracked files.
    pairs = [(stash + part, f"{stash}^1") for stash in stashes for part in ("", "^3")]
    pairs += [(merged, "HEAD")] if merged else []
    if not (plain and pairs):
        return set()
    names = list({f"{tree}:{path}" for pair in pairs for tree in pair for path in plain})
    object_ids = _batch_query(root, names, "cat-file", "--batch-check=%(objectname)")
    return {
        path
        for path, content in _batch_query(root, plain, "hash-object", "--stdin-paths").items()
        if any(
            object_ids.get(f"{new}:{path}") == content != object_ids.get(f"{old}:{path}")
            for new, old in pairs
        )
    }


def _batch_query(root: Path, lines: Sequence[str], *command: str) -> dict[str, str]:
    answer = git.query(root, *command, stdin=os.fsencode("".join(f"{each}\n" for each in lines)))
    return dict(zip(lines, os.fsdecode(answer or b"").splitlines(), strict=False))
