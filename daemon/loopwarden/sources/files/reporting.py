"""Submits an event for each change of a file, and records the versions that ``rollback`` will need."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from msgspec.structs import replace

from loopwarden.engine.engine import Submission
from loopwarden.engine.runtime import Runtime
from loopwarden.evidence.text import plural
from loopwarden.model.events import Check, Commit, Edit, Event, Reset, Sender
from loopwarden.model.outcomes import Dismissal, Status, Verdict
from loopwarden.sources.files.changes import FileChange
from loopwarden.store.protocol import StoreDown
from loopwarden.text import composed
from loopwarden.workspace.places import Location, Places
from loopwarden.workspace.versions import VersionEntry, Versions

WATCHER = Sender.WATCHER.value
_ECHO_SECONDS = 60
_SUBMIT_SECONDS = 0.2


class ChangeReporter:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._own_writes: dict[Path, tuple[str, float]] = {}
        self._in_flight: set[asyncio.Future[None]] = set()
        self._order = asyncio.Lock()

    def expect(self, path: Path, digest: str) -> None:
        """Announces that loopwarden itself is about to write this content."""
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
        """Restoring a stopped file is a recovery. Any other restore is ignored, like a checkout."""
        others = []
        for change, location, name in self._located(changes):
            if not await self._may_be_stopped(location, name):
                others.append(change)
                continue
            reason = f"git restored {name} at {datetime.now(UTC).isoformat(timespec='milliseconds')}"
            reset = Reset(loop=location.loop, actor=WATCHER, source=WATCHER, how="rollback", path=name)
            await self._submit(replace(reset, reason=reason))
        await self.checkouts(others)

    async def commit(self, root: Path, sha: str) -> None:
        location = self._runtime.component(Places).locate(root)
        # A submodule's commit is not the head of the loop that holds the submodule.
        if location.root == root:
            loop, branch = location.loop, location.branch
            await self._submit(Commit(loop=loop, actor=WATCHER, source=WATCHER, sha=sha, branch=branch))

    async def check(self, result: Check | Dismissal) -> None:
        """No later save may overtake the result while its output is read, or it would seem checked."""
        await self._submit(result)

    async def _submit(self, *events: Event | Dismissal) -> None:
        submitting = asyncio.create_task(self._submit_in_order(events, time.time()))
        self._in_flight.add(submitting)
        submitting.add_done_callback(self._in_flight.discard)
        await asyncio.shield(submitting)

    async def _submit_in_order(self, events: Sequence[Event | Dismissal], now: float) -> None:
        """Waits only briefly for the outcomes, unless the engine's backlog is full.

        While the store is down the watch must keep scanning, or several saves would be seen as one.
        The engine keeps the events in order.
        """
        engine = self._runtime.engine
        async with self._order:
            inputs = await engine.admit(events, uuid4().hex[:20], now)
            full = engine.waiting > self._runtime.settings.http.max_backlog
            deadline, size = time.monotonic() + _SUBMIT_SECONDS, engine.pacing.batch(len(inputs))
            for start in range(0, len(inputs), size):
                if start:
                    await engine.pacing.give_way()
                settled = asyncio.ensure_future(engine.settle([Submission(inputs[start : start + size])]))
                self._in_flight.add(settled)
                settled.add_done_callback(self._in_flight.discard)
                await asyncio.wait([settled], timeout=None if full else max(0, deadline - time.monotonic()))

    async def _may_be_stopped(self, location: Location, name: str) -> bool:
        """Returns True if the loop's state cannot be known now. The rules then decide."""
        if self._in_flight:
            return True
        try:
            loop = await self._runtime.reader.loop(location.loop)
        except StoreDown:
            return True
        if loop is None or loop.standing.verdict is not Verdict.STOP:
            return False
        name = composed(name)
        return loop.standing.denies == name if loop.standing.denies else name in loop.episode.edits

    def _as_edits(self, changes: Sequence[FileChange]) -> list[Edit | Dismissal]:
        now, versions = datetime.now(UTC), []
        edits: list[Edit | Dismissal] = []
        for change, location, name in self._located(changes):
            # The commit is looked up by the time of the save, since git may have committed before the scan.
            checked_out = location.git and location.git.checked_out_at(change.written or now.timestamp())
            for kind, digest, base in (
                ("before", change.before, change.based_on or checked_out),
                ("after", change.after, checked_out),
            ):
                if digest:
                    entry = VersionEntry(location.loop, name, now.timestamp(), digest, kind)
                    versions.append(entry._replace(checked_out=base or None, mode=change.mode))
            if change.moved_to:
                reason = f"{name} was moved to {location.relative(change.moved_to)}"
                edits.append(Dismissal(status=Status.IGNORED, reason=reason, loop=location.loop, type="edit"))
                continue
            edit = Edit(loop=location.loop, time=now, actor=WATCHER, source=WATCHER, path=name)
            edit.old, edit.new, edit.digest = change.old, change.new, change.after
            edits.append(edit)
        self._runtime.component(Versions).keep((), versions)
        return edits

    def _located(self, changes: Sequence[FileChange]) -> Iterable[tuple[FileChange, Location, str]]:
        places = self._runtime.component(Places)
        # A made-up file in each folder is located, since the folder itself may be gone.
        locations = {folder: places.locate(folder / "-") for folder in {each.path.parent for each in changes}}
        for change in changes:
            location = locations[change.path.parent]
            yield change, location, location.relative(change.path)
