"""One watched folder: it waits for hints, scans the folder, and reports what changed."""

import asyncio
import os
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from loopwarden.engine.runtime import Runtime
from loopwarden.settings.features import WatchSettings
from loopwarden.sources.files.changes import ChangeReader, FileChange, MoveDetector
from loopwarden.sources.files.check_runner import CheckRunner
from loopwarden.sources.files.hints import HintBatch, HintListener
from loopwarden.sources.files.reporting import ChangeReporter
from loopwarden.sources.files.repository import ChangeCause
from loopwarden.sources.files.tree import Tree
from loopwarden.workspace.places import Places
from loopwarden.workspace.versions import Versions

_IDLE_SECONDS = 1.0
_SOON_SECONDS = 0.03
_RETRY_SECONDS = 60.0
# Hints are silently lost when the kernel's queue overflows, so the whole folder is scanned now and then.
# The pause between full scans is the longer of a pair: some seconds, and a multiple of a scan's duration.
_WHEN_POLLING = (1.0, 10)
_AFTER_HINTS = (1.0, 30)
_WHEN_IDLE = (30.0, 1000)


class Watch:
    def __init__(self, runtime: Runtime, settings: WatchSettings, excluded: Collection[Path]) -> None:
        """``settings.path`` must be a real path. The ``excluded`` folders inside it are not entered."""
        self.settings = settings
        self.excluded = excluded
        self.name = f"watch:{settings.path}"
        self.ready = False
        self.reporter = ChangeReporter(runtime)
        self._runtime = runtime
        self._checker = CheckRunner(runtime, settings, self.reporter) if settings.check else None
        self._scanning = asyncio.Lock()
        self._last_full_scan = self._full_scan_seconds = self._listening_since = 0.0
        self._reset()

    @property
    def folders(self) -> int:
        return len(self._tree.folders) if self.ready else 0

    async def run(self) -> None:
        hints = HintListener()
        check_task = asyncio.create_task(self._checker.run(self._catch_up)) if self._checker else None
        try:
            while True:
                await self._await_folder()
                await self._follow(hints, check_task)
        finally:
            self.ready = False
            hints.close()
            if check_task:
                check_task.cancel()
                await asyncio.wait([check_task])
            self._reset()

    def _reset(self) -> None:
        versions = self._runtime.component(Versions)
        self._tree = Tree(self.settings.path, self.settings.ignore, self.excluded, versions)
        self._changes = ChangeReader(self._tree, versions)
        self._moves = MoveDetector(versions)
        self._claim_nested_repositories()

    def _claim_nested_repositories(self) -> None:
        """Tells ``Places`` which nested repositories count as part of this watch's loop.

        Submodules always do. With a check, other repositories do too, since their saves set it off.
        """
        root = self.settings.path
        self._runtime.component(Places).enclosed[root] = {
            top
            for top, repository in self._tree.repositories.items()
            if root in top.parents
            and repository.folder.own == repository.folder.common  # A linked worktree is separate work.
            and (self._checker or repository.folder.own != top / ".git")
        }

    async def _await_folder(self) -> None:
        while problem := _problem_with(self.settings.path):
            self.ready = False
            mend = "Mend that, or drop the watch: `loopwarden watch remove PATH`, or its [[watch]] table."
            self._runtime.report(self.name, False, f"{problem}; waiting for it", vital=False, mend=mend)
            await asyncio.sleep(_IDLE_SECONDS / 2)

    async def _follow(self, hints: HintListener, check_task: asyncio.Task[None] | None) -> None:
        """Watches the folder until it is removed or replaced."""
        identity = _identity(self.settings.path)
        await self._scan(None)
        batch, had_hints = HintBatch(broken=True), False
        while identity is not None and _identity(self.settings.path) == identity:
            if check_task and check_task.done():
                check_task.result()
            if batch.paths:
                had_hints = True
                await self._scan(batch.paths)
            if batch.broken or self._tree.folders_changed or self._should_retry(hints):
                await self._listen(hints)
            elif self._full_scan_is_due(hints, had_hints):
                had_hints = False
                # A change that no hint announced means that a folder may have lost its watch.
                self._tree.folders_changed |= await self._scan(None) and hints.complete
            elif self._tree.pending and not batch.paths:
                await self._scan(())
            hurry = self._tree.pending or self._tree.folders_changed
            batch = await hints.wait(_SOON_SECONDS if hurry else _IDLE_SECONDS)

    async def _listen(self, hints: HintListener) -> None:
        async with self._scanning:
            self._tree.folders_changed, self._listening_since = False, time.monotonic()
            reflogs = [str(each.reflog_folder) for each in self._tree.repositories.values()]
            folders = [*self._tree.folders, *reflogs]
        if not self.settings.poll:
            await hints.watch(self._tree.root, folders)
        await self._scan(None)
        detail = f"{hints.error}. Until then the files are polled" if hints.error else ""
        self._runtime.report(self.name, not hints.error, detail, vital=False)
        self.ready = True

    def _should_retry(self, hints: HintListener) -> bool:
        incomplete = not (hints.complete or self.settings.poll)
        return incomplete and time.monotonic() - self._listening_since > _RETRY_SECONDS

    def _full_scan_is_due(self, hints: HintListener, had_hints: bool) -> bool:
        least, factor = _WHEN_POLLING if not hints.complete else _AFTER_HINTS if had_hints else _WHEN_IDLE
        return time.monotonic() - self._last_full_scan >= max(least, factor * self._full_scan_seconds)

    async def _catch_up(self) -> None:
        await self._scan(None)
        for _ in range(50):
            if not self._tree.pending:
                return
            await asyncio.sleep(_SOON_SECONDS)
            await self._scan(())

    async def _scan(self, hints: Iterable[str] | None) -> bool:
        """Scans the hinted paths, or everything, and says whether any file may have changed."""
        async with self._scanning:
            seconds = await asyncio.to_thread(_timed_scan, self._tree, hints)
            self._claim_nested_repositories()
            if hints is None:
                self._last_full_scan, self._full_scan_seconds = time.monotonic(), seconds
            if found := bool(self._tree.pending):
                await self._report_changes()
            if not self._tree.pending:
                for repository in self._tree.repositories.values():
                    if sha := repository.new_commit():
                        await self.reporter.commit(repository.root, sha)
            return found

    async def _report_changes(self) -> None:
        batches = self._changes.take()
        checkouts: list[FileChange] = []
        while (changes := await asyncio.to_thread(next, batches, None)) is not None:
            own: list[FileChange] = []
            by_cause = {cause: list[FileChange]() for cause in ChangeCause}
            for change in await asyncio.to_thread(self._moves.pair_up, changes):
                (own if self.reporter.is_own(change) else by_cause[change.cause]).append(change)
            await self.reporter.echoes(own, "`loopwarden rollback`")
            await (self._checker.take if self._checker else self.reporter.edits)(by_cause[ChangeCause.SAVE])
            await self.reporter.restores(by_cause[ChangeCause.RESTORE])
            checkouts += by_cause[ChangeCause.CHECKOUT]
        await self.reporter.checkouts(checkouts)


def _timed_scan(tree: Tree, hints: Iterable[str] | None) -> float:
    """Returns the processor time that the scan took, which does not grow when the machine is busy."""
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
