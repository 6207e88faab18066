"""Works through the list of a burn-down or pipeline card, one item at a time.

An item gets a try, then one retry with the evidence, and then it is blocked.
"""

import asyncio
import tempfile
from pathlib import Path

from msgspec.structs import replace

from loopwarden.cards.card_run import CardResult
from loopwarden.cards.passes import WorkListRun
from loopwarden.cards.plans import attempt_name, budget_left, findings_file, item_plan, with_note
from loopwarden.cards.state import CardQuestion, Counters, DoneEntry, PlanInputs, WorkItem
from loopwarden.driver.active_run import CannotStart
from loopwarden.driver.cleanup import clean
from loopwarden.driver.model import Note, RunPlan, RunResult, VerifiedCheck
from loopwarden.driver.restoring import restore
from loopwarden.engine.inbox import InboxItem, item_id
from loopwarden.errors import BadInput
from loopwarden.evidence.quoting import abridged, last_words, listed
from loopwarden.evidence.text import one_line, plural
from loopwarden.model.outcomes import Verdict
from loopwarden.text import decode, unix_newlines
from loopwarden.workspace.git import git
from loopwarden.workspace.snapshots import NAMESPACE
from loopwarden.workspace.trees import difference

TRIES = 2
PILOT_ITERATIONS = 3
"""A pilot never stops in the middle of an item, so a retry can make it one iteration longer."""
# The next item would run into these rules too, so they halt the list and do not count against an item.
_RULES_THAT_HALT_THE_LIST = ("budget", "infrastructure")


async def run_list(work: WorkListRun) -> CardResult:
    if work.state.attempt is None:  # Otherwise the worktree holds half an iteration.
        await _gather_items(work)
    result = None
    while result is None:
        work.run.require_approval()
        result = await _step(work)
        work.run.save()
    return result


async def _step(work: WorkListRun) -> CardResult | None:
    if not (left := work.state.having("in-progress") or work.state.having("pending")):
        return await _conclude(work)
    status = await work.report()
    if status.verdict.halts:
        return await work.escalate(status.loop)
    if work.state.attempt is None and _is_pilot_over(work):
        return await _ask_about_the_pilot(work)
    allowed = status.contract.max - work.current.used if status.contract else TRIES
    return await _work_on(work, left[0], allowed)


async def _gather_items(work: WorkListRun) -> None:
    work.state.add_items(work.card.state.items, "the card")
    if command := work.card.state.items_from:
        work.state.add_items(await _items_listed_by(work, command), "`items_from`")
    if other := findings_file(work.run.file):
        confirmed = [each.text for each in other.load_state().findings if each.confirmed]
        work.state.add_items(confirmed, f"the findings of {other.card.name}")


