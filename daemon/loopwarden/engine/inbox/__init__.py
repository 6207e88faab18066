"""What waits for a person: stored questions, escalated or unattended loops, and runs that have ended short.

Every answer comes through ``Inbox``, whether it is given to an item or to a loop.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any
from uuid import uuid4

from msgspec import Struct
from msgspec.structs import asdict, replace

from loopwarden.engine.documents import Collection, LoopReader
from loopwarden.engine.engine import Engine
from loopwarden.engine.inbox import offers
from loopwarden.engine.inbox.items import (
    Action,
    Answer,
    AnsweredItem,
    AnswerResult,
    InboxItem,
    ItemKind,
    LoopOffers,
    escalation_item,
    is_about_its_loop,
    item_id,
)
from loopwarden.engine.inbox.listing import CardLookup, Listing
from loopwarden.engine.inbox.offers import Choice, Situation
from loopwarden.errors import BadInput
from loopwarden.evidence.secrets import masked
from loopwarden.model.events import Ack, Approve, Event, Extend, Resume, Run, Wrong
from loopwarden.model.names import short
from loopwarden.model.outcomes import Outcome, Status
from loopwarden.store.protocol import Store, StoreDown, Transaction

__all__ = ["Action", "Answer", "Inbox", "InboxItem", "ItemKind", "escalation_item", "item_id"]

_ANSWERED_SECONDS = 90 * 86400.0
_TURN_SECONDS = 8.0
_TURN_POLL_SECONDS = 0.05


class _NewAnswer(Struct):
    """Tells an owner that one of its items was answered."""

    item: str


class Inbox:
    def __init__(self, store: Store, card_status: CardLookup | None = None) -> None:
        """Without ``card_status``, every card is taken to be able to go on."""
        self._store = store
        self._loops = LoopReader(store)
        # Both write the same documents. An item gets its expiry only once it is answered.
        self._items = Collection(store, "inbox", InboxItem, None)
        self._expiring = Collection(store, "inbox", InboxItem, _ANSWERED_SECONDS)
        self._new_answers = Collection(store, "inbox-bell", _NewAnswer, _ANSWERED_SECONDS)
        self._listing = Listing(store, self._items, card_status)

    async def add(self, item: InboxItem) -> InboxItem:
        """Returns the item as it is stored, with its answer if it has one by now."""
        items = self._expiring if item.answer else self._items
        stored = await items.update(item.id, lambda known: known or masked(item)) or item
        if stored.answer or stored.owner:  # A card asks again and again, and wants only the answer.
            return stored
        return await self._listing.as_listed(Situation(await self._loops.loop(item.loop), stored))

    async def withdraw(self, identifier: str) -> None:
        """Removes an item that no longer needs an answer. An answered one stays."""
        await self._items.update(identifier, lambda known: known if known and known.answer else None)

    async def waiting(self) -> list[InboxItem]:
        """The unanswered items, oldest first, each with what it offers now."""
        return [await self._listing.as_listed(each) for each in await self._listing.unanswered()]

    async def offers_for(self, loop: str) -> LoopOffers:
        return await self._listing.offers_for(loop)

    async def act(self, engine: Engine, identifier: str, answer: Answer) -> AnsweredItem:
        """Answers the item whose id starts with ``identifier``."""
        item, _ = await self._find(identifier)
        async with self._turn_at(item.loop):
            item, situation = await self._find(item.id)
            listed = await self._listing.as_listed(situation)
            choices = {each.action: each for each in offers.choices_for_item(situation)}
            if answer.action not in choices:
                raise _refusal(f"{item.id} ({item.kind})", choices, answer, situation)
            done = await self._answer(engine, item.loop, situation, choices[answer.action], answer, "inbox")
        if done.outcome and done.outcome.status is Status.REJECTED:
            raise BadInput(done.outcome.reason)
        answered = replace(listed, answer=masked(answer), command=done.command)
        return AnsweredItem(**asdict(answered), result=done.result, waits=done.waits)

    async def act_on_loop(self, engine: Engine, loop: str, answer: Answer, source: str) -> AnswerResult:
        """Answers the loop's item too, if it has one. The rules' own refusal is a ``rejected`` outcome."""
        async with self._turn_at(loop):
            situation = await self._listing.of_loop(loop)
            choices = {each.action: each for each in offers.choices_for_loop(situation)}
            if answer.action == "resume" and situation.halts and "retry" in choices:
                answer = replace(answer, action="retry")
            # Unlike the inbox and the dashboard, `loopwarden extend` has not said what else it would do.
            if source == "cli" and "extend" in choices and situation.rule == "tamper":
                choices["extend"] = offers.plain_extension(situation)
            if answer.action not in choices and not _is_for_the_rules_to_judge(answer.action, situation):
                raise _refusal(short(loop), choices, answer, situation)
            return await self._answer(engine, loop, situation, choices.get(answer.action), answer, source)

    async def new_answer(self, owner: str) -> str | None:
        """The id of the owner's item that was answered last, until it is acknowledged."""
        new = await self._new_answers.get(owner)
        return new.item if new else None

    async def acknowledge(self, owner: str, identifier: str) -> None:
        await self._new_answers.update(owner, lambda new: None if new == _NewAnswer(identifier) else new)

    async def _answer(
        self, engine: Engine, loop: str, before: Situation, choice: Choice | None, answer: Answer, source: str
    ) -> AnswerResult:
        """The events go first. If the daemon dies after them, the item can be answered again."""
        outcome: Outcome | None = None
        if before.needs_its_command and not before.run:  # Release 0.1.0 did not record that a run had ended.
            await engine.offer(Run(loop=loop, state="halted", source="driver", actor="driver"))
        for event in _events_for(answer, choice, before, loop, source):
            (outcome,) = await engine.offer(event)
            if outcome.status is Status.REJECTED:
                return AnswerResult(result=outcome.reason, waits=_waits(before), outcome=outcome)
        after = Situation(await self._loops.loop(loop), before.item, before.card)
        obstacle = offers.obstacle(after) if outcome and answer.action != "dismiss" else None
        if before.item and choice and (choice.goes_on or not outcome or answer.action == "dismiss"):
            await self._record(before.item, None if obstacle else masked(answer))
        now = await self._listing.of_loop(loop)
        result = choice.does if choice else ""  # Otherwise the outcome's reason says what the event did.
        if obstacle or (choice.goes_on if choice else before.halts):
            result += f" {obstacle.reason if obstacle else offers.what_follows(after)}"
        waits = _waits(now) and answer.action != "dismiss"
        return AnswerResult(
            result=(result + " It still waits in the inbox." * waits).strip(),
            waits=waits,
            command=obstacle.command if obstacle else None,
            outcome=outcome,
        )

    async def _record(self, item: InboxItem, answer: Answer | None) -> None:
        """With no answer the item goes on waiting, and one that was dismissed waits again."""
        if answer:
            writes = self._expiring.writes({item.id: replace(item, answer=answer)})
            # The news would start a card whose run was only interrupted, so it is for a question alone.
            if item.owner and (answer.action != "dismiss" or await self._items.get(item.id)):
                writes |= self._new_answers.writes({item.owner: _NewAnswer(item.id)})
            await self._store.commit(Transaction(writes=writes))
        elif item.answer:
            await self._items.put(item.id, replace(item, answer=None) if item.owner else None)

    @asynccontextmanager
    async def _turn_at(self, loop: str) -> AsyncIterator[None]:
        """Answers about one loop take turns, on every daemon, so that the second sees what the first did."""
        name, holder = f"answer:{item_id(loop)}", uuid4().hex
        while not await self._store.lease(name, holder, _TURN_SECONDS):
            await asyncio.sleep(_TURN_POLL_SECONDS)
        try:
            yield
        finally:
            with suppress(StoreDown):
                await self._store.release(name, holder)

    async def _find(self, identifier: str) -> tuple[InboxItem, Situation]:
        waiting = [(each.item, each) for each in await self._listing.unanswered() if each.item]
        exact = [(item, each) for item, each in waiting if item.id == identifier]
        matches = exact or [(item, each) for item, each in waiting if item.id.startswith(identifier)]
        if len(matches) > 1:
            raise BadInput(f"{identifier!r} fits several items: {', '.join(item.id for item, _ in matches)}")
        if matches:
            return matches[0]
        refusal = f"no item {identifier!r} is waiting"
        answers = [item.answer for item in (await self._items.all(identifier)).values() if item.answer]
        if len(answers) == 1:
            refusal += f": {answers[0].by or 'a person'} has already answered it with `{answers[0].action}`"
        raise BadInput(f"{refusal}; `loopwarden inbox` lists those that are")


