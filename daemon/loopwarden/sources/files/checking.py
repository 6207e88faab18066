"""Runs a watch's check when edits settle, and tells the files that it writes from real saves.

No notification says who wrote a file, so a change made during a run is judged by what is known of the file:

- it was saved between runs before: a save, unless only its layout changed, as under a formatter;
- the check is known to write it, or it is new and of a kind that nobody has been saving: the check's;
- otherwise it is held, and the check runs again, as it must after a save. What that run writes too
  is the check's, and the rest were saves.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Container, Sequence
from pathlib import Path

from loopwarden.engine.runtime import Runtime
from loopwarden.model.events import Check
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.settings.watches import WatchSettings
from loopwarden.sources.files.changes import Change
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
        self._outputs: set[Path] = set()
        self._held: list[Change] = []

    async def take(self, changes: Sequence[Change]) -> None:
        saves, echoes = [], []
        for change in changes:
            if not self._is_from_this_run(change):
                self._note_save(change.path)
                saves.append(change)
            elif change.layout_only or change.path in self._outputs or self._looks_like_output(change):
                _remember(self._outputs, change.path, unless=self._saved)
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
                await asyncio.wait_for(self._reporter.edits(held), 2)

    async def _settled(self) -> None:
        if not self._held:
            await self._wanted.wait()
        with contextlib.suppress(TimeoutError):
            while True:
                self._wanted.clear()
                await asyncio.wait_for(self._wanted.wait(), self._settings.settle)

    async def _run_once(self, catch_up: Callable[[], Awaitable[None]]) -> None:
        on_trial = {change.path for change in self._held}
        began = self._began = time.time() - _CLOCK_TICK
        self._ended = float("inf")
        result = await self._check()
        self._ended = time.time()
        await catch_up()
        self._began = None
        await self._end_trial(on_trial, began)
        await self._runtime.engine.submit(result)
        self._reruns = self._reruns + 1 if self._wanted.is_set() else 0
        if self._reruns > _MOST_RERUNS:
            self._wanted.clear()

    async def _end_trial(self, on_trial: set[Path], began: float) -> None:
        for path in on_trial:
            if (status := file_status(str(path))) and began <= status.st_ctime <= self._ended:
                _remember(self._outputs, path, unless=self._saved)
        judged = [change for change in self._held if change.path in on_trial]
        self._held = [change for change in self._held if change.path not in on_trial]
        saves = [change for change in judged if change.path not in self._outputs]
        for change in saves:
            self._note_save(change.path)
        await self._reporter.edits(saves)
        await self._reporter.echoes([change for change in judged if change.path in self._outputs], _WRITER)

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
        )

    def _is_from_this_run(self, change: Change) -> bool:
        if self._began is None:
            return False
        return change.written is None or self._began <= change.written <= self._ended

    def _looks_like_output(self, change: Change) -> bool:
        return change.before == ABSENT and change.path.suffix not in self._kinds

    def _note_save(self, path: Path) -> None:
        self._reruns = 0
        self._outputs.discard(path)
        self._kinds.add(path.suffix)
        _remember(self._saved, path)


def _remember(paths: set[Path], path: Path, unless: Container[Path] = ()) -> None:
    if path not in unless:
        if len(paths) >= _MOST_REMEMBERED:
            paths.pop()
        paths.add(path)
