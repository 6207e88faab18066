"""Records the backlog of missed hook calls, without making a live call wait long for it.

Each worktree's calls are recorded in order. Worktrees take turns, so a short backlog is cleared soon.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from loopwarden.agents import spool
from loopwarden.agents.calls import HookCall, HookProcess, Moment, Reply
from loopwarden.agents.clients import client_named
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.clients.formats import LooseJson
from loopwarden.agents.hooks.guard import Guard
from loopwarden.agents.spool import as_missed
from loopwarden.engine.large_text import LARGE_JSON
from loopwarden.engine.pacing import Pacing
from loopwarden.store.protocol import StoreDown
from loopwarden.workspace.places import Places

log = logging.getLogger(__name__)

_POLL_SECONDS = 5.0
_WAIT_SECONDS = 0.3
"""How long a live call waits for earlier ones. The hook itself gives up after 1.2 s."""
_SHORT = 60
"""About this many calls are recorded in that time. Only a finish waits for more, since it comes but once."""
_UNCHECKED = "loopwarden has not checked this finish yet: it is still recording calls that it missed."


class _Origin(NamedTuple):
    worktree: Path | None = None
    session: str = ""


class Backlog:
    def __init__(self, state_dir: Path, guard: Guard, pacing: Pacing | None = None) -> None:
        self._pacing = pacing or Pacing()
        self._spool = spool.Spool(state_dir)
        self._guard = guard
        self._places = Places()
        self._origins: dict[str, _Origin] = {}
        """The origin of each queued call, by the name of its file."""
        self._queues: dict[Path | None, deque[str]] = {}
        self._long: set[Path | None] = set()
        """The worktrees whose queues have been too long to wait for. They count so until they are empty."""
        self._copies: dict[str, int] = {}
        """The checksums of large calls that came live too. Their files stay until those are recorded."""
        self._lock = asyncio.Lock()
        self._queueing = asyncio.Lock()
        self._has_new_calls = asyncio.Event()
        self._progress = asyncio.Condition()

    async def run(self) -> None:
        """Poll the spool for ever, because no later hook may come to announce a missed call."""
        while True:
            await self.catch_up()
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._has_new_calls.wait()

    async def catch_up(self) -> None:
        async with self._lock:
            self._has_new_calls.set()
            while self._has_new_calls.is_set() or self._queues:
                if self._has_new_calls.is_set():
                    self._has_new_calls.clear()
                    await self._queue_new_calls()
                else:
                    await self._record_next()
                async with self._progress:
                    self._progress.notify_all()
                await self._pacing.give_way()

    async def answer(
        self, client: AgentClient, payload: bytes, caller: HookProcess, listening: Callable[[], bool]
    ) -> bytes:
        """Answer a live call. The missed calls of its worktree go first, if they take only a moment."""
        began, waiting = time.time(), self._waiting()
        call = client.read(LooseJson.parse(payload)) if waiting else None
        if call is not None and not await self._caught_up(call, waiting):
            if call.moment is not Moment.BEFORE:
                return await self._join(client, call, caller, payload, began)
            caller = replace(caller, has_backlog=True)
        # A huge payload cannot be judged in time anyway, so it is long work and gives way to other hooks.
        with nullcontext() if len(payload) > LARGE_JSON else self._pacing.answering_a_hook():
            reply = await self._guard.answer(client, payload, caller, listening)
        if len(payload) > LARGE_JSON:
            self._has_new_calls.set()  # Its copy can go now.
        return reply

    def _waiting(self) -> list[str]:
        """The spool's calls, without the copies of large ones that are being recorded."""
        heard, copies = self._guard.heard_large, self._copies
        return [name for name in self._spool.names() if name not in copies or heard.get(copies[name], True)]

    async def _join(
        self, client: AgentClient, call: HookCall, caller: HookProcess, payload: bytes, began: float
    ) -> bytes:
        """Add a call to the backlog. A pass recorded before older failures would make the loop look stuck."""
        with self._pacing.answering_a_hook():
            await asyncio.to_thread(
                lambda: self._spool.write(as_missed(client, call, caller, payload, began))
            )
        self._has_new_calls.set()
        return client.encode(call, Reply(for_person=_UNCHECKED if call.moment is Moment.FINISH else ""))

    async def _caught_up(self, call: HookCall, waiting: list[str]) -> bool:
        """Wait briefly for the backlog. Return False if calls of the same session may still be in it."""
        origin, unread = self._origin_of(call), set(waiting).difference(self._origins)
        if unread:
            self._has_new_calls.set()

        def ready() -> bool:
            nonlocal unread
            unread = unread and unread.difference(self._origins).intersection(self._waiting())
            return not unread and origin.worktree not in self._queues

        is_short = len(unread) <= _SHORT and origin.worktree not in self._long
        if is_short or call.moment is Moment.FINISH:
            with suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_SECONDS):
                    if unread:  # The recording may be busy with a huge call for seconds.
                        await self._queue_new_calls()
                        self._has_new_calls.set()
                    async with self._progress:
                        await self._progress.wait_for(ready)
        return not unread and all(each.session != origin.session for each in self._origins.values())

    async def _queue_new_calls(self) -> None:
        async with self._queueing:
            self._copies = {
                name: each for name, each in self._copies.items() if (self._spool.folder / name).exists()
            }
            if new := [name for name in self._waiting() if name not in self._origins]:
                for name, origin in (await asyncio.to_thread(self._read_origins, new)).items():
                    self._origins[name] = origin
                    self._queues.setdefault(origin.worktree, deque()).append(name)
                self._long |= {worktree for worktree, queue in self._queues.items() if len(queue) > _SHORT}

    def _read_origins(self, names: list[str]) -> dict[str, _Origin]:
        self._spool.trim()
        origins = dict.fromkeys(names, _Origin())
        for name in names:
            with suppress(Exception):  # a damaged call is logged when its turn comes
                file = self._spool.folder / name
                if self._is_copy(file):  # Parsing it again would hold up every hook.
                    del origins[name]
                    continue
                missed = spool.read_missed_call(file)
                if call := client_named(missed.client).read(LooseJson.parse(missed.payload)):
                    origins[name] = self._origin_of(call)
        return origins

    def _is_copy(self, file: Path) -> bool:
        """True if this large call came live too. Its file is deleted once that is recorded."""
        heard = self._guard.heard_large
        checksum = self._copies.get(file.name) or (spool.checksum_of(file) if heard else None)
        if checksum is None or (is_recorded := heard.get(checksum)) is None:
            return False
        if is_recorded:
            file.unlink()
        else:
            self._copies[file.name] = checksum
        return True

    def _origin_of(self, call: HookCall) -> _Origin:
        return _Origin(self._places.locate(Path(call.folder, "-")).root, call.session)

    async def _record_next(self) -> None:
        worktree, queue = next(iter(self._queues.items()))
        await self._record(file := self._spool.folder / queue[0])
        file.unlink(missing_ok=True)
        del self._origins[queue.popleft()], self._queues[worktree]
        if queue:
            self._queues[worktree] = queue
        else:
            self._long.discard(worktree)

    async def _record(self, file: Path) -> None:
        try:
            call = spool.read_missed_call(file)
            await self._guard.answer(client_named(call.client), call.payload, call.caller, lambda: False)
        except StoreDown:
            raise
        except Exception as error:
            log.warning("cannot record the missed hook call %s (%s)", file.name, type(error).__name__)
