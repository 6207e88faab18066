"""Gives each change its event, and records what ``rollback`` will need."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from loopwarden.engine.runtime import Runtime
from loopwarden.evidence.text import plural
from loopwarden.model.events import Commit, Edit, Event, Reset
from loopwarden.model.outcomes import Dismissal, Outcome, Status, Verdict
from loopwarden.sources.files.changes import FileChange
from loopwarden.store.protocol import StoreDown
from loopwarden.text import composed
from loopwarden.workspace.places import Location, Places
from loopwarden.workspace.versions import VersionEntry, Versions

WATCHER = "watcher"
_ECHO_SECONDS = 60
_PATIENCE_SECONDS = 0.2


class Reporter:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._own_writes: dict[Path, tuple[str, float]] = {}
        self._unsettled: set[asyncio.Task[list[Outcome]]] = set()

    def expect(self, path: Path, digest: str) -> None:
        """loopwarden itself is about to write this."""
        now = time.monotonic()
        self._own_writes = {each: write for each, write in self._own_writes.items() if write[1] > now}
        self._own_writes[path] = digest, now + _ECHO_SECONDS

    def is_own(self, change: FileChange) -> bool:
        digest, until = self._own_writes.pop(change.path, (None, 0.0))
        return digest == change.after and time.monotonic() < until

    async def edits(self, changes: Sequence[FileChange]) -> None:
        if changes:
            await self._submit(*await asyncio.to_thread(self._as_edits, changes))

    async def echoes(self, changes: Sequence[FileChange], writer: str) -> None:
        dismissals = [
            Dismissal(status=Status.ECHO, reason=f"{writer} wrote {name}", loop=location.loop, type="edit")
            for _, location, name in self._located(changes)
        ]
        if dismissals:
            await self._submit(*dismissals)

    async def checkouts(self, changes: Sequence[FileChange]) -> None:
        for loop, count in Counter(location.loop for _, location, _ in self._located(changes)).items():
            reason = f"git itself changed {plural(count, 'file')}"
            await self._submit(Dismissal(status=Status.IGNORED, reason=reason, loop=loop))

    async def restores(self, changes: Sequence[FileChange]) -> None:
        """Restoring a stopped file is a recovery."""
        others = []
        for change, location, name in self._located(changes):
            if not await self._may_be_stopped(location, name):
                others.append(change)
                continue
            reason = f"git restored {name} at {datetime.now(UTC).isoformat(timespec='milliseconds')}"
            await self._submit(
                Reset(
                    loop=location.loop,
                    actor=WATCHER,
                    source=WATCHER,
                    how="rollback",
                    path=name,
                    reason=reason,
                )
            )
        await self.checkouts(others)

    async def commit(self, root: Path, sha: str) -> None:
        location = self._runtime.part(Places).locate(root)
        if location.root != root:  # a submodule's commit is not the head of the loop that holds it
            return
        await self._submit(
            Commit(loop=location.loop, actor=WATCHER, source=WATCHER, sha=sha, branch=location.branch)
        )

    async def _submit(self, *events: Event | Dismissal) -> None:
        """While the store is away the watch has to go on looking, or several saves would be seen as one.

        The engine holds the events in their order. Only a full backlog makes the watch wait.
        """
        engine = self._runtime.engine
        submitting = asyncio.create_task(engine.submit(*events))
        self._unsettled.add(submitting)
        submitting.add_done_callback(self._unsettled.discard)
        full = engine.waiting > self._runtime.settings.http.max_backlog
        await asyncio.wait([submitting], timeout=None if full else _PATIENCE_SECONDS)
        if submitting.done():
            submitting.result()

    async def _may_be_stopped(self, location: Location, name: str) -> bool:
        """In doubt it is, and the rules will say."""
        if self._unsettled:
            return True
        try:
            loop = await self._runtime.archive.loop(location.loop)
        except StoreDown:
            return True
        if loop is None or loop.standing.verdict is not Verdict.STOP:
            return False
        name = composed(name)
        return loop.standing.denies == name if loop.standing.denies else name in loop.episode.edits

    def _as_edits(self, changes: Sequence[FileChange]) -> list[Edit | Dismissal]:
        now, steps = datetime.now(UTC), []
        edits: list[Edit | Dismissal] = []
        for change, location, name in self._located(changes):
            # A commit can follow a save before the watch has looked.
            checked_out = location.git and location.git.checked_out_at(change.written or now.timestamp())
            for kind, digest, base in (
                ("before", change.before, change.based_on or checked_out),
                ("after", change.after, checked_out),
            ):
                if digest:
                    step = VersionEntry(location.loop, name, now.timestamp(), digest, kind)
                    steps.append(step._replace(checked_out=base or None, mode=change.mode))
            if change.moved_to:
                reason = f"{name} was moved to {location.relative(change.moved_to)}"
                edits.append(Dismissal(status=Status.IGNORED, reason=reason, loop=location.loop, type="edit"))
                continue
            edit = Edit(loop=location.loop, time=now, actor=WATCHER, source=WATCHER, path=name)
            edit.old, edit.new, edit.digest = change.old, change.new, change.after
            edits.append(edit)
        self._runtime.part(Versions).keep((), steps)
        return edits

    def _located(self, changes: Sequence[FileChange]) -> Iterable[tuple[FileChange, Location, str]]:
        places = self._runtime.part(Places)
        # Located as a file in each folder, since the folder itself may be gone.
        locations = {folder: places.locate(folder / "-") for folder in {each.path.parent for each in changes}}
        for change in changes:
            location = locations[change.path.parent]
            yield change, location, location.relative(change.path)
