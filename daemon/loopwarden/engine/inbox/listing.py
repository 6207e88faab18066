"""Reads the inbox as it stands: the stored items and the loops' own, each with its loop and its card."""

import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from itertools import pairwise

from msgspec.structs import replace

from loopwarden.engine.documents import Collection, LoopReader
from loopwarden.engine.inbox import offers
from loopwarden.engine.inbox.items import (
    InboxItem,
    LoopOffers,
    is_about_its_loop,
    own_item,
    stands_in_for,
    waiting_since,
)
from loopwarden.engine.inbox.offers import Blocker, CardReadiness, Situation
from loopwarden.evidence.noise import without_colours
from loopwarden.model.driven import UNFINISHED
from loopwarden.model.events import Intent
from loopwarden.model.loop import Loop, Unattended
from loopwarden.model.names import folder_name
from loopwarden.model.outcomes import Verdict
from loopwarden.store.protocol import Store

CardLookup = Callable[[InboxItem], Awaitable[CardReadiness]]

_MAY_WAIT = re.compile(rf'"(?:escalate"|state":"(?:{"|".join(UNFINISHED)})")'.encode())


class Listing:
    def __init__(self, store: Store, items: Collection[InboxItem], card_status: CardLookup | None) -> None:
        self._loops = LoopReader(store)
        self._items = items
        self._card_status = card_status

    async def unanswered(self) -> list[Situation]:
        """One situation for each item that waits, oldest first."""
        stored = await self._stored()
        loops = {loop.name: loop async for loop in self._loops.holding(_MAY_WAIT)}
        own = [item for loop in loops.values() for item in await self._own_items(loop, stored)]
        unanswered = [item for item in stored if not item.answer]
        others = await self._loops.loops_named({item.loop for item in unanswered} - loops.keys())
        loops |= {loop.name: loop for loop in others}
        items = [item for item in unanswered if _still_applies(item, loops.get(item.loop))] + own
        items.sort(key=lambda item: (item.time, item.id))
        return [await self._situation(loops.get(item.loop), item, stored) for item in items]

    async def of_loop(self, name: str) -> Situation:
        """The loop with the item that is about it, which may be one that a person has dismissed."""
        if (loop := await self._loops.loop(name)) is None:
            return Situation(None)
        stored, since = await self._stored(), waiting_since(loop)
        about = [item for item in stored if item.loop == name and _still_applies(item, loop)]
        items = [item for item in about if not item.answer and is_about_its_loop(item, loop)]
        items += await self._own_items(loop, stored)
        if since is not None or loop.standing.verdict.halts:
            dismissed = (item for item in reversed(about) if item.is_dismissed and item.kind != "approval")
            items += [item for item in dismissed if stands_in_for(item, loop, since or loop.since)]
        items += [item for item in about if not item.answer and item.kind in ("pilot", "approval")]
        return await self._situation(loop, next(iter(items), None), stored)

    async def as_listed(self, situation: Situation) -> InboxItem:
        """The situation's item, with all that is worked out afresh."""
        item, loop, hold = situation.item, situation.loop, offers.held(situation)
        assert item is not None
        offered = [offers.offer_of(each, situation) for each in offers.choices_for_item(situation)]
        summary, evidence, folder = item.summary, item.evidence, folder_name(item.loop)
        if loop and item.kind == "gate":
            evidence = [*await self._denied_command(loop), *evidence]
        elif loop and situation.halts and item.kind in ("escalation", "stopped"):
            evidence = evidence or [each for each in loop.standing.evidence if each != loop.standing.summary]
            # One halt can take the place of another while the item waits.
            if loop.run and not situation.is_one_try and loop.standing.summary not in summary:
                summary, evidence = loop.standing.summary, list(loop.standing.evidence)
        return replace(
            item,
            summary=without_colours(summary),
            evidence=list(dict.fromkeys(map(without_colours, evidence))),
            actions=[each.action for each in offered],
            offers=offered,
            held=hold.reason if hold else None,
            command=hold.command if hold else None,
            max=loop.contract.max if loop and loop.contract and item.is_about_a_halt else item.max,
            loop_owner=(loop and loop.owner) or item.loop_owner or (folder.user if folder else None),
        )

    async def offers_for(self, name: str) -> LoopOffers:
        situation = await self.of_loop(name)
        item, hold = situation.item, offers.held(situation)
        return LoopOffers(
            loop=name,
            item=item.id if item and not item.answer else None,
            evidence=(await self.as_listed(situation)).evidence if item else [],
            offers=[offers.offer_of(each, situation) for each in offers.choices_for_loop(situation)],
            held=hold.reason if hold else None,
            command=hold.command if hold else None,
        )

    async def _stored(self) -> list[InboxItem]:
        return sorted((await self._items.all()).values(), key=lambda item: (item.time, item.id))

    async def _own_items(self, loop: Loop, stored: list[InboxItem]) -> list[InboxItem]:
        if loop.unattended:
            return [await self._unattended_item(loop, loop.unattended)]
        since = waiting_since(loop)
        if since is None or any(stands_in_for(item, loop, since) for item in stored):
            return []
        return [own_item(loop, since)]

    async def _situation(
        self, loop: Loop | None, item: InboxItem | None, stored: list[InboxItem]
    ) -> Situation:
        if loop and item and item.kind == "gate" and not item.gate:  # Release 0.1.0 did not store it.
            item = replace(item, gate=loop.standing.gate)
        if not (item and item.owner and folder_name(item.loop)):
            return Situation(loop, item)
        card = await self._card_status(item) if self._card_status else CardReadiness()
        if item.is_about_a_work_item and not card.hold:
            card = replace(card, hold=await self._hold_on_the_list(item.owner, stored))
        return Situation(loop, item, card)

    async def _hold_on_the_list(self, card: str, stored: list[InboxItem]) -> Blocker | None:
        for item in stored:
            is_about_the_list = item.kind in ("pilot", "escalation") and item.owner == card
            if (
                is_about_the_list
                and not item.answer
                and _still_applies(item, await self._loops.loop(item.loop))
            ):
                return Blocker(f"The whole list waits, so answer {item.id} first ({item.summary}).")
        return None

    async def _denied_command(self, loop: Loop) -> list[str]:
        """The command that met the gate. The history keeps more of it than the verdict does."""
        for earlier, record in reversed(list(pairwise(await self._loops.history(loop.name)))):
            met_the_gate = record.outcome.rule == "gate" and earlier.outcome.rule != "gate"
            if met_the_gate and isinstance(record.event, Intent):
                return [record.event.command or ""]
        return list(loop.standing.evidence) if loop.standing.gate else []

    async def _unattended_item(self, loop: Loop, unattended: Unattended) -> InboxItem:
        """The item has the id of the notice that nobody took, so `loopwarden ack` takes that id too."""
        notice = await self._loops.untaken_notice(unattended.notice)
        return InboxItem(
            id=unattended.notice,
            kind="unattended",
            loop=loop.name,
            summary=unattended.finding.summary,
            evidence=notice.evidence if notice else [],
            time=datetime.fromtimestamp(unattended.since, UTC),
            report=loop.report,
        )


def _still_applies(item: InboxItem, loop: Loop | None) -> bool:
    """A card goes on only after an answer, so its item stays even if the halt was lifted in another way."""
    if loop and loop.run and item.owner and item.is_about_a_halt:
        verdict = loop.standing.verdict
        return verdict.halts or (verdict is not Verdict.DONE and loop.run.state not in ("running", "closed"))
    if loop and loop.run and item.kind == "approval":
        return loop.run.state != "closed"
    if item.kind not in ("escalation", "stopped"):
        return True
    return bool(loop and (loop.standing.verdict is Verdict.ESCALATE or (item.is_dismissed and loop.run)))
