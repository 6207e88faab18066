"""Finds out whether a card would act on an answer to one of its items, and if not, what holds it."""

import asyncio
import shlex
import time
from pathlib import Path

from msgspec import Struct

from loopwarden.cards.files import Approval, Approvals, CardFile, key_of, read_card, read_card_text
from loopwarden.cards.plans import start_command
from loopwarden.cards.state import CardState
from loopwarden.engine.documents import Collection
from loopwarden.engine.inbox import InboxItem
from loopwarden.engine.inbox.offers import Blocker, CardReadiness
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.workspace.places import printable_name

_DAY = 86400


class _SharedCard(Struct):
    site: str
    hold: Blocker | None
    day: int
    """This changes daily, which renews the document's expiry."""


class SharedCards:
    """What the other daemons on a Redis know of the cards that are approved on one machine."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._cards = Collection(runtime.store, "card", _SharedCard, 90 * _DAY)

    async def share(self, approval: Approval) -> None:
        if self._runtime.settings.redis.url:
            card = _SharedCard(self._runtime.site, _hold_on(approval), int(time.time() // _DAY))
            await self._cards.update(key_of(approval.path), lambda _: card)

    async def forget(self, path: Path) -> None:
        await self._cards.update(key_of(path), lambda _: None)

    async def elsewhere(self, key: str) -> CardReadiness:
        card = await self._cards.get(key)
        is_known = card is not None and card.site != self._runtime.site
        return CardReadiness(card.hold if card and is_known else None, is_known=is_known)


async def card_status(runtime: Runtime, item: InboxItem) -> CardReadiness:
    key = item.owner or ""
    if (approval := Approvals(runtime.settings.state_dir).with_key(key)) is None:
        return await SharedCards(runtime).elsewhere(key)
    if runtime.settings.redis.url and not runtime.engine.me.has_folder(item.loop):
        return CardReadiness()  # Another machine has the card at the same path, and its state is there.
    return await asyncio.to_thread(_status_here, approval, item)


def _hold_on(approval: Approval) -> Blocker | None:
    """What keeps the daemon from starting the card at all."""
    try:
        if read_card_text(approval.path) == approval.text:
            return None
    except BadInput as error:
        return _unreadable(error)
    reason = "The card has changed since it was approved, so nothing runs. Undo the change, or approve it."
    return Blocker(reason, shlex.join(["loopwarden", "card", "approve", printable_name(approval.path)]))


def _status_here(approval: Approval, item: InboxItem) -> CardReadiness:
    if hold := _hold_on(approval):
        return CardReadiness(hold)
    try:
        file = read_card(approval.path)
        running, state = file.is_running(), file.load_state()
    except BadInput as error:
        return CardReadiness(_unreadable(error))
    return CardReadiness(_hold_in(state, file, item, running), running)


def _hold_in(state: CardState, file: CardFile, item: InboxItem, running: bool) -> Blocker | None:
    question = next((each for each in (*state.questions, *state.set_aside) if each.asked.id == item.id), None)
    if question and question.item is not None:
        work = state.item(question.item)
        return None if work and work.status == "blocked" else Blocker("The item is no longer blocked.")
    # A card that is at work has yet to save its question.
    is_under_way = running or state.attempt is not None or state.status == "running"
    if state.digest and state.digest != file.digest:
        return Blocker("A new version of the card was approved, and that starts afresh.", start_command(file))
    if question or (is_under_way and (item.kind == "approval" or state.loop == item.loop)):
        return None
    return Blocker(
        "The card cannot take this work up again, so nothing runs until it starts anew.", start_command(file)
    )


def _unreadable(error: BadInput) -> Blocker:
    return Blocker(f"Nothing runs, since {' '.join(str(error).split())}.")
