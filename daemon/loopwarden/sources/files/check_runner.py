"""Runs a watch's check when edits settle, and tells the files that the check writes from real saves.

The system does not say who wrote a file. A change during a run is therefore judged by the file's past:

- It is the check's output if the check is known to write that file, or new files with that suffix.
- It is the check's output if only the layout changed. Layout can matter, so the check runs again.
- It is a save if the file has been saved between runs before.
- Otherwise it is held back, and the check runs again, as it would after a save. The change is the check's
  output if that run writes the same file, or makes another new file with a suffix that nobody saves.
  If not, it was a save.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Container, Sequence
from pathlib import Path

from loopwarden.engine.runtime import Runtime
from loopwarden.model.events import Check
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.settings.features import WatchSettings
from loopwarden.sources.files.changes import FileChange
from loopwarden.sources.files.reporting import WATCHER, ChangeReporter
from loopwarden.sources.files.tree import file_status
from loopwarden.workspace.commands import run_command
from loopwarden.workspace.contents import ABSENT
from loopwarden.workspace.places import Places

_MOST_RERUNS = 3
"""Without this limit, a check that rewrites the file being edited would set itself off for ever."""
_MOST_REMEMBERED = 20_000
_CLOCK_TICK = 0.01
_WRITER = "the watch's check"


class CheckRunner:
    def __init__(self, runtime: Runtime, settings: WatchSettings, reporter: ChangeReporter) -> None:
        self._runtime = runtime
        self._settings = settings
        self._reporter = reporter
        self._run_wanted = asyncio.Event()
        self._began: float | None = None
        self._ended = float("inf")
        self._reruns = 0
        self._saved: set[Path] = set()
        self._saved_suffixes: set[str] = set()
        self._output_suffixes: set[str] = set()
        self._outputs: set[Path] = set()
        self._held: list[FileChange] = []

    async def take(self, changes: Sequence[FileChange]) -> None:
        saves, echoes = [], []
        for change in changes:
            if not self._is_from_this_run(change):
                self._note_save(change.path)
                self._reruns = 0
                saves.append(change)
            elif self._is_output(change):
                _remember(self._outputs, change.path, unless=self._saved)
                echoes.append(change)
            elif change.layout_only:
                self._run_wanted.set()
                echoes.append(change)
            elif change.path in self._saved:
                saves.append(change)
            else:
                self._held.append(change)
        if saves:
            self._run_wanted.set()
        await self._reporter.edits(saves)
        await self._reporter.echoes(echoes, _WRITER)

    async def run(self, catch_up: Callable[[], Awaitable[None]]) -> None:
        """``catch_up`` returns once every change made so far has been given to ``take``."""
        try:
            while True:
                await self._wait_until_settled()
                await self._run_once(catch_up)
        finally:
            held, self._held, self._began = self._held, [], None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(2):
                    await self._reporter.edits(held)

    async def _wait_until_settled(self) -> None:
        if not self._held:
            await self._run_wanted.wait()
        with contextlib.suppress(TimeoutError):
            while True:
                self._run_wanted.clear()
                async with asyncio.timeout(self._settings.settle):
                    await self._run_wanted.wait()

    async def _run_once(self, catch_up: Callable[[], Awaitable[None]]) -> None:
        held_before = {change.path for change in self._held}
        began = self._began = time.time() - _CLOCK_TICK
        self._ended = float("inf")
        result = await self._check()
        self._ended = time.time()
        await catch_up()
        self._began = None
        self._reruns = self._reruns + 1 if self._run_wanted.is_set() or self._held else 0
        await self._decide_held(held_before, began)
        if self._reruns > _MOST_RERUNS:
            self._run_wanted.clear()
            held, self._held = self._held, []
            await self._reporter.edits(held)
        await self._reporter.check(result)

    async def _decide_held(self, held_before: set[Path], began: float) -> None:
        """Decides about the changes that were held back before this run, by what the run has written."""
        for path in held_before:
            if (status := file_status(str(path))) and began <= status.st_ctime <= self._ended:
                _remember(self._outputs, path, unless=self._saved)
        new = {change.path for change in self._held if change.before == ABSENT}
        earlier, later = ({path.suffix for path in paths} for paths in (new & held_before, new - held_before))
        self._output_suffixes |= (earlier & later) - self._saved_suffixes
        echoes = [change for change in self._held if self._is_output(change)]
        others = [change for change in self._held if not self._is_output(change)]
        saves = [change for change in others if change.path in held_before]
        self._held = [change for change in others if change.path not in held_before]
        for change in saves:
            self._note_save(change.path)
        # A changed file shows that somebody is at work. A new one does not: a check can make one each run.
        if any(change.path not in new for change in saves):
            self._reruns = 0
        await self._reporter.edits(saves)
        await self._reporter.echoes(echoes, _WRITER)

    async def _check(self) -> Check | Dismissal:
        settings, places = self._settings, self._runtime.component(Places)
        assert settings.check is not None
        loop = places.locate(settings.path).loop
        finished = await run_command(settings.check, cwd=settings.path, timeout=settings.timeout)
        if places.locate(settings.path).loop != loop:
            reason = "the branch was switched while the check ran"
            return Dismissal(status=Status.STALE, reason=reason, loop=loop, type="check")
        ending = f"\nThe check timed out after {settings.timeout:g} s." if finished.timed_out else ""
        return Check(
            loop=loop,
            actor=WATCHER,
            source=WATCHER,
            name=settings.check[:200],
            result="fail" if finished.exit_code else "pass",
            output=finished.output + ending,
            exit_code=finished.exit_code,
            command=settings.check,
        )

    def _is_from_this_run(self, change: FileChange) -> bool:
        if self._began is None:
            return False
        return change.written is None or self._began <= change.written <= self._ended

    def _is_output(self, change: FileChange) -> bool:
        created_or_deleted = ABSENT in (change.before, change.after) and change.path not in self._saved
        return change.path in self._outputs or (
            created_or_deleted and change.path.suffix in self._output_suffixes
        )

    def _note_save(self, path: Path) -> None:
        self._outputs.discard(path)
        self._output_suffixes.discard(path.suffix)
        self._saved_suffixes.add(path.suffix)
        _remember(self._saved, path)


def _remember(paths: set[Path], path: Path, unless: Container[Path] = ()) -> None:
    if path not in unless:
        if len(paths) >= _MOST_REMEMBERED:
            paths.pop()
        paths.add(path)
