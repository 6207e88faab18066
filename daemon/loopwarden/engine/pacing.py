"""Lets an agent's hook go before long work, such as a backlog, since both share one event loop."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

SLICE_SECONDS = 0.0005
"""Long work holds the event loop no longer than this at a time, where it can help it."""
_LONGEST_WAIT_SECONDS = 0.05
_OWN_TURN_SECONDS = 0.02
"""After the longest wait, long work goes on for this long. So hooks that never cease cannot starve it."""
_AGENT_SECONDS = 600.0
"""An agent counts as working for this long after its last hook."""
_BATCH_BESIDE_AN_AGENT = 16

for_a_hook: ContextVar[bool] = ContextVar("for_a_hook", default=False)


class Pacing:
    def __init__(self) -> None:
        self._hooks = 0
        self._no_hook = asyncio.Event()
        self._last_hook = self._slice_ends = self._own_turn_ends = float("-inf")

    @contextmanager
    def answering_a_hook(self) -> Iterator[None]:
        self._hooks, self._last_hook = self._hooks + 1, time.monotonic()
        self._no_hook.clear()
        token = for_a_hook.set(True)
        try:
            yield
        finally:
            for_a_hook.reset(token)
            self._hooks -= 1
            if not self._hooks:
                self._no_hook.set()

    def batch(self, most: int) -> int:
        """How many events to commit at once. A hook has to wait for the commit that is under way."""
        has_agent = time.monotonic() - self._last_hook < _AGENT_SECONDS
        return min(most, _BATCH_BESIDE_AN_AGENT) if has_agent else most

    async def give_way(self) -> None:
        """Long work calls this between its steps. It does nothing until a slice of time has passed."""
        if time.monotonic() < self._slice_ends or for_a_hook.get():
            return
        await asyncio.sleep(0)
        if self._hooks and time.monotonic() >= self._own_turn_ends:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_WAIT_SECONDS):
                    await self._no_hook.wait()
            if self._hooks:
                self._own_turn_ends = time.monotonic() + _OWN_TURN_SECONDS
        self._slice_ends = time.monotonic() + SLICE_SECONDS
