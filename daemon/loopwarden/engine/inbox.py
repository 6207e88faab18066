"""What waits for a person: stored questions, and every escalated loop."""

from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from loopwarden.engine.documents import Collection, LoopReader
from loopwarden.engine.engine import Engine
from loopwarden.errors import BadInput
from loopwarden.evidence.masking import masked
from loopwarden.model.events import Approve, Event, Extend, Resume
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.store.protocol import Store
from loopwarden.tracking.worktree import contracts

ItemKind = Literal["escalation", "blocked", "gate", "pilot", "approval", "follow-up"]
Action = Literal["approve", "retry", "dismiss", "resume", "extend"]

_ANSWERED_SECONDS = 90 * 86400.0
_ESCALATION_KINDS = ("escalation", "gate", "blocked")


class Answer(Struct, kw_only=True):
    action: Action
    reason: str = ""
    max: int | None = None
    time: datetime = field(default_factory=lambda: datetime.now(UTC))


class InboxItem(Struct, kw_only=True):
    id: str
    """Stands for one occasion, so adding it again changes nothing: see ``item_id``."""
    kind: ItemKind
    loop: str
    summary: str
    evidence: list[str] = []
    """Other people's text, to be shown as data."""
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
    actions: list[Action] = field(default_factory=lambda: ["dismiss"])
    report: str | None = None
    max: int | None = None
    """The loop's present maximum, where it can be extended."""
    owner: str | None = None
    """The card whose work goes on once this is answered."""
    answer: Answer | None = None


class _Bell(Struct):
    item: str


def item_id(*occasion: object) -> str:
    return sha256(repr(occasion).encode()).hexdigest()[:10]


gate_in = contracts.gate_named_in


class Inbox:
    def __init__(self, store: Store) -> None:
        self._archive = LoopReader(store)
        # One shelf, written in two ways: an item starts to age only once it is answered.
        self._items = Collection(store, "inbox", InboxItem, None)
        self._aging = Collection(store, "inbox", InboxItem, _ANSWERED_SECONDS)
        self._bells = Collection(store, "inbox-bell", _Bell, _ANSWERED_SECONDS)

    async def add(self, item: InboxItem) -> InboxItem:
        """Gives the item as it is stored, with its answer if it has one by now."""
        return await self._items.update(item.id, lambda known: known or masked(item)) or item

    async def withdraw(self, identifier: str) -> None:
        """Its asker no longer needs an answer."""
        await self._items.update(identifier, lambda known: known if known and known.answer else None)

    async def waiting(self) -> list[InboxItem]:
        """Oldest first. A stored item stands in for the escalation that it was made of."""
        stored = list((await self._items.all()).values())
        escalated = {loop.name: loop async for loop in self._archive.escalated()}
        covered = {
            item.loop
            for item in stored
            if item.kind in _ESCALATION_KINDS
            and item.loop in escalated
            and item.time.timestamp() >= escalated[item.loop].since - 0.001
        }
        items = [
            item
            for item in stored
            if not item.answer and (item.kind != "escalation" or item.loop in escalated)
        ]
        items += [_of_loop(loop) for name, loop in escalated.items() if name not in covered]
        return sorted(items, key=lambda item: (item.time, item.id))

    async def act(self, engine: Engine, identifier: str, answer: Answer) -> InboxItem:
        """The start of an id will do. ``dismiss`` takes an item off the list, and lifts nothing."""
        item = await self._find(identifier)
        if answer.action not in item.actions:
            raise BadInput(f"{item.id} ({item.kind}) takes {' or '.join(item.actions)}, not {answer.action}")
        loop = await self._archive.loop(item.loop)
        if loop and loop.standing.verdict is Verdict.ESCALATE and (event := _lifting(item, loop, answer)):
            (outcome,) = await engine.submit(event)
            if outcome.status is Status.REJECTED:
                raise BadInput(outcome.reason)
        answered = replace(item, answer=masked(answer))
        await self._aging.update(item.id, lambda known: known if known and known.answer else answered)
        if item.owner:
            await self._bells.put(item.owner, _Bell(item.id))
        return answered

    async def rung(self, owner: str) -> str | None:
        """The latest of that owner's items to be answered, until ``heard`` is told of it."""
        bell = await self._bells.get(owner)
        return bell.item if bell else None

    async def heard(self, owner: str, identifier: str) -> None:
        await self._bells.update(owner, lambda bell: None if bell == _Bell(identifier) else bell)

    async def _find(self, identifier: str) -> InboxItem:
        items = await self.waiting()
        fitting = [item for item in items if item.id == identifier] or [
            item for item in items if item.id.startswith(identifier)
        ]
        if len(fitting) > 1:
            raise BadInput(f"{identifier!r} fits several items: {', '.join(item.id for item in fitting)}")
        if not fitting:
            raise BadInput(f"no item {identifier!r} is waiting; `loopwarden inbox` lists those that are")
        return fitting[0]


def _of_loop(loop: Loop) -> InboxItem:
    standing = loop.standing
    gated = standing.rule == "gate" and loop.contract is not None
    first: Action = "resume"
    if loop.contract and standing.rule == "max-iterations":
        first = "extend"
    return InboxItem(
        id=item_id(loop.name, loop.since),
        kind="gate" if gated else "escalation",
        loop=loop.name,
        summary=standing.summary,
        evidence=list(standing.evidence),
        time=datetime.fromtimestamp(loop.since, UTC),
        actions=["approve", "resume", "dismiss"] if gated else [first, "dismiss"],
        report=loop.report,
        max=loop.contract.max if loop.contract else None,
    )


def _lifting(item: InboxItem, loop: Loop, answer: Answer) -> Event | None:
    if answer.action == "dismiss" or item.kind not in _ESCALATION_KINDS:
        return None
    person: dict[str, Any] = {"loop": loop.name, "actor": "person", "source": "inbox"}
    if answer.action == "extend":
        if answer.max is None:
            raise BadInput("`max` is missing: say how many iterations are allowed in all")
        return Extend(max=answer.max, reason=answer.reason, **person)
    if answer.action == "approve":
        # The loop may have gone on to another escalation, which an approval does not lift.
        awaited = contracts.awaited_gate(loop.standing)
        return Approve(gate=awaited, reason=answer.reason, **person) if awaited else None
    return Resume(reason=answer.reason or f"{answer.action} in the inbox", **person)
