"""Serves the two requests about a single file: ``track`` and ``rollback``."""

import asyncio
import os
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct

from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.model.events import Edit, Reset, Sender
from loopwarden.model.outcomes import Outcome
from loopwarden.sources.files import Watches
from loopwarden.workspace.contents import ABSENT, digest_of
from loopwarden.workspace.places import Location, Places, printable_name, real_path, spelt_as_on_disk
from loopwarden.workspace.rollback import find_target, restore
from loopwarden.workspace.versions import VersionEntry, Versions


class RolledBack(Struct, kw_only=True):
    path: str
    changed: bool
    removed: bool
    """The file did not exist when the episode began."""
    kept: str | None
    """The path of a copy of the content that was replaced."""
    doubt: str | None
    """If the file could not be restored to the episode's start, this says what was restored and why."""
    outcome: Outcome
    """The outcome of the ``reset`` event."""


async def track(
    runtime: Runtime, file: Path, folder: Path | None, warn_edits: int | None, stop_edits: int | None
) -> Outcome:
    file = spelt_as_on_disk(file)
    location = _locate(runtime, file, folder)
    seen = await runtime.component(Versions).after_edit(location, file)
    edit = Edit(
        loop=location.loop,
        time=seen.time,
        actor=Sender.TRACK.value,
        source=Sender.TRACK.value,
        path=location.relative(file),
        digest=seen.digest,
        warn_edits=warn_edits,
        stop_edits=stop_edits,
    )
    return (await runtime.engine.offer(edit))[0]


async def roll_back(runtime: Runtime, file: Path, folder: Path | None) -> RolledBack:
    file = real_path(spelt_as_on_disk(file))
    versions, watches = runtime.component(Versions), runtime.component(Watches)
    location = _locate(runtime, file, folder)
    name = location.relative(file)
    if (loop := await runtime.reader.loop(location.loop)) is None:
        root = printable_name(location.root)
        raise BadInput(f"loopwarden has seen no edit in {root}, so it cannot roll back")
    times = [record.outcome.time.timestamp() for record in await runtime.reader.history(location.loop)]
    content, doubt, mode = await asyncio.to_thread(
        find_target, versions, location, file, loop.episode.started, times
    )
    changed, kept = await asyncio.to_thread(digest_of, file) != content.digest, None
    now = datetime.now(UTC)
    if changed:
        watches.expect(file, content.digest)
        kept = await asyncio.to_thread(restore, file, content, watches.backups, mode)
        checked_out = location.git.checked_out() if location.git else None
        entry = VersionEntry(location.loop, name, now.timestamp(), content.digest, "restored", checked_out)
        await asyncio.to_thread(versions.keep, [content], [entry])
    reason = f"rolled back {name} at {now.isoformat(timespec='milliseconds')}"
    reset = Reset(
        loop=location.loop, actor="rollback", source="cli", how="rollback", path=name, reason=reason
    )
    (outcome,) = await runtime.engine.offer(reset)
    return RolledBack(
        path=name,
        changed=changed,
        removed=content.digest == ABSENT,
        kept=printable_name(kept) if kept else None,
        doubt=doubt,
        outcome=outcome,
    )


def _locate(runtime: Runtime, file: Path, folder: Path | None) -> Location:
    location = runtime.component(Places).locate(file, folder)
    if os.path.isdir(file):  # noqa: PTH112 (Path.is_dir can raise)
        raise BadInput(f"{printable_name(file)} is a folder; name a file in it")
    return location
