"""Works on one item: a try, one retry with the evidence, and then it is blocked."""

from msgspec.structs import replace

from loopwarden.cards import lanes
from loopwarden.cards.answers import IS_BLOCKED
from loopwarden.cards.card_run import Ending
from loopwarden.cards.plans import attempt_name, budget_left, item_plan
from loopwarden.cards.state import CardQuestion, Counters, Done, Item, PlanInputs
from loopwarden.cards.work_list_run import WorkListRun
from loopwarden.driver.model import RunResult
from loopwarden.driver.preparation import CannotStart
from loopwarden.driver.restoring import restore
from loopwarden.engine.inbox import InboxItem, item_id
from loopwarden.errors import BadInput
from loopwarden.evidence.quoting import abridged, listed
from loopwarden.evidence.text import one_line
from loopwarden.model.outcomes import Verdict

TRIES = 2
# The next item would meet these too, so they halt the list and are not held against this one.
_OF_THE_WHOLE_LIST = ("budget", "infrastructure")


async def work_on(bench: WorkListRun, item: Item, allowed: int) -> Ending | None:
    """At most ``allowed`` iterations. Gives an ending if the whole list has to wait."""
    sitting, state = bench.sitting, bench.sitting.state
    if item.status != "in-progress" or state.attempt is None:
        state.attempt = await _new_attempt(bench, item, allowed)
        if item.failure and sitting.file.card.verification.judge and await _is_mended(bench, item):
            return None
    item.status = "in-progress"
    sitting.save()
    sitting.say(f"item {one_line(item.id, 100)}  ({state.tally()})")
    try:
        result = await _drive(bench, item, state.attempt)
    except CannotStart as error:
        item.evidence = str(error)
        await block(bench, item, "its check or set-up cannot run", None)
        return None
    for _ in range(result.iterations - 1):
        bench.count("nothing", f"a try at {item.id} failed")
    if result.verdict is Verdict.DONE:
        _succeed(bench, item, result)
        return None
    state.attempt, item.status = None, "pending"
    item.note(f"{result.run} failed, and its changes were undone: {result.summary}")
    if result.rule in _OF_THE_WHOLE_LIST:
        return await sitting.escalate(result.loop)
    item.tries += max(1, result.iterations)
    item.evidence = _evidence(result)
    if item.tries >= TRIES or result.rule == "gate":
        why = result.summary if result.rule != "max-iterations" else "its try and its retry both failed"
        await block(bench, item, why, result)
    else:
        bench.count("nothing", f"a try at {item.id} failed")
        await sitting.put_aside(result, "the item is tried once more")
    return None


async def _new_attempt(bench: WorkListRun, item: Item, allowed: int) -> PlanInputs:
    state, card = bench.sitting.state, bench.sitting.file.card
    state.attempts += 1
    others = [each.id for each in state.having("pending", "blocked") if each.failure and each is not item]
    if not (item.failure or card.stages or card.iteration.check):
        others = (await bench.exit_check()).failing
    return PlanInputs(
        name=attempt_name(item, state.attempts),
        max=max(1, min(TRIES - item.tries, allowed)),
        budget=budget_left(card, bench.current.spent, card.iteration.lanes),
        known=others,
        wake=bench.sitting.wake,
    )


async def _is_mended(bench: WorkListRun, item: Item) -> bool:
    """A judge wants a change to look at, and another item's work may have left none to make."""
    checked = await bench.exit_check()
    if checked.vetoed or item.id in checked.failing:
        return False
    state = bench.sitting.state
    state.attempt, item.status = None, "done"
    item.note("it no longer fails")
    state.done.append(Done(item=item.id, commit=bench.record.head))
    return True


async def _drive(bench: WorkListRun, item: Item, attempt: PlanInputs) -> RunResult:
    """Afterwards the list's worktree holds the item's work if that passed, and nothing of it otherwise."""
    sitting = bench.sitting
    plan, width = item_plan(sitting.file, item, attempt), sitting.file.card.iteration.lanes
    if width > 1:
        results = await lanes.race(bench, plan, width)
    else:
        results = [await sitting.drive(replace(plan, worktree=bench.record.worktree, base="HEAD"))]
        if results[0].verdict is not Verdict.DONE:
            restored = restore(sitting.runs, results[0].run, 0)
            if restored.weakened:
                files = listed(restored.stayed)
                raise BadInput(f"a commit weakened the check, and no restore undoes a commit: see {files}")
    entries = [await sitting.entry_for(result, item.id) for result in results]
    spent = Counters()
    for entry in entries:
        spent.add(entry.spent)
    spent.seconds = max(entry.spent.seconds for entry in entries)
    chosen = await lanes.choose(bench, item, results) if width > 1 else results[0]
    sitting.state.log(entries)
    sitting.state.counters.add(spent)
    bench.current.spent.add(spent)
    return chosen


def _succeed(bench: WorkListRun, item: Item, result: RunResult) -> None:
    state, card = bench.sitting.state, bench.sitting.file.card
    stage = passed.name if (passed := card.stage_after(item.stage)) else None
    if result.head != bench.record.head:
        bench.advance(result.head)
    if result.iterations:
        bench.count("done", f"{item.id} is done")
    state.attempt = None
    state.done.append(Done(item=item.id, stage=stage, commit=result.head))
    item.stage += bool(card.stages)
    item.status = "pending" if item.stage < len(card.stages) else "done"
    item.tries, item.evidence = 0, ""
    how = f"passed in {result.run}" if result.iterations else "passed with no change"
    item.note(f"{stage} {how}" if stage else how)


async def block(bench: WorkListRun, item: Item, why: str, result: RunResult | None) -> None:
    sitting, gated = bench.sitting, result is not None and result.rule == "gate"
    sitting.state.attempt, item.status = None, "blocked"
    item.note(f"blocked: {why}")
    bench.count("blocked", f"{item.id} is blocked")
    asked = InboxItem(
        id=item_id(bench.record.id, item.id, sitting.state.attempts),
        kind="gate" if gated else "blocked",
        loop=result.loop if result else bench.record.loop,
        summary=f"{sitting.file.card.name}: {one_line(item.id, 200)}{IS_BLOCKED}{why}",
        evidence=[item.evidence],
        actions=["approve", "retry", "dismiss"] if gated else ["retry", "dismiss"],
        report=result.report if result else None,
    )
    await sitting.ask(CardQuestion(asked=asked, item=item.id))


def _evidence(result: RunResult) -> str:
    last = result.checkpoints[-1]
    lines = [*last.faults, *(each.message for each in last.verified.objections)]
    if not last.verified.vetoed:
        lines += [f"{each.id}: {each.message}" for each in last.verified.triage.failures[:10]]
    if last.agent_said:
        lines.append(f"The agent said: {last.agent_said}")
    return "\n".join([*lines, f"$ {last.verified.command}", abridged(last.verified.output, 3000)])
