"""Where every loop stands, and then what changes. A thousand events of one loop are one change."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator

import msgspec

from loopwarden.engine.loop_reader import LoopReader
from loopwarden.model.loop import Loop
from loopwarden.model.status import LoopStatus, describe
from loopwarden.store.protocol import BEGINNING, NOTICES, OUTCOMES, Entry, Store
from loopwarden.web.context import Host
from loopwarden.web.published import published

RECENT_NOTICES = 1000
_LOOPS_A_MESSAGE = 200
_QUIET_SECONDS = 5.0
_GATHER_SECONDS = 0.5

Message = tuple[str, object]


async def changes(host: Host) -> AsyncGenerator[Message, None]:
    """``loops`` and ``notices`` as they are, then as they come. ``settled`` ends every round."""
    store, archive = host.runtime.store, host.runtime.archive
    outcomes_read = await archive.end(OUTCOMES)
    notices = (await store.latest(NOTICES, RECENT_NOTICES))[::-1]
    notices_read = BEGINNING
    loops = archive.loops()
    while not host.stopping.is_set():
        async for statuses in _described(loops):
            yield "loops", statuses
        if notices:
            notices_read = notices[-1].id
            recent = published(NOTICES, notices)[-RECENT_NOTICES:]
            yield "notices", [msgspec.Raw(each.body) for each in recent]
        yield "settled", host.runtime.settings.rules.model_dump(include={"warn_edits", "stop_edits"})

        await asyncio.sleep(_GATHER_SECONDS)
        outcomes = await _read_on(store, OUTCOMES, outcomes_read, _QUIET_SECONDS)
        outcomes_read = outcomes[-1].id if outcomes else outcomes_read
        notices = await _read_on(store, NOTICES, notices_read, 0)
        # One event can change a second loop, such as a pull request's base; its notice names that one.
        loops = _loaded(archive, list(_names(OUTCOMES, outcomes) | _names(NOTICES, notices)))


async def _read_on(store: Store, stream: str, after: str, wait: float) -> list[Entry]:
    """Up to the stream's end, or as far as a moment allows."""
    entries = page = list(await store.read(stream, after, block=wait))
    until = time.monotonic() + _GATHER_SECONDS
    while page and time.monotonic() < until:
        page = list(await store.read(stream, entries[-1].id, block=0))
        entries += page
    return entries


def _names(stream: str, entries: list[Entry]) -> set[str]:
    return {each.loop for each in published(stream, entries) if each.loop}


async def _loaded(archive: LoopReader, names: list[str]) -> AsyncIterator[Loop]:
    for start in range(0, len(names), _LOOPS_A_MESSAGE):
        for loop in await archive.loops_named(names[start : start + _LOOPS_A_MESSAGE]):
            yield loop


async def _described(loops: AsyncIterator[Loop]) -> AsyncIterator[list[LoopStatus]]:
    statuses = []
    async for loop in loops:
        statuses.append(describe(loop))
        if len(statuses) == _LOOPS_A_MESSAGE:
            yield statuses
            statuses = []
    if statuses:
        yield statuses
