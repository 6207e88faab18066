"""Works out which answers can work now, from a loop together with its run or card, and words each one.

The same sentences say what an answer will do and what it has done, so the two cannot drift apart.
"""

from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from loopwarden.engine.inbox.items import Action, InboxItem, Offer
from loopwarden.model.driven import DrivenRun
from loopwarden.model.limits import CONTRACT_RULES
from loopwarden.model.loop import Loop
from loopwarden.model.names import run_named_in
from loopwarden.model.outcomes import Verdict

_MORE_ITERATIONS = 2
_REPEAT = "Nothing runs until you repeat its command."
_NO_ITERATION_LEFT = "Every permitted iteration is used, so only a higher maximum lets it go on."
_ONE_TRY = "This loop is one try at an item of a work list, and the list decides whether there is another."
_ACCEPTS_TAMPERING = " This accepts the changes to the tests or the check."


class Blocker(Struct, frozen=True):
    """Something that no answer can remove, and that keeps the work from going on."""

    reason: str
    command: str | None = None


_NOT_APPROVED = Blocker(
    "The card is no longer approved, so nothing runs. Approve it with `loopwarden card approve`, then answer."
)


class CardReadiness(Struct, frozen=True):
    hold: Blocker | None = None
    running: bool = False
    is_known: bool = True
    """False if no daemon on this store says that it has the card approved."""


class Choice(NamedTuple):
    """An offer, with its effect in two parts: what the answer does, and whether work is then to go on."""

    action: Action
    label: str
    does: str
    goes_on: bool = True
    reaches_agent: bool = True


@dataclass(frozen=True)
class Situation:
    """All that bears on an answer. ``item`` waits or was dismissed, and ``card`` is that item's card."""

    loop: Loop | None
    item: InboxItem | None = None
    card: CardReadiness | None = None

    @property
    def run(self) -> DrivenRun | None:
        return self.loop.run if self.loop else None

    @property
    def rule(self) -> str | None:
        return self.loop.standing.rule if self.loop else None

    @property
    def halts(self) -> bool:
        return self.loop is not None and self.loop.standing.verdict.halts

    @property
    def is_done(self) -> bool:
        return self.loop is not None and self.loop.standing.verdict is Verdict.DONE

    @property
    def is_met(self) -> bool:
        """True if the check has passed, and only ``on_success`` is left to do."""
        return bool(self.loop and self.loop.contract and self.loop.contract.met)

    @property
    def is_for_a_work_item(self) -> bool:
        """True if the answer goes to a work list, which gives its item a new try in a new loop."""
        return self.item is not None and self.item.is_about_a_work_item

    @property
    def has_another_halt(self) -> bool:
        """True for a halt that a higher maximum does not lift by itself."""
        return self.halts and self.rule != "max-iterations"

    @property
    def is_one_try(self) -> bool:
        return bool(self.loop and self.loop.contract and self.loop.contract.work_item)

    @property
    def is_driven(self) -> bool:
        """Release 0.1.0 recorded no ``run``, but the loop's name tells."""
        return self.loop is not None and bool(self.run or run_named_in(self.loop.name))

    @property
    def is_at_work(self) -> bool:
        """True if a process drives the loop, and will itself act on an answer."""
        return self.run is not None and self.run.state == "running" and not self.is_for_a_work_item

    @property
    def has_ended(self) -> bool:
        """Without a record of the run, a halt shows that it has ended."""
        return self.run.state != "running" if self.run else self.is_driven and self.halts

    @property
    def needs_its_command(self) -> bool:
        """True for a run with no card that has ended. The daemon starts no command but an approved card's."""
        return self.has_ended and not (self.card or self.is_done)

    @property
    def is_out_of_iterations(self) -> bool:
        loop, contract = self.loop, self.loop and self.loop.contract
        if (
            not (loop and contract and loop.course)
            or self.is_met
            or self.is_one_try
            or self.is_for_a_work_item
        ):
            return False
        used = max(loop.course.used, self.run.used if self.run else 0)
        return self.rule == "max-iterations" or (self.has_ended and used >= contract.max)

    @property
    def hold(self) -> Blocker | None:
        if self.loop and self.item and self.item.kind == "approval" and self.halts:
            return Blocker(f"The loop is halted, so lift that first: {self.loop.standing.summary}.")
        # Release 0.1.0 recorded no run and shared no card, so its card may be approved on another machine.
        if self.card and not self.card.is_known and self.run and not self.is_at_work:
            return _NOT_APPROVED
        if self.card and self.card.hold and not self.is_at_work:
            return self.card.hold
        if self.run and self.run.state == "closed" and not self.is_for_a_work_item:
            return Blocker(f"Nothing can go on here, since {self.run.summary}.")
        return Blocker(_ONE_TRY) if self.is_one_try and self.run and not self.item else None


