"""Records the states of a run's worktree as git commits, through a private index and under private refs."""

import contextlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from loopwarden.errors import BadInput
from loopwarden.workspace.contents import digest_of, write_whole
from loopwarden.workspace.git import commit_of, fields, git, nul_separated, try_git
from loopwarden.workspace.places import GitDir
from loopwarden.workspace.trees import (
    TreeMove,
    changed_entries,
    difference,
    is_ancestor,
    raw_changes,
    tree_with,
)
from loopwarden.workspace.unversioned import TOOL_CACHES, set_aside, set_modes, unusual_modes

NAMESPACE = "refs/loopwarden"
_CACHES = (*TOOL_CACHES, "node_modules/")
_GLOB_CHARACTER = re.compile(r"[\\*?\[ ]")
_GROUP_AND_OTHERS = 0o077
_IDENTITY = {"NAME": "loopwarden", "EMAIL": "loopwarden@localhost"}


class Worktree(Struct, frozen=True, kw_only=True):
    """The folder in which a driven agent works, usually a git worktree on a branch of its own."""

    repository: Path
    """The top of the user's own tree."""
    root: Path
    home: Path
    """The folder for loopwarden's own files. It contains ``root``, unless the work is in place."""
    branch: str | None = None
    """None for work in place, where loopwarden moves no branch."""

    @classmethod
    def at(cls, home: Path, repository: Path, branch: str | None) -> "Worktree":
        """Describes a worktree without creating it. Some tools need it to have the repository's name."""
        root = home / "tree" / repository.name if branch else repository
        return cls(repository=repository, root=root, home=home, branch=branch)

    def exists(self) -> bool:
        return self.home.is_dir() and (self.root / ".git").exists()

    def create(self, base: str) -> None:
        """Creates the worktree, replacing whatever an interrupted attempt left."""
        self.remove()
        self.home.mkdir(mode=0o700, parents=True)
        if self.branch:
            git(self.repository, "worktree", "add", "--quiet", "-f", "-B", self.branch, str(self.root), base)

    def remove(self) -> None:
        """Removes the worktree, but not its branch."""
        if self.branch:
            try_git(self.repository, "worktree", "remove", "--force", "--force", str(self.root))
        shutil.rmtree(self.home, ignore_errors=True)

    def delete_branch(self) -> bool:
        """Returns False if git refuses, as it does while the branch is checked out anywhere."""
        return self.branch is not None and try_git(self.repository, "branch", "-D", self.branch) is not None

    def tip(self) -> str | None:
        return commit_of(self.repository, f"refs/heads/{self.branch}") if self.branch else None

    def copy_in(self, path: str) -> None:
        """Copies a file or folder from the user's tree. It follows a link, so the original stays safe."""
        source, target = self.repository / path, self.root / path
        try:
            if target.is_symlink():
                target.unlink()
            if not target.resolve().is_relative_to(self.root.resolve()):
                raise BadInput(f"cannot copy {path}: a link leads it out of the worktree")
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
            else:
                shutil.copy2(source, target)
        except OSError as error:
            raise BadInput(f"cannot copy {path}: {error.strerror or error}") from None


