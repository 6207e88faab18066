"""The part of the daemon that fires this user's approved cards."""

import asyncio
from pathlib import Path

from loopwarden.engine.inbox import Inbox
from loopwarden.engine.runtime import Runtime


def start(runtime: Runtime) -> None:
    cards = Cards(runtime)
    runtime.provide(cards)
    if (runtime.settings.state_dir / "cards").is_dir():
        runtime.spawn("cards", cards.refresh, vital=False)


class Cards:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._kept: dict[Path, float] = {}
        """The cards that have a task, and the time of the approval that it serves."""
        self._refreshing = asyncio.Lock()

    async def refresh(self) -> None:
        """Cancelling a card's task also ends the run that it has started."""
        # A daemon with no card does not pay for these.
        from loopwarden.cards.approvals import Approvals
        from loopwarden.cards.scheduler import CardScheduler, held_up_id

        runtime = self._runtime
        async with self._refreshing:
            approvals = {each.path: each for each in Approvals(runtime.settings.state_dir).all()}
            for path, approved in list(self._kept.items()):
                if path not in approvals or approvals[path].time != approved:
                    del self._kept[path]
                    await runtime.cancel(f"card:{path}")
                    await Inbox(runtime.store).withdraw(held_up_id(path, approved))
            for path in approvals.keys() - self._kept.keys():
                self._kept[path] = approvals[path].time
                runtime.spawn(
                    f"card:{path}", CardScheduler(runtime, approvals[path], f"card:{path}").keep, vital=False
                )
