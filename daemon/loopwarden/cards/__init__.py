"""Loop Cards: loops that are written down, approved by a person, and fired by the daemon.

This module is the daemon's component, which keeps one scheduler running for each approved card.
"""

import asyncio
from pathlib import Path

from loopwarden.engine.inbox import Inbox, InboxItem
from loopwarden.engine.inbox.offers import CardReadiness
from loopwarden.engine.runtime import Runtime


def start(runtime: Runtime) -> None:
    cards = Cards(runtime)
    runtime.provide(cards)
    if (runtime.settings.state_dir / "cards").is_dir():
        runtime.spawn("cards", cards.refresh, vital=False)


class Cards:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._scheduled: dict[Path, float] = {}
        """For each card that has a scheduler, the time of the approval that it serves."""
        self._refreshing = asyncio.Lock()

    async def status_of(self, item: InboxItem) -> CardReadiness:
        """Whether the card that owns the item would act on an answer."""
        from loopwarden.cards.holds import card_status

        return await card_status(self._runtime, item)

    async def refresh(self) -> None:
        """Matches the schedulers to the approvals. Cancelling a scheduler also ends its card's run."""
        # These are imported late, so a daemon with no card does not load them.
        from loopwarden.cards.files import Approvals
        from loopwarden.cards.holds import SharedCards
        from loopwarden.cards.scheduler import CardScheduler, suspension_id

        runtime = self._runtime
        async with self._refreshing:
            approvals = {each.path: each for each in Approvals(runtime.settings.state_dir).all()}
            for path, approved in list(self._scheduled.items()):
                if path not in approvals or approvals[path].time != approved:
                    del self._scheduled[path]
                    await runtime.cancel(f"card:{path}")
                    await SharedCards(runtime).forget(path)
                    await Inbox(runtime.store).withdraw(suspension_id(path, approved))
            for path in approvals.keys() - self._scheduled.keys():
                self._scheduled[path] = approvals[path].time
                runtime.spawn(f"card:{path}", CardScheduler(runtime, approvals[path]).serve, vital=False)