def held(situation: Situation) -> Blocker | None:
    """What a person has to know beyond the offers, in order to make the work go on."""
    item, run = situation.item, situation.run
    if (item and item.kind == "follow-up") or (situation.is_done and not item):
        return None
    if situation.hold:
        return situation.hold
    if situation.needs_its_command and run and run.card:
        return Blocker("Nothing runs here now. Its card goes on by the answers to its items in the inbox.")
    if not situation.needs_its_command:
        return Blocker(_NO_ITERATION_LEFT) if situation.is_driven and situation.is_out_of_iterations else None
    command = (run.command or None) if run else None
    if situation.is_out_of_iterations:
        return Blocker(
            "Its run has ended with no iteration left. Extend it, then repeat its command.", command
        )
    if situation.is_met:
        return Blocker("Only `on_success` is left to do. Repeat the run's command to try it again.", command)
    if situation.halts:
        return Blocker("Its run has ended. Lift the halt, then repeat its command.", command)
    return Blocker(_REPEAT, command)


def obstacle(situation: Situation) -> Blocker | None:
    """What keeps the work from going on, now that an answer's events have been judged."""
    if (loop := situation.loop) and situation.halts and not situation.is_for_a_work_item:
        return Blocker(f"The loop is still halted: {loop.standing.summary}.")
    return held(situation)


def choices_for_item(situation: Situation) -> list[Choice]:
    item = situation.item
    assert item is not None
    if item.kind == "unattended":
        return [_dismissal(situation), *([_resumption(situation)] if situation.halts else [])]
    if situation.hold:
        choices = []
    elif item.is_about_a_halt:
        choices = _ways_on(situation)
    elif item.kind == "approval" and item.actions:  # Dismissing a change refuses it, and the agent goes on.
        return [_as_asked(situation, item, each) for each in item.actions]
    else:
        choices = [_as_asked(situation, item, each) for each in item.actions if each != "dismiss"]
    is_dismissible = not item.is_dismissed and ("dismiss" in item.actions or not choices)
    return [*choices, _dismissal(situation)] if is_dismissible else choices


def choices_for_loop(situation: Situation) -> list[Choice]:
    """Those of the loop's item, and then the ones that need no item."""
    if (loop := situation.loop) is None:
        return []
    if situation.item:
        choices = choices_for_item(situation)
    else:
        choices = _ways_on(situation) if situation.halts else []
    is_open = not (situation.is_done or situation.is_met)
    has_maximum = loop.kind == "pull-request" or (loop.contract and not situation.is_one_try)
    if is_open and has_maximum and not situation.hold and all(each.action != "extend" for each in choices):
        choices.append(plain_extension(situation))
    if situation.rule and situation.rule not in CONTRACT_RULES:
        does = "The verdict is lifted, and its rule stays quiet about the same thing for now."
        does += _ACCEPTS_TAMPERING * (situation.rule == "tamper")
        choices.append(Choice("wrong", "This was wrong", does, goes_on=situation.halts))
    return choices


def plain_extension(situation: Situation) -> Choice:
    """Raises the maximum, and lifts no halt that has another cause."""
    does = "The maximum is raised" + (", and the halt stays." if situation.has_another_halt else ".")
    lifts, is_hooked = situation.rule == "max-iterations", situation.loop and situation.loop.activity.hooked
    return Choice("extend", "Extend", does, lifts, reaches_agent=bool(lifts or situation.run or is_hooked))


def offer_of(choice: Choice, situation: Situation) -> Offer:
    effect, loop = choice.does, situation.loop
    blocker = situation.hold
    if not blocker and choice.action != "extend" and situation.is_out_of_iterations:
        blocker = Blocker(_NO_ITERATION_LEFT)
    if choice.goes_on:
        effect += f" {blocker.reason if blocker else what_follows(situation)}"
    suggested = None
    if choice.action == "extend" and loop and (loop.contract or situation.rule == "max-iterations"):
        suggested = (loop.contract.max if loop.contract else loop.iterations) + _MORE_ITERATIONS
    reaches_agent = choice.reaches_agent and not blocker and not (loop and loop.kind == "schedule")
    return Offer(
        action=choice.action, label=choice.label, effect=effect, reaches_agent=reaches_agent, max=suggested
    )


