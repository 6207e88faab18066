"""Records the hook calls that were missed, in their order and ahead of any that is made now."""

import asyncio
import logging
from pathlib import Path

from loopwarden.agents import spool
from loopwarden.agents.clients import client_named
from loopwarden.agents.guard import Guard
from loopwarden.store.protocol import StoreDown

log = logging.getLogger(__name__)

_LOOK_EVERY_SECONDS = 5.0


class CatchingUp:
    def __init__(self, state_dir: Path, guard: Guard) -> None:
        self._spool = spool.Spool(state_dir)
        self._guard = guard
        self._turn = asyncio.Lock()

    async def run(self) -> None:
        """For ever: a hook that gave up may be its session's last."""
        while True:
            await self.catch_up()
            await asyncio.sleep(_LOOK_EVERY_SECONDS)

    async def catch_up(self) -> None:
        if not self._spool.waiting():
            return
        async with self._turn:
            self._spool.trim()
            for file in self._spool.waiting():
                await self._record(file)
                file.unlink(missing_ok=True)

    async def _record(self, file: Path) -> None:
        try:
            call = spool.read(file)
            await self._guard.answer(client_named(call.client), call.payload, call.caller, lambda: False)
        except StoreDown:
            raise
        except Exception as error:
            log.warning("cannot record the missed hook call %s (%s)", file.name, type(error).__name__)
