"""Runs a watch's check when edits settle, and tells the files that it writes from real saves.

No notification says who wrote a file, so a change made during a run is judged by what is known of the file:

- the check is known to write it, or to make new files of its kind: the check's;
- only its layout changed, as under a formatter: the check's; but layout can matter, so the check runs again;
- it was saved between runs before: a save;
- otherwise it is held, and the check runs again, as it must after a save. What that run writes too
  is the check's, and so is a new file if that run makes another of a kind that nobody saves.
  The rest were saves.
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
from loopwarden.sources.files.reporting import WATCHER, Reporter
from loopwarden.sources.files.tree import file_status
from loopwarden.workspace.commands import run_command
from loopwarden.workspace.contents import ABSENT
from loopwarden.workspace.places import Places

_MOST_RERUNS = 3
"""A check that rewrites the very file being worked on would otherwise set itself off for ever."""
_MOST_REMEMBERED = 20_000
_CLOCK_TICK = 0.01
_WRITER = "the watch's check"


class Checker:
    def __init__(self, runtime: Runtime, settings: WatchSettings, reporter: Reporter) -> None:
        self._runtime = runtime
        self._settings = settings
        self._reporter = reporter
        self._wanted = asyncio.Event()
        self._began: float | None = None
        self._ended = float("inf")
        self._reruns = 0
        self._saved: set[Path] = set()
        self._kinds: set[str] = set()
        self._output_kinds: set[str] = set()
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
                self._wanted.set()
                echoes.append(change)
            elif change.path in self._saved:
                saves.append(change)
            else:
                self._held.append(change)
        if saves:
            self._wanted.set()
        await self._reporter.edits(saves)
        await self._reporter.echoes(echoes, _WRITER)

    async def run(self, catch_up: Callable[[], Awaitable[None]]) -> None:
        """``catch_up`` returns once every change made so far has been given to ``take``."""
        try:
            while True:
                await self._settled()
                await self._run_once(catch_up)
        finally:
            held, self._held, self._began = self._held, [], None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(2):
                    await self._reporter.edits(held)

    async def _settled(self) -> None:
        if not self._held:
            await self._wanted.wait()
        with contextlib.suppress(TimeoutError):
            while True:
                self._wanted.clear()
                async with asyncio.timeout(self._settings.settle):
                    await self._wanted.wait()

    async def _run_once(self, catch_up: Callable[[], Awaitable[None]]) -> None:
        on_trial = {change.path for change in self._held}
        began = self._began = time.time() - _CLOCK_TICK
        self._ended = float("inf")
        result = await self._check()
        self._ended = time.time()
        await catch_up()
        self._began = None
        self._reruns = self._reruns + 1 if self._wanted.is_set() or self._held else 0
        await self._end_trial(on_trial, began)
        if self._reruns > _MOST_RERUNS:
            self._wanted.clear()
            held, self._held = self._held, []
            await self._reporter.edits(held)
        await self._runtime.engine.submit(result)

    async def _end_trial(self, on_trial: set[Path], began: float) -> None:
        for path in on_trial:
            if (status := file_status(str(path))) and began <= status.st_ctime <= self._ended:
                _remember(self._outputs, path, unless=self._saved)
        new = {change.path for change in self._held if change.before == ABSENT}
        earlier, later = ({path.suffix for path in paths} for paths in (new & on_trial, new - on_trial))
        self._output_kinds |= (earlier & later) - self._kinds
        echoes = [change for change in self._held if self._is_output(change)]
        others = [change for change in self._held if not self._is_output(change)]
        saves = [change for change in others if change.path in on_trial]
        self._held = [change for change in others if change.path not in on_trial]
        for change in saves:
            self._note_save(change.path)
        # Somebody is at work. New files do not show that: a check can make one in each run.
        if any(change.path not in new for change in saves):
            self._reruns = 0
        await self._reporter.edits(saves)
        await self._reporter.echoes(echoes, _WRITER)

    async def _check(self) -> Check | Dismissal:
        settings, places = self._settings, self._runtime.part(Places)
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
        comes_or_goes = ABSENT in (change.before, change.after) and change.path not in self._saved
        return change.path in self._outputs or (comes_or_goes and change.path.suffix in self._output_kinds)

    def _note_save(self, path: Path) -> None:
        self._outputs.discard(path)
        self._output_kinds.discard(path.suffix)
        self._kinds.add(path.suffix)
        _remember(self._saved, path)


def _remember(paths: set[Path], path: Path, unless: Container[Path] = ()) -> None:
    if path not in unless:
        if len(paths) >= _MOST_REMEMBERED:
            paths.pop()
        paths.add(path)
