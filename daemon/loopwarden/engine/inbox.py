"""What waits for a person: stored questions, and every escalated or unattended loop."""

from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from loopwarden.engine.documents import Collection, LoopReader
from loopwarden.engine.engine import Engine
from loopwarden.errors import BadInput
from loopwarden.evidence.secrets import masked
from loopwarden.model.events import Ack, Approve, Event, Extend, Resume
from loopwarden.model.loop import Loop, Unattended
from loopwarden.model.names import folder_name
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.model.status import LoopStatus, describe
from loopwarden.store.protocol import Store

ItemKind = Literal["escalation", "blocked", "gate", "pilot", "approval", "follow-up", "unattended"]
Action = Literal["approve", "retry", "dismiss", "resume", "extend"]

_ANSWERED_SECONDS = 90 * 86400.0
_ESCALATION_KINDS = ("escalation", "gate", "blocked")


class Answer(Struct, kw_only=True):
    action: Action
    reason: str = ""
    max: int | None = None
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
    by: str | None = None
    """Who answered, if that is known."""


class InboxItem(Struct, kw_only=True):
    id: str
    """The id identifies one occasion (see ``item_id``), so adding the item again changes nothing."""
    kind: ItemKind
    loop: str
    summary: str
    evidence: list[str] = []
    """Other people's text, to be shown as data."""
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
    actions: list[Action] = field(default_factory=lambda: ["dismiss"])
    report: str | None = None
    max: int | None = None
    """The loop's current maximum of iterations, if it has one."""
    owner: str | None = None
    """The key of the card whose work goes on once the item is answered."""
    answer: Answer | None = None
    loop_owner: str | None = None
    """The person whose loop it is about."""


class _NewAnswer(Struct):
    """Tells an owner that one of its items was answered."""

    item: str


def item_id(*occasion: object) -> str:
    return sha256(repr(occasion).encode()).hexdigest()[:10]


def escalation_item(identifier: str, status: LoopStatus) -> InboxItem:
    """The item for a halted loop, with the actions that can lift its halt."""
    rule = status.rule if status.contract else None
    lift: Action = "extend" if rule == "max-iterations" else "resume"
    return InboxItem(
        id=identifier,
        kind="gate" if rule == "gate" else "escalation",
        loop=status.loop,
        summary=status.summary,
        actions=["approve", lift, "dismiss"] if rule == "gate" else [lift, "dismiss"],
        report=status.report,
        max=status.contract.max if status.contract else None,
        loop_owner=status.owner,
    )


class Inbox:
    def __init__(self, store: Store) -> None:
        self._loops = LoopReader(store)
        # Both write the same documents. An item gets its expiry only once it is answered.
        self._items = Collection(store, "inbox", InboxItem, None)
        self._expiring = Collection(store, "inbox", InboxItem, _ANSWERED_SECONDS)
        self._new_answers = Collection(store, "inbox-bell", _NewAnswer, _ANSWERED_SECONDS)

    async def add(self, item: InboxItem) -> InboxItem:
        """Returns the item as it is stored, with its answer if it has one by now."""
        return await self._items.update(item.id, lambda known: known or masked(item)) or item

    async def withdraw(self, identifier: str) -> None:
        """Removes an item that no longer needs an answer. An answered one stays."""
        await self._items.update(identifier, lambda known: known if known and known.answer else None)

    async def waiting(self) -> list[InboxItem]:
        """The unanswered items, oldest first. A stored item about an escalation replaces the loop's own."""
        stored = list((await self._items.all()).values())
        waiting = [loop async for loop in self._loops.escalated()]
        escalated = {loop.name: loop for loop in waiting if not loop.unattended}
        covered = {
            item.loop
            for item in stored
            if item.kind in _ESCALATION_KINDS
            and item.loop in escalated
            and item.time.timestamp() >= escalated[item.loop].since - 0.001
        }
        unanswered = (item for item in stored if not item.answer)
        items = [item for item in unanswered if item.kind != "escalation" or item.loop in escalated]
        items += [_item_for(loop) for name, loop in escalated.items() if name not in covered]
        items += [await self._unattended_item(loop, loop.unattended) for loop in waiting if loop.unattended]
        loops = await self._loops.loops_named({item.loop for item in items} - escalated.keys())
        owners = {loop.name: loop.owner for loop in (*loops, *escalated.values())}
        for item in items:
            folder = folder_name(item.loop)
            item.loop_owner = owners.get(item.loop) or item.loop_owner or (folder.user if folder else None)
        return sorted(items, key=lambda item: (item.time, item.id))

    async def act(self, engine: Engine, identifier: str, answer: Answer) -> InboxItem:
        """Answers the item whose id starts with ``identifier``. ``dismiss`` lifts no halt."""
        item = await self._find(identifier)
        if answer.action not in item.actions:
            raise BadInput(f"{item.id} ({item.kind}) takes {' or '.join(item.actions)}, not {answer.action}")
        loop = await self._loops.loop(item.loop)
        if loop and (event := _event_for_answer(item, loop, answer)):
            (outcome,) = await engine.submit(event)
            if outcome.status is Status.REJECTED:
                raise BadInput(outcome.reason)
        answered = replace(item, answer=masked(answer))
        await self._expiring.update(item.id, lambda known: known if known and known.answer else answered)
        if item.owner:
            await self._new_answers.put(item.owner, _NewAnswer(item.id))
        return answered

    async def new_answer(self, owner: str) -> str | None:
        """The id of the owner's item that was answered last, until it is acknowledged."""
        new = await self._new_answers.get(owner)
        return new.item if new else None

    async def acknowledge(self, owner: str, identifier: str) -> None:
        await self._new_answers.update(owner, lambda new: None if new == _NewAnswer(identifier) else new)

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
            actions=["dismiss", "resume"] if loop.standing.verdict.halts else ["dismiss"],
            report=loop.report,
        )

    async def _find(self, identifier: str) -> InboxItem:
        items = await self.waiting()
        exact = [item for item in items if item.id == identifier]
        matches = exact or [item for item in items if item.id.startswith(identifier)]
        if len(matches) > 1:
            raise BadInput(f"{identifier!r} fits several items: {', '.join(item.id for item in matches)}")
        if not matches:
            raise BadInput(f"no item {identifier!r} is waiting; `loopwarden inbox` lists those that are")
        return matches[0]


def _item_for(loop: Loop) -> InboxItem:
    item = escalation_item(item_id(loop.name, loop.since), describe(loop))
    return replace(item, evidence=list(loop.standing.evidence), time=datetime.fromtimestamp(loop.since, UTC))


def _event_for_answer(item: InboxItem, loop: Loop, answer: Answer) -> Event | None:
    """The event that lifts the loop's escalation, if it still has one and the answer lifts it."""
    person: dict[str, Any] = {"loop": loop.name, "actor": answer.by or "person", "source": "inbox"}
    if item.kind == "unattended" and loop.unattended:
        if answer.action == "dismiss":
            return Ack(notice=loop.unattended.alarm, **person)
    elif (
        loop.standing.verdict is not Verdict.ESCALATE
        or answer.action == "dismiss"
        or item.kind not in _ESCALATION_KINDS
    ):
        return None
    if answer.action == "extend":
        if answer.max is None:
            raise BadInput("`max` is missing: say how many iterations are allowed in all")
        return Extend(max=answer.max, reason=answer.reason, **person)
    if answer.action == "approve":
        # The loop may have gone on to another escalation, which an approval does not lift.
        gate = loop.standing.gate
        return Approve(gate=gate, reason=answer.reason, **person) if gate else None
    return Resume(reason=answer.reason or f"{answer.action} in the inbox", **person)
