"""One watched folder: waits for hints, looks, and reports what changed."""

import asyncio
import os
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from loopwarden.engine.runtime import Runtime
from loopwarden.settings.features import WatchSettings
from loopwarden.sources.files.changes import Changes, FileChange, Moves
from loopwarden.sources.files.checking import Checker
from loopwarden.sources.files.hints import Hinted, Hints
from loopwarden.sources.files.reporting import Reporter
from loopwarden.sources.files.repository import ChangeCause
from loopwarden.sources.files.tree import Tree
from loopwarden.workspace.places import Places
from loopwarden.workspace.versions import Versions

_IDLE_SECONDS = 1.0
_SOON_SECONDS = 0.03
_RETRY_SECONDS = 60.0
# Hints get lost without a word when the kernel's queue overflows, so everything is looked at now and then.
# Each pause is the longer of some seconds and a multiple of the time that a look takes.
_WHEN_POLLING = (1.0, 10)
_AFTER_HINTS = (1.0, 30)
_WHEN_IDLE = (30.0, 1000)


class Watch:
    def __init__(self, runtime: Runtime, settings: WatchSettings, barred: Collection[Path]) -> None:
        """``settings.path`` is a real path. The ``barred`` folders in it are not entered."""
        self.settings = settings
        self.barred = barred
        self.name = f"watch:{settings.path}"
        self.ready = False
        self.reporter = Reporter(runtime)
        self._runtime = runtime
        self._checker = Checker(runtime, settings, self.reporter) if settings.check else None
        self._looking = asyncio.Lock()
        self._swept = self._sweep_seconds = self._armed = 0.0
        self._begin_afresh()

    @property
    def folders(self) -> int:
        return len(self._tree.folders) if self.ready else 0

    async def run(self) -> None:
        hints = Hints()
        checking = asyncio.create_task(self._checker.run(self._catch_up)) if self._checker else None
        try:
            while True:
                await self._await_folder()
                await self._follow(hints, checking)
        finally:
            self.ready = False
            hints.close()
            if checking:
                checking.cancel()
                await asyncio.wait([checking])
            self._begin_afresh()

    def _begin_afresh(self) -> None:
        versions = self._runtime.part(Versions)
        self._tree = Tree(self.settings.path, self.settings.ignore, self.barred, versions)
        self._changes = Changes(self._tree, versions)
        self._moves = Moves(versions)
        self._enclose()

    def _enclose(self) -> None:
        """A submodule's saves, and those that set off this watch's check, count where the checks do."""
        root = self.settings.path
        self._runtime.part(Places).enclosed[root] = {
            top
            for top, repository in self._tree.repositories.items()
            if root in top.parents
            and repository.folder.own == repository.folder.common  # a linked worktree is other work
            and (self._checker or repository.folder.own != top / ".git")
        }

    async def _await_folder(self) -> None:
        while problem := _problem_with(self.settings.path):
            self.ready = False
            mend = "Mend that, or drop the watch: `loopwarden watch remove PATH`, or its [[watch]] table."
            self._runtime.report(self.name, False, f"{problem}; waiting for it", vital=False, mend=mend)
            await asyncio.sleep(_IDLE_SECONDS / 2)

    async def _follow(self, hints: Hints, checking: asyncio.Task[None] | None) -> None:
        """Until the folder goes away or is replaced."""
        identity = _identity(self.settings.path)
        await self._look(None)
        hinted, stirred = Hinted(broken=True), False
        while identity is not None and _identity(self.settings.path) == identity:
            if checking and checking.done():
                checking.result()
            if hinted.paths:
                stirred = True
                await self._look(hinted.paths)
            if hinted.broken or self._tree.reshaped or self._should_retry(hints):
                await self._arm(hints)
            elif self._sweep_is_due(hints, stirred):
                stirred = False
                # What no hint announced may lie in a folder that has lost its watch.
                self._tree.reshaped |= await self._look(None) and hints.complete
            elif self._tree.suspects and not hinted.paths:
                await self._look(())
            hurry = self._tree.suspects or self._tree.reshaped
            hinted = await hints.wait(_SOON_SECONDS if hurry else _IDLE_SECONDS)

    async def _arm(self, hints: Hints) -> None:
        async with self._looking:
            self._tree.reshaped, self._armed = False, time.monotonic()
            folders = [
                *self._tree.folders,
                *(str(each.telltale) for each in self._tree.repositories.values()),
            ]
        if not self.settings.poll:
            await hints.watch(self._tree.root, folders)
        await self._look(None)
        detail = f"{hints.trouble}. Until then the files are polled" if hints.trouble else ""
        self._runtime.report(self.name, not hints.trouble, detail, vital=False)
        self.ready = True

    def _should_retry(self, hints: Hints) -> bool:
        wanting = not (hints.complete or self.settings.poll)
        return wanting and time.monotonic() - self._armed > _RETRY_SECONDS

    def _sweep_is_due(self, hints: Hints, stirred: bool) -> bool:
        least, factor = _WHEN_POLLING if not hints.complete else _AFTER_HINTS if stirred else _WHEN_IDLE
        return time.monotonic() - self._swept >= max(least, factor * self._sweep_seconds)

    async def _catch_up(self) -> None:
        await self._look(None)
        for _ in range(50):
            if not self._tree.suspects:
                return
            await asyncio.sleep(_SOON_SECONDS)
            await self._look(())

    async def _look(self, hints: Iterable[str] | None) -> bool:
        """At the hinted paths, or at everything. Says whether anything seemed to have changed."""
        async with self._looking:
            seconds = await asyncio.to_thread(_scan, self._tree, hints)
            self._enclose()
            if hints is None:
                self._swept, self._sweep_seconds = time.monotonic(), seconds
            if found := bool(self._tree.suspects):
                await self._report_changes()
            if not self._tree.suspects:
                for repository in self._tree.repositories.values():
                    if sha := repository.new_commit():
                        await self.reporter.commit(repository.root, sha)
            return found

    async def _report_changes(self) -> None:
        portions = self._changes.take()
        checkouts: list[FileChange] = []
        while (changes := await asyncio.to_thread(next, portions, None)) is not None:
            own: list[FileChange] = []
            by_cause = {cause: list[FileChange]() for cause in ChangeCause}
            for change in await asyncio.to_thread(self._moves.paired, changes):
                (own if self.reporter.is_own(change) else by_cause[change.cause]).append(change)
            await self.reporter.echoes(own, "`loopwarden rollback`")
            await (self._checker.take if self._checker else self.reporter.edits)(by_cause[ChangeCause.SAVE])
            await self.reporter.restores(by_cause[ChangeCause.RESTORE])
            checkouts += by_cause[ChangeCause.CHECKOUT]
        await self.reporter.checkouts(checkouts)


def _scan(tree: Tree, hints: Iterable[str] | None) -> float:
    """Gives the processor time that it took, which does not grow when the machine is busy."""
    began = time.thread_time()
    tree.scan(hints)
    return time.thread_time() - began


def _identity(folder: Path) -> tuple[int, int] | None:
    try:
        status = folder.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _problem_with(folder: Path) -> str | None:
    try:
        os.scandir(folder).close()
    except FileNotFoundError:
        return "the folder does not exist"
    except OSError as error:
        return f"the folder cannot be read ({error.strerror})"
    return None