async def _items_listed_by(work: WorkListRun, command: str) -> list[str]:
    """Only standard output counts. Like `grep`, the command may exit 1 to say that it found nothing."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "items")
        words = ["/bin/sh", "-c", '/bin/sh -c "$1" >"$2"', "sh", command, str(output)]
        ran = await work.host.shell(words)
        text = decode(output.read_bytes()) if output.exists() and not ran.cut_short else ""
    work.snapshots().leave_out_products()
    if ran.cut_short or (ran.exit_code and (ran.exit_code > 1 or text or ran.output)):
        raise CannotStart(f"state.items_from: `{command}` {ran.ending}\n{last_words(ran.output)}".rstrip())
    return unix_newlines(text).split("\n")


async def _conclude(work: WorkListRun) -> CardResult | None:
    """Runs the exit check once no item is pending. Returns None if its failures are new items."""
    state, checked = work.state, await work.exit_check()
    # A blocked item from another source fails the check under another id, and must not return under that.
    explained = any(not item.failure for item in state.having("blocked"))
    if work.card.archetype == "burn-down" and not explained:
        await _add_failures(work, checked)
        if state.having("pending"):
            return None
    done = checked.result == "pass" and not state.having("blocked")
    if (status := await work.report(done=done)).verdict.halts:
        return await work.escalate(status.loop)
    if done:
        return await work.end(CardResult(Verdict.DONE, f"the list is finished: {state.tally()}"))
    summary, output = f"nothing more can be done: {state.tally()}", ""
    if checked.result != "pass":
        summary, output = f"{summary}; `{checked.command}` fails", abridged(checked.output, 2000)
    verdict = Verdict.ESCALATE if state.questions else Verdict.STOP
    return await work.end(CardResult(verdict, summary, output=output))


async def _add_failures(work: WorkListRun, checked: VerifiedCheck) -> None:
    state, failures = work.state, checked.objections if checked.vetoed else checked.triage.failures
    for failed in failures if checked.result != "pass" else ():
        for item in state.add_items([failed.id], "the exit check"):
            item.failure, item.detail = True, failed.message
        if (known := state.item(failed.id.strip())) and known.status == "done":
            known.status, known.failure, known.evidence = "pending", True, failed.message
            known.note("the exit check says that it fails")
            # Two items that undo each other would come back for ever.
            if _done_in_this_pass(work).count(known.id) >= TRIES:
                await _block(work, known, "it was done twice, and fails again")


def _done_in_this_pass(work: WorkListRun) -> list[str]:
    return [each.item for each in work.state.done[work.current.done_before :]]


def _is_pilot_over(work: WorkListRun) -> bool:
    size = len(work.state.having("pending", "blocked")) + len(set(_done_in_this_pass(work)))
    needs_pilot = size > work.card.state.pilot_over and work.state.piloted != work.run.file.digest
    return needs_pilot and work.current.used >= PILOT_ITERATIONS


async def _ask_about_the_pilot(work: WorkListRun) -> CardResult:
    summary = f"the pilot is over after {plural(work.current.used, 'iteration')}: {work.state.tally()}"
    asked = InboxItem(
        id=item_id(work.record.id, "pilot"),
        kind="pilot",
        loop=work.record.loop,
        summary=f"{work.card.name}: {summary}. See the work: loopwarden diff {work.record.id}",
        evidence=[f"{item.status}: {item.id}" for item in work.state.having("done", "blocked")][-10:],
        actions=["approve", "dismiss"],
    )
    await work.run.ask(CardQuestion(asked=asked))
    return CardResult(Verdict.ESCALATE, summary, "pilot")


async def _work_on(work: WorkListRun, item: WorkItem, allowed: int) -> CardResult | None:
    """Spends at most ``allowed`` iterations on the item. Returns a result if the whole list must wait."""
    run, state = work.run, work.state
    if item.status != "in-progress" or state.attempt is None:
        state.attempt = await _new_attempt(work, item, allowed)
        # A judge needs a change to look at, and another item's work may have left none to make.
        if item.failure and work.card.verification.judge and await _no_longer_fails(work, item):
            state.attempt, item.status = None, "done"
            item.note("it no longer fails")
            state.done.append(DoneEntry(item=item.id, commit=work.record.head))
            return None
    item.status = "in-progress"
    run.save()
    run.listen(Note(f"item {one_line(item.id, 100)}  ({state.tally()})"))
    try:
        result = await _drive_item(work, item, state.attempt)
    except CannotStart as error:
        item.evidence = str(error)
        await _block(work, item, "its check or set-up cannot run")
        return None
    failed = f"a try at {item.id} failed"
    for _ in range(result.iterations - 1):
        work.count_iteration("nothing", failed)
    if result.verdict is Verdict.DONE:
        _record_success(work, item, result)
        return None
    state.attempt, item.status = None, "pending"
    item.note(f"{result.run} failed, and its changes were undone: {result.summary}")
    if result.rule in _RULES_THAT_HALT_THE_LIST:
        return await work.escalate(result.loop)
    item.tries += max(1, result.iterations)
    item.evidence = _evidence(result)
    if item.tries >= TRIES or result.rule == "gate":
        why = result.summary if result.rule != "max-iterations" else "its try and its retry both failed"
        await _block(work, item, why, result)
    else:
        work.count_iteration("nothing", failed)
        await run.release(result, "the item is tried once more")
    return None


async def _new_attempt(work: WorkListRun, item: WorkItem, allowed: int) -> PlanInputs:
    state, card = work.state, work.card
    state.attempts += 1
    others = [each.id for each in state.having("pending", "blocked") if each.failure and each is not item]
    if not (item.failure or card.stages or card.iteration.check):
        others = (await work.exit_check()).failing
    return PlanInputs(
        name=attempt_name(item, state.attempts),
        max=max(1, min(TRIES - item.tries, allowed)),
        budget=budget_left(card, work.current.spent, card.iteration.lanes),
        known=others,
        wake=work.run.wake,
    )


async def _no_longer_fails(work: WorkListRun, item: WorkItem) -> bool:
    checked = await work.exit_check()
    return not checked.vetoed and item.id not in checked.failing


async def _drive_item(work: WorkListRun, item: WorkItem, attempt: PlanInputs) -> RunResult:
    """Leaves the item's work in the list's worktree if it passed, and nothing of it otherwise."""
    run, lanes = work.run, work.card.iteration.lanes
    plan = with_note(item_plan(run.file, item, attempt), work.current.note)
    if lanes > 1:
        results = await _drive_lanes(work, plan, lanes)
    else:
        results = [await run.drive(replace(plan, worktree=work.record.worktree, base="HEAD"))]
        if results[0].verdict is not Verdict.DONE:
            restored = restore(run.runs, results[0].run, 0)
            if restored.weakened:
                files = listed(restored.stayed)
                raise BadInput(f"a commit weakened the check, and no restore undoes a commit: see {files}")
    entries, spent = [await run.entry_for(result, item.id) for result in results], Counters()
    for entry in entries:
        spent.add(entry.spent)
    spent.seconds = max(entry.spent.seconds for entry in entries)
    chosen = await _keep_best_lane(work, item, results) if lanes > 1 else results[0]
    work.state.log(entries)
    work.state.counters.add(spent)
    work.current.spent.add(spent)
    return chosen


async def _drive_lanes(work: WorkListRun, plan: RunPlan, lanes: int) -> list[RunResult]:
    """Runs the plan in several worktrees at once. The results are in the order of the lanes."""
    tasks = []
    for number in range(1, lanes + 1):
        name, variables = f"lane {number} {plan.name}", plan.environment | {"LOOPWARDEN_LANE": str(number)}
        lane = replace(plan, name=name, base=work.record.head, environment=variables)
        tasks.append(asyncio.create_task(work.run.drive(lane)))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.wait(tasks)


async def _keep_best_lane(work: WorkListRun, item: WorkItem, results: list[RunResult]) -> RunResult:
    """Keeps the smallest change that passes the verifier and the judge. If none does, returns the first."""
    root = work.record.worktree.root
    changes = {each.run: difference(root, each.base, each.head) for each in results}
    sizes = {run: change.added + change.removed for run, change in changes.items()}
    passing = [each for each in results if each.verdict is Verdict.DONE]
    chosen = min(passing, key=lambda each: sizes[each.run]) if passing else results[0]
    for number, result in enumerate(results, 1):
        lines = f"{sizes[result.run]} changed lines"
        if result not in passing:
            objections = "; ".join(each.message for each in result.checkpoints[-1].verified.objections)
            why = f"discarded: {objections or result.summary}"
        elif result is chosen:
            why = f"kept: it passes, with {lines}, and no lane that passes has fewer"
        else:
            why = f"discarded: it passes, but with {lines} it is no smaller than the one kept"
        item.note(f"lane {number} ({result.head[:12]}) {why}")
        git(root, "update-ref", f"{NAMESPACE}/{work.record.id}/{result.run}", result.head)
        if result is not chosen:
            await work.run.release(result, "this lane was discarded")
        clean(work.run.runs, result.run, branch=True)
    if not passing:
        return chosen
    _, head = work.snapshots().restore(chosen.head, work.record.head, f"Keep the best lane: {chosen.run}")
    return replace(chosen, head=head)


def _record_success(work: WorkListRun, item: WorkItem, result: RunResult) -> None:
    stage = passed.name if (passed := work.card.stage_after(item.stage)) else None
    if result.head != work.record.head:
        work.advance(result.head)
    if result.iterations:
        work.count_iteration("done", f"{item.id} is done")
    work.state.attempt = None
    work.state.done.append(DoneEntry(item=item.id, stage=stage, commit=result.head))
    item.stage += bool(work.card.stages)
    item.status = "pending" if item.stage < len(work.card.stages) else "done"
    item.tries, item.evidence = 0, ""
    how = f"passed in {result.run}" if result.iterations else "passed with no change"
    item.note(f"{stage} {how}" if stage else how)


async def _block(work: WorkListRun, item: WorkItem, why: str, result: RunResult | None = None) -> None:
    gate = await work.run.gate_of(result) if result else None
    work.state.attempt, item.status = None, "blocked"
    item.note(f"blocked: {why}")
    work.count_iteration("blocked", f"{item.id} is blocked")
    asked = InboxItem(
        id=item_id(work.record.id, item.id, work.state.attempts),
        kind="gate" if gate else "blocked",
        loop=result.loop if result else work.record.loop,
        summary=f"{work.card.name}: {one_line(item.id, 200)} is blocked: {why}",
        evidence=[item.evidence],
        actions=["approve", "retry", "dismiss"] if gate else ["retry", "dismiss"],
    )
    await work.run.ask(CardQuestion(asked=asked, item=item.id, gate=gate))


def _evidence(result: RunResult) -> str:
    last = result.checkpoints[-1]
    lines = [*last.faults, *(each.message for each in last.verified.objections)]
    if not last.verified.vetoed:
        lines += [f"{each.id}: {each.message}" for each in last.verified.triage.failures[:10]]
    if last.agent_said:
        lines.append(f"The agent said: {last.agent_said}")
    return "\n".join([*lines, f"$ {last.verified.command}", abridged(last.verified.output, 3000)])