def _waits(situation: Situation) -> bool:
    return situation.item is not None and situation.item.answer is None


def _is_for_the_rules_to_judge(action: Action, situation: Situation) -> bool:
    """An event that is not offered may still be sent, unless it would seem to set a run going."""
    is_futile = situation.hold or (situation.is_driven and situation.is_out_of_iterations)
    return action == "wrong" or (action in ("resume", "extend") and not is_futile)


def _refusal(subject: str, offered: Iterable[str], answer: Answer, situation: Situation) -> BadInput:
    refusal = f"{subject} takes {' or '.join(offered) or 'no answer'}, not {answer.action}"
    if situation.needs_its_command and not (situation.halts or situation.is_out_of_iterations):
        refusal += ". No halt is left to lift"
    if hold := offers.held(situation):
        refusal += f". {hold.reason}" + (f"\n  {hold.command}" if hold.command else "")
    return BadInput(refusal)


def _events_for(
    answer: Answer, choice: Choice | None, situation: Situation, name: str, source: str
) -> list[Event]:
    """An answer to a pilot, a change or a follow-up needs no event: only its asker acts on it."""
    loop, item, action = situation.loop, situation.item, answer.action
    person: dict[str, Any] = {"loop": name, "actor": answer.by or "person", "source": source}
    if action == "dismiss":
        alarm = loop.unattended if loop and item and item.kind == "unattended" else None
        return [Ack(notice=alarm.alarm, **person)] if alarm else []
    person["reason"] = answer.reason
    if action == "wrong":
        return [Wrong(**person)]
    if action == "extend":
        if answer.max is None:
            raise BadInput("`max` is missing: say how many iterations are allowed in all")
        lifts = choice and choice.goes_on and situation.has_another_halt
        return [Extend(max=answer.max, **person), *([Resume(**person)] if lifts else [])]
    if choice and item and item.kind != "unattended" and not (loop and is_about_its_loop(item, loop)):
        return []
    if action == "approve":
        gate = (loop and loop.standing.gate) or (item and item.gate)
        return [Approve(gate=gate, **person)] if gate else []
    return [Resume(**person)]
