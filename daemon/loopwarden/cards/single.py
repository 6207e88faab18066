"""Convergence and watch cards: each start is one driven run."""

from msgspec.structs import replace

from loopwarden.cards.card import EVENT_BASE
from loopwarden.cards.card_run import NOTHING_TO_CARRY_ON, CardRun, Ending, still_waiting
from loopwarden.cards.fetching import commit_for
from loopwarden.cards.plans import card_plan, paragraphs
from loopwarden.cards.state import PlanInputs
from loopwarden.driver.cleanup import clean
from loopwarden.engine.inbox import gate_in
from loopwarden.errors import BadInput
from loopwarden.model.outcomes import Verdict


async def run_single(sitting: CardRun) -> Ending:
    """First what was interrupted, then what a person has let go on, then what this start was for."""
    state, wake, ending = sitting.state, sitting.wake, None
    served = not sitting.only_carries_on and state.attempt is not None and wake in (None, state.attempt.wake)
    if state.attempt:
        ending = await _drive(sitting, state.attempt)
    for question, answer in await sitting.answers():
        state.questions.remove(question)
        if question.attempt and answer.action != "dismiss":
            if answer.action == "approve" and (gate := gate_in(question.asked.summary)):
                question.attempt.allow.append(gate)
            ending = await _drive(sitting, question.attempt)
    watches = sitting.file.card.archetype == "watch"
    if sitting.only_carries_on or served or (ending and not (watches and wake)):
        return ending or NOTHING_TO_CARRY_ON
    loop = wake.loop if wake else ""
    for question in state.questions:
        earlier = question.attempt.wake if question.attempt else None
        if not watches or (earlier.loop if earlier else "") == loop:
            return still_waiting(question)
    return await _drive(sitting, await _new_attempt(sitting))


async def _new_attempt(sitting: CardRun) -> PlanInputs:
    file, wake = sitting.file, sitting.wake
    base = card_plan(file).base
    if file.card.isolation.base == EVENT_BASE and wake and wake.sha:
        base = await commit_for(file, wake)
    sitting.state.attempts += 1
    return PlanInputs(name=f"{file.card.name} {sitting.state.attempts}", base=base, wake=wake)


async def _drive(sitting: CardRun, attempt: PlanInputs) -> Ending:
    state, plan = sitting.state, card_plan(sitting.file, attempt.wake)
    approved = (f"A person has approved `{gate}`, whatever is said below." for gate in attempt.allow)
    plan = replace(
        plan, name=attempt.name, base=attempt.base, instructions=paragraphs(plan.instructions, *approved)
    )
    state.attempt = attempt
    sitting.save()
    try:
        result = await sitting.drive(plan)
    except BadInput:
        state.attempt = None
        raise
    entry = await sitting.entry_for(result)
    state.attempt = None
    idle = result.verdict is Verdict.DONE and not result.iterations
    if not idle:
        state.log_whole(replace(entry, attempt=attempt.name))
        state.branch, state.head = result.worktree.branch, result.head
    if result.verdict is Verdict.ESCALATE:
        await sitting.escalate(result.loop, attempt)
    sitting.save()
    passed = Verdict.OK if sitting.file.card.archetype == "watch" else Verdict.DONE
    if idle:
        # A card that fires every few minutes would otherwise leave a worktree each time.
        clean(sitting.runs, result.run)
        return Ending(passed, "the check passes, so no agent was started")
    return Ending(
        passed if result.verdict is Verdict.DONE else result.verdict, result.summary, result.rule, result
    )
