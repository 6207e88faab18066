"""Makes the worktree anew from its branch, so that a pass cannot rest on a file that no snapshot holds."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from loopwarden.driver.plan import RunPlan
from loopwarden.driver.preparation import supply
from loopwarden.driver.records import RunRecord
from loopwarden.driver.results import Listener
from loopwarden.driver.shell import Shell
from loopwarden.workspace.snapshots import Snapshots
from loopwarden.workspace.unversioned import TOOL_CACHES


@dataclass(frozen=True, kw_only=True)
class Rebuilder:
    plan: RunPlan
    record: RunRecord
    copies: Sequence[str]
    shell: Shell
    snapshots: Snapshots
    listen: Listener

    def touched(self) -> list[str]:
        """What an agent changed beside the branch: copied, ignored or installed files."""
        worktree = self.record.worktree
        if not worktree.branch:
            return []
        return [
            path
            for path in self._beside_the_branch()
            if not os.path.lexists(worktree.root / path)
            or any(map(self.record.agent_was_at_work, _change_times(worktree.root / path)))
        ]

    async def rebuild(self) -> Path:
        """Gives the folder that keeps what was there. If the set-up fails, all of that is put back."""
        root, aside = self.record.worktree.root, self._aside
        try:
            aside.mkdir(exist_ok=True)
            for path in self._beside_the_branch():
                _move(root / path, aside / path)
            await supply(self.plan, self.copies, self.record.worktree, self.shell, self.listen)
        except BaseException:
            self.put_back()
            raise
        finally:
            self.snapshots.leave_out_products()
        self.record.agent_times = []
        return aside.rename(aside.with_name(f"set-aside-{len(list(aside.parent.glob('set-aside-*'))) + 1}"))

    def put_back(self) -> None:
        """Undoes a rebuilding that did not finish."""
        _merge(self._aside, self.record.worktree.root)

    @property
    def _aside(self) -> Path:
        return self.record.worktree.home / "rebuilding"

    def _beside_the_branch(self) -> list[str]:
        return list(dict.fromkeys([*self.snapshots.outside(), *self.copies]))


def _change_times(path: Path) -> Iterator[float]:
    """Unlike the time of modification, no program can set these."""
    if path.name in TOOL_CACHES:
        return
    try:
        if path.is_dir() and not path.is_symlink():
            for entry in path.iterdir():
                yield from _change_times(entry)
        else:
            yield path.lstat().st_ctime
    except OSError:
        return


def _move(source: Path, target: Path) -> None:
    if os.path.lexists(source):
        target.parent.mkdir(parents=True, exist_ok=True)
        source.rename(target)


def _merge(source: Path, target: Path) -> None:
    """Moves a tree into another. Where both have a file, that of the source stays."""
    if not os.path.lexists(source):
        return
    if target.is_dir() and not target.is_symlink():
        if source.is_dir() and not source.is_symlink():
            for entry in list(source.iterdir()):
                _merge(entry, target / entry.name)
            source.rmdir()
            return
        shutil.rmtree(target)
    target.unlink(missing_ok=True)
    source.rename(target)