def what_follows(situation: Situation) -> str:
    """What runs once the loop's halt is lifted."""
    loop = situation.loop
    if situation.is_at_work:
        return "The run goes on."
    if situation.card and not situation.card.is_known:
        return "The card is not approved here, so the answer waits until it is approved and next started."
    if situation.card:
        later = " once its present run has ended" * situation.card.running
        return f"The card goes on{later}."
    if situation.needs_its_command:
        return f"{_REPEAT} Until then it waits in the inbox."
    if loop is None:
        return "Whatever asked for this gets the answer when it next looks."
    if loop.kind in ("schedule", "branch"):
        return "Its next result is judged afresh."
    if loop.kind == "pull-request":
        return "Its agent may push again."
    return "Its agent may work again; one that has halted needs a new prompt."


def _ways_on(situation: Situation) -> list[Choice]:
    loop, item = situation.loop, situation.item
    if loop is None or situation.hold:
        return []
    if item and "retry" in item.actions:
        return [Choice("retry", "Retry", "The `on_success` command is run again.", reaches_agent=False)]
    gate = loop.standing.gate or (item.gate if item and not situation.halts else None)
    ways, resumption = [], _resumption(situation)
    if gate and loop.contract and gate not in loop.contract.allow:
        ways = [Choice("approve", "Approve", f"`{gate}` is allowed for the rest of this loop.")]
        resumption = Choice("resume", "Resume without it", f"`{gate}` stays denied.")
    if situation.is_out_of_iterations:
        also = f" {resumption.does}" if ways or situation.has_another_halt else ""
        return [*ways, Choice("extend", "Extend", f"The maximum is raised.{also}")]
    return [*ways, resumption] if situation.halts or situation.card else []


def _resumption(situation: Situation) -> Choice:
    rule = situation.rule
    if not situation.halts:
        does = "The work is taken up where it ended."
    elif rule == "budget":
        does = "The same budget is given again."
    else:
        does = "The halt is lifted, and its counters start again." + _ACCEPTS_TAMPERING * (rule == "tamper")
    return Choice("resume", "Resume", does)


def _as_asked(situation: Situation, item: InboxItem, action: Action) -> Choice:
    """Words an answer that the item's asker acts on."""
    if item.kind == "approval":
        if action == "approve":
            return Choice(action, "Approve", "The change is accepted.", reaches_agent=False)
        label = "Refuse the change" if action == "dismiss" else "Ask for changes"
        if _is_last_iteration(situation):
            does = "The change is refused. That was the last permitted iteration, so no agent runs for now."
            return Choice(action, label, does, goes_on=False)
        return Choice(action, label, "The change is refused, and the agent runs again.")
    if item.kind == "pilot" and action == "approve":
        return Choice(action, "Approve", "The rest of the list is worked through.")
    if action == "approve" and item.gate:
        return Choice(action, "Approve", f"The item is tried again, with `{item.gate}` allowed.")
    if action == "retry" and item.gate:
        return Choice(action, "Retry without it", f"The item is tried again, and `{item.gate}` stays denied.")
    does = "The item is tried again." if action == "retry" else "The answer is put on record."
    return Choice(action, action.capitalize(), does, reaches_agent=bool(situation.card))


def _is_last_iteration(situation: Situation) -> bool:
    """The iteration that waits for approval has not been counted yet."""
    loop = situation.loop
    return bool(loop and loop.contract and loop.course and loop.course.used + 1 >= loop.contract.max)


def _dismissal(situation: Situation) -> Choice:
    item, run = situation.item, situation.run
    assert item is not None
    label, does = "Dismiss", "It leaves the inbox."
    is_about_the_list = item.kind == "pilot" or situation.is_one_try or bool(run and run.has_items)
    if item.kind == "unattended":
        does = "It leaves the inbox, and the notice counts as taken by you."
    elif item.kind == "approval":
        label, does = "Refuse the change", "The change is refused."
    elif item.is_about_a_work_item:
        does = "It leaves the inbox, and the item stays blocked."
    elif situation.card and is_about_the_list and item.kind in ("pilot", "escalation", "gate"):
        label = "Stop the card"
        does = (
            "The card stops, and what it has done is kept. Its next start takes up the items that are left."
        )
    elif situation.halts and item.kind != "follow-up":
        does = "It leaves the inbox, and the loop stays halted."
    elif item.kind == "stopped":
        does = "It leaves the inbox, and nothing runs."
    return Choice("dismiss", label, does, goes_on=False, reaches_agent=False)
