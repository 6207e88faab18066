"""The records of the inbox: an item, what is offered as an answer to it, and the answer that was given."""

from datetime import UTC, datetime
from hashlib import sha256
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from loopwarden.model.driven import UNFINISHED
from loopwarden.model.events import Gate
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Outcome, Verdict
from loopwarden.model.status import LoopStatus, describe

ItemKind = Literal["escalation", "blocked", "gate", "pilot", "approval", "follow-up", "unattended", "stopped"]
Action = Literal["approve", "retry", "dismiss", "resume", "extend", "wrong"]

HALT_KINDS = ("escalation", "gate", "blocked", "stopped")
"""An item of these kinds is about a loop that is halted, or whose run has ended."""


class Answer(Struct, kw_only=True):
    action: Action
    reason: str = ""
    max: int | None = None
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
    by: str | None = None
    """Who answered, if that is known."""


class Offer(Struct, kw_only=True):
    """An action that can work now."""

    action: Action
    label: str
    effect: str
    """What will happen, in a sentence or two."""
    reaches_agent: bool = False
    """An agent is given the answer's ``reason``."""
    max: int | None = None
    """For ``extend``: a maximum to suggest."""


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
    """As stored, the actions that the asker understands. As listed, those of ``offers``."""
    report: str | None = None
    max: int | None = None
    """The loop's current maximum of iterations, if it has one."""
    owner: str | None = None
    """The key of the card whose work goes on once the item is answered."""
    answer: Answer | None = None
    loop_owner: str | None = None
    """The person whose loop it is about."""
    gate: Gate | None = None
    """The gate that ``approve`` opens."""
    offers: list[Offer] = []
    held: str | None = None
    """What keeps the work from going on, if no single answer would set it going. Like ``offers`` and
    ``command``, this is worked out whenever the item is listed."""
    command: str | None = None
    """The shell line that ``held`` asks a person to run."""

    @property
    def is_dismissed(self) -> bool:
        return self.answer is not None and self.answer.action == "dismiss"

    @property
    def is_about_a_halt(self) -> bool:
        """True if the work goes on in the item's own loop, once that is no longer halted."""
        return self.kind in HALT_KINDS and not self.is_about_a_work_item

    @property
    def is_about_a_work_item(self) -> bool:
        return self.kind == "blocked" or (self.kind == "gate" and "retry" in self.actions)


class LoopOffers(Struct, kw_only=True):
    """What a person can do about a loop now. The fields are those of an ``InboxItem``."""

    loop: str
    item: str | None
    """The id of the item that waits about this loop."""
    evidence: list[str]
    offers: list[Offer]
    held: str | None
    command: str | None


class AnswerResult(Struct, kw_only=True):
    result: str
    """What did happen, in a sentence or two. It is empty if ``outcome`` says all that there is to say."""
    waits: bool
    """True if the loop is in the inbox even so."""
    command: str | None = None
    """The shell line that ``result`` asks a person to run."""
    outcome: Outcome | None = None
    """The outcome of the last event that the answer sent."""


class AnsweredItem(InboxItem, kw_only=True):
    """An item as it was listed, with the fields of its ``AnswerResult``."""

    result: str
    waits: bool


def item_id(*occasion: object) -> str:
    return sha256(repr(occasion).encode()).hexdigest()[:10]


def escalation_item(identifier: str, status: LoopStatus) -> InboxItem:
    """The item for a loop that is halted, or whose run has ended short of its goal."""
    kind: ItemKind = "escalation" if status.verdict is Verdict.ESCALATE else "stopped"
    summary = status.summary
    if status.run and not status.verdict.halts:
        contract = status.contract
        left = f"the goal is not met: {contract.goal}" if contract else "the goal is not met"
        if contract and contract.met:
            left = "the check passes, but `on_success` has not succeeded"
        summary = f"{status.run.summary}; {left}"
    return InboxItem(
        id=identifier,
        kind="gate" if status.gate else kind,
        loop=status.loop,
        summary=summary,
        actions=["approve", "resume", "dismiss"] if status.gate else ["resume", "dismiss"],
        report=status.report,
        loop_owner=status.owner,
        gate=status.gate,
    )


def waiting_since(loop: Loop) -> float | None:
    """When the loop began to need a person. A work list asks about the tries at its items itself."""
    run = loop.run
    if run and loop.contract and loop.contract.work_item:
        return None
    if loop.standing.verdict is Verdict.ESCALATE:
        return loop.since
    is_unfinished = run and run.state in UNFINISHED and loop.standing.verdict is not Verdict.DONE
    return run.occasion if run and is_unfinished else None


def own_item(loop: Loop, since: float) -> InboxItem:
    """The item of a loop for which none is stored. It keeps its id while the loop's run stays ended."""
    item = escalation_item(item_id(loop.name, since), describe(loop))
    return replace(item, time=datetime.fromtimestamp(since, UTC), owner=loop.run.card if loop.run else None)


def stands_in_for(item: InboxItem, loop: Loop, since: float) -> bool:
    """True if a stored item, answered or not, is about what the loop has waited for since then."""
    run = loop.run
    if item.loop == loop.name and is_about_its_loop(item, loop):
        return item.time.timestamp() >= since - 0.001 or bool(item.owner and not item.answer)
    is_pending = item.answer is None or item.answer.time.timestamp() >= since
    if item.kind == "approval" and item.loop == loop.name and not loop.standing.verdict.halts:
        return is_pending  # The run ended while it waited for this answer, which starts its card again.
    if run and run.has_items and run.state == "halted" and loop.standing.verdict is not Verdict.ESCALATE:
        return item.owner == run.card and is_pending  # The list waits for its pilot or its blocked items.
    return False


def is_about_its_loop(item: InboxItem, loop: Loop) -> bool:
    """A work item that was blocked without a try names its list's loop, but says nothing of that loop."""
    return item.kind in HALT_KINDS and not (item.is_about_a_work_item and loop.run and loop.run.has_items)
