"""What a person's answers in the inbox do to a list or a search."""

from loopwarden.cards.card_run import NOTHING_TO_CARRY_ON, CardRun, Ending, still_waiting
from loopwarden.cards.state import CardQuestion, Counters, Item
from loopwarden.engine.inbox import Answer, gate_in

IS_BLOCKED = " is blocked: "
"""In a question's summary, between the item and the reason."""


async def held_back(sitting: CardRun) -> Ending | None:
    """Acts on the answers that have come. Gives an ending if this start can do no work."""
    state, goes_on = sitting.state, False
    for question, answer in await sitting.answers():
        state.questions.remove(question)
        goes_on |= answer.action != "dismiss"
        if question.item is None:
            _for_the_pass(sitting, question, answer)
        elif (item := state.item(question.item)) and item.status == "blocked":
            _for_an_item(item, question, answer)
    sitting.save()
    if sitting.only_carries_on and not (goes_on or state.attempt or state.status == "running"):
        return NOTHING_TO_CARRY_ON
    # A blocked item holds up no other. Any other question holds up all.
    for question in state.questions:
        if question.item is None:
            return still_waiting(question)
    state.status = "running"
    return None


def reopen(item: Item, hint: str) -> None:
    item.status, item.tries, item.hint = "pending", 0, hint
    item.note(f"a person had it tried again: {hint}".removesuffix(": "))


def _for_an_item(item: Item, question: CardQuestion, answer: Answer) -> None:
    if answer.action == "dismiss":
        item.note(f"a person dismissed it: {answer.reason}".removesuffix(": "))
        return
    reopen(item, answer.reason)
    # The item's own id is in the summary too, and must not choose the gate.
    if answer.action == "approve" and (gate := gate_in(question.asked.summary.rpartition(IS_BLOCKED)[2])):
        item.allow.append(gate)


def _for_the_pass(sitting: CardRun, question: CardQuestion, answer: Answer) -> None:
    state = sitting.state
    if state.current is None:
        return
    if answer.action == "dismiss":
        state.current, state.status, state.summary = None, "stopped", "a person dismissed it"
    elif question.asked.kind == "pilot":
        state.piloted = state.current.digest
    elif question.rule == "budget":
        state.current.spent = Counters()