class Snapshots:
    def __init__(self, worktree: Worktree, series: str) -> None:
        """``series`` names the refs. All the series of a worktree share one index and what is left out."""
        self._worktree = worktree
        self._root = worktree.root
        self._series = series
        self._index = worktree.home / "index"
        self._state_file = worktree.home / "left-out.json"
        state = json.loads(self._state_file.read_text()) if self._state_file.exists() else {}
        self._last_second: int = max(int(time.time()), state.get("second", 0))
        self._left_out: set[str] = set(state.get("paths", ()))
        self._rewritten: dict[str, str | None] = state.get("rewritten", {})
        self._checked_out: dict[str, str] = state.get("checked_out", {})
        """For each snapshot of work in place, the commit or tree that git had checked out then."""
        self._modes: dict[str, int] = state.get("modes", {})
        self._open_index()

    def left_out(self) -> list[str]:
        """The paths whose present content no snapshot holds, although git does not ignore them."""
        return sorted({*self._left_out, *self._rewritten})

    def leave_out(self, paths: Iterable[str]) -> None:
        """Keeps these files or folders, and any change to them, out of every later snapshot."""
        self._left_out.update(path.rstrip("/") for path in paths)
        self._save_state()

    def leave_out_products(self) -> None:
        """Leaves out what appeared since the last snapshot. Call it after running a check or a set-up.

        A tracked file that the tool rewrote is left out only until someone changes it again.
        """
        listed = self._list_files("-t", "--modified", "--others", "--directory", "--no-empty-directory")
        new = [entry[2:] for entry in listed if entry[0] == "?"]
        rewritten = {entry[2:]: digest_of(self._root / entry[2:]) for entry in listed if entry[0] != "?"}
        if new or rewritten != self._rewritten:
            self._rewritten = rewritten
            self.leave_out(new)

    def outside(self) -> list[str]:
        """The files and whole folders that the last snapshot does not hold, ignored ones included."""
        listed = self._git("ls-files", "-z", "--others", "--directory", "--no-empty-directory")
        return [path.rstrip("/") for path in fields(listed)]

    def take(self, parent: str, message: str) -> str:
        """Commits the files as they are now. Returns ``parent`` itself if nothing changed."""
        self._relink()
        self._unhide_files()
        listed = dict.fromkeys([*self._force_added(), *self._list_files("--modified", "--others")])
        changed = [path for path in listed if self._is_work(path)]
        self._advance_mtimes(changed)
        self._stage(changed)
        tree = self._git("write-tree")
        parent = self._newest_parent(parent)
        commit = self._commit(tree, parent, message)
        if not self._worktree.branch and commit not in self._checked_out and (now := self._now_checked_out()):
            self._checked_out[commit] = now
            self._save_state()
        return commit

    def pin(self, name: str, commit: str) -> None:
        """Keeps a commit under a ref until the series is forgotten. No branch moves."""
        self._git("update-ref", f"{NAMESPACE}/{self._series}/{name}-{commit[:12]}", commit)

    def pin_work(self, parent: str) -> None:
        """Pins the files and the index as they are, before an agent changes them."""
        self.pin("start", self.take(parent, "Keep the work from before the run"))
        self.pin_staged()

    def pin_staged(self) -> None:
        """Pins the staged content, which may be in neither a commit nor a file."""
        if head := commit_of(self._root, "HEAD"):
            changes = raw_changes(self._root, "diff-index", "--cached", "--diff-filter=u", head)
            if staged := {path: new for path, (_, new) in changes.items()}:
                self.pin("staged", self._commit(tree_with(self._root, head, staged), head, "Keep the index"))

    def remember_modes(self, paths: Iterable[str] | None = None) -> None:
        """Records permissions for a later restore, because git keeps only the executable bit.

        A right that the group or others once lacked is never recorded, since an agent may have granted it.
        """
        for path, mode in unusual_modes(self._root, self._paths() if paths is None else paths).items():
            self._modes[path] = mode & (self._modes.get(path, mode) | ~_GROUP_AND_OTHERS)
        self._save_state()

    def moves_since(self, snapshot: str) -> list[TreeMove]:
        """Returns what commits, pulls and merges have changed in the user's tree since the snapshot."""
        now = self._now_checked_out()
        then = self._checked_out.get(snapshot)
        if then is None or try_git(self._root, "cat-file", "-e", then) is None:
            then = try_git(self._root, "merge-base", snapshot, "HEAD")
        return [TreeMove(then, now)] if then and now and then != now else []

    def keep(self, name: str, commit: str) -> None:
        """Gives the latest snapshot a ref, and moves the run's own branch and its index to it."""
        updates = [f"update {NAMESPACE}/{self._series}/{name} {commit}\n"]
        if branch := self._worktree.branch:
            updates.append(f"update refs/heads/{branch} {commit}\n")
        self._git("update-ref", "-m", "loopwarden", "--stdin", stdin="".join(updates))
        if branch:
            own = self._git_dir.own
            if self._git_dir.branch() != branch:
                self._git("symbolic-ref", "HEAD", f"refs/heads/{branch}")
            shutil.copy2(self._index, own / "index.lock")
            (own / "index.lock").replace(own / "index")

    def restore(self, target: str, parent: str, message: str, keep_in: Path | None = None) -> tuple[str, str]:
        """Brings the files to ``target``. Returns the snapshots of the states before and after.

        A replaced file that no snapshot holds byte for byte is copied to ``keep_in``.
        """
        for path in difference(self._root, parent, target).files:
            self._rewritten.pop(path, None)
        self._save_state()
        before = self.take(parent, "Keep the state before a restore")
        self.keep(f"before-restore-{before[:12]}", before)
        changes = changed_entries(self._root, before, target)
        self.remember_modes(changes)
        set_aside(self._root, changes, self._paths(), keep_in or self._worktree.home / f"set-aside-{before}")
        self._git("update-index", "-q", "--refresh")
        self._git("-c", "core.sparseCheckout=false", "read-tree", "-m", "-u", before, target)
        set_modes(self._root, changes, self._modes)
        self._advance_mtimes(changes)
        after = self.take(before, message)
        self.keep(f"restored-{after[:12]}", after)
        return before, after

    def _commit(self, tree: str, parent: str, message: str) -> str:
        if tree == self._git("rev-parse", f"{parent}^{{tree}}"):
            return parent
        command = ("commit-tree", "--no-gpg-sign", "-p", parent, tree)
        return git(self._root, *command, stdin=message.replace("\0", "") + "\n", env=self._identity)

    def _now_checked_out(self) -> str | None:
        return self._git_dir.checked_out() or commit_of(self._root, "HEAD")

    def _paths(self) -> set[str]:
        return set(fields(self._git("ls-files", "-z")))

    def _unhide_files(self) -> None:
        """Clears skip-worktree and assume-unchanged in the private index, which hide a file's changes.

        A file that a sparse checkout leaves out keeps its flag, or it would count as deleted.
        """
        flagged = [entry for entry in fields(self._git("ls-files", "-z", "-v")) if entry[0] != "H"]
        present = [entry[2:] for entry in flagged if os.path.lexists(self._root / entry[2:])]
        for flag in ("--no-skip-worktree", "--no-assume-unchanged") if present else ():
            self._git("update-index", flag, "-z", "--stdin", stdin=nul_separated(present))

    def _force_added(self) -> list[str]:
        """Files that `git add --force` has put in the worktree's own index, but not in the private one."""
        listed = try_git(self._root, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
        tracked = fields(listed or "")
        new = set(tracked) - self._paths() if tracked else ()
        return [path for path in new if os.path.lexists(self._root / path)]

    def _relink(self) -> None:
        """Repairs the worktree's ``.git`` file, if the agent removed or replaced it."""
        if not self._worktree.branch or GitDir.of(self._root) == self._git_dir:
            return
        self._root.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(link := self._root / ".git"):
            link.rename(self._worktree.home / f"git-{time.time_ns()}")
        link.write_bytes(b"gitdir: " + os.fsencode(self._git_dir.own) + b"\n")

    def _open_index(self) -> None:
        self._index.with_suffix(".lock").unlink(missing_ok=True)
        if self._index.exists():
            return
        # The worktree's index has the files' sizes and times, so a copy of it saves reading every file.
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(self._git_dir.own / "index", self._index)
        self._git("read-tree", "--reset", "HEAD")

    def _stage(self, paths: list[str]) -> None:
        folders = {folder for path in paths for folder in Path(path).parents}
        links = {folder for folder in folders if (self._root / folder).is_symlink()}
        behind_a_link = {path for path in paths if links and not links.isdisjoint(Path(path).parents)}
        if behind_a_link:
            self._git("update-index", "--force-remove", "-z", "--stdin", stdin=nul_separated(behind_a_link))
        # Git lists new files first, but a file must be removed before a folder can take its name.
        rest = nul_separated(path for path in reversed(paths) if path not in behind_a_link)
        self._git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=rest)

    def _list_files(self, *kinds: str) -> list[str]:
        literal = [_GLOB_CHARACTER.sub(r"\\\g<0>", f"/{path}") for path in self._left_out if "\n" not in path]
        patterns = self._worktree.home / "exclude"
        patterns.write_bytes(os.fsencode("\n".join([*_CACHES, *literal, ""])))
        listed = self._git("ls-files", "-z", *kinds, "--exclude-standard", f"--exclude-from={patterns}")
        return list(dict.fromkeys(fields(listed)))

    def _is_work(self, path: str) -> bool:
        if self._is_left_out(path):
            return False
        return path not in self._rewritten or self._rewritten[path] != digest_of(self._root / path)

    def _is_left_out(self, path: str) -> bool:
        return any(str(each) in self._left_out for each in (path, *Path(path).parents))

    def _newest_parent(self, parent: str) -> str:
        """Builds on the commits made in the worktree, unless they hold a file that must be left out."""
        if not self._worktree.branch or self._git_dir.head() == parent:
            return parent
        head = commit_of(self._root, "HEAD")
        if head is None or not is_ancestor(self._root, parent, head):
            return parent
        log = ("log", "-z", "-m", "--format=", "--name-only", "--no-renames", f"{parent}..{head}")
        return parent if any(map(self._is_left_out, fields(self._git(*log)))) else head

    def _advance_mtimes(self, paths: Iterable[str]) -> None:
        """Gives changed files a later second than the last snapshot's.

        Some caches, such as Python's bytecode, miss an edit that keeps a file's size and second.
        """
        next_second = self._last_second + 1
        for path in paths:
            with contextlib.suppress(OSError):
                if next_second - 5 < (self._root / path).lstat().st_mtime < next_second:
                    os.utime(self._root / path, (next_second, next_second), follow_symlinks=False)
                    self._last_second = next_second
        if self._last_second == next_second:  # It may still be in the future when the next process starts.
            self._save_state()
        self._last_second = max(self._last_second, int(time.time()))

    def _save_state(self) -> None:
        state = {"paths": sorted(self._left_out), "rewritten": self._rewritten, "second": self._last_second}
        state |= {"checked_out": self._checked_out, "modes": self._modes}
        write_whole(self._state_file, json.dumps(state).encode())

    @cached_property
    def _git_dir(self) -> GitDir:
        if (found := GitDir.of(self._root)) is None:
            raise BadInput(f"{self._root} is no longer a git worktree")
        return found

    @cached_property
    def _identity(self) -> dict[str, str]:
        if all(try_git(self._root, "config", key) for key in ("user.name", "user.email")):
            return {}
        names = {
            f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in _IDENTITY.items()
        }
        return {name: os.environ.get(name) or value for name, value in names.items()}

    def _git(self, *arguments: str, stdin: str = "") -> str:
        # If the agent deleted the `.git` file, git would otherwise find a repository further up.
        places = {"GIT_DIR": self._git_dir.own, "GIT_WORK_TREE": self._root, "GIT_INDEX_FILE": self._index}
        return git(self._root, *arguments, stdin=stdin, env={name: str(at) for name, at in places.items()})


def forget(repository: Path, series: str) -> None:
    """Deletes the refs of a series, so that git can collect its commits."""
    deletions = try_git(repository, "for-each-ref", "--format=delete %(refname)", f"{NAMESPACE}/{series}/")
    if deletions:
        git(repository, "update-ref", "--stdin", stdin=deletions + "\n")
