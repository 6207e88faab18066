"""Burn-down and pipeline cards: works through a list, one item at a time."""

import tempfile
from pathlib import Path

from loopwarden.cards.answers import held_back
from loopwarden.cards.card_run import CardRun, Ending
from loopwarden.cards.checking import findings_file
from loopwarden.cards.state import CardQuestion, load_state
from loopwarden.cards.tries import TRIES, block, work_on
from loopwarden.cards.work_list_run import WorkListRun, open_bench
from loopwarden.driver.model import VerifiedCheck
from loopwarden.driver.preparation import CannotStart
from loopwarden.engine.inbox import InboxItem, item_id
from loopwarden.evidence.quoting import abridged, last_words
from loopwarden.evidence.text import plural
from loopwarden.model.outcomes import Verdict
from loopwarden.text import decode, unix_newlines

PILOT_ITERATIONS = 3
"""An item is never cut in two, so a retry can make it one more."""


async def run_list(sitting: CardRun) -> Ending:
    if held := await held_back(sitting):
        return held
    bench = await open_bench(sitting)
    if sitting.state.attempt is None:  # or else the worktree holds half an iteration
        await _gather(bench)
    ending = None
    while ending is None:
        sitting.require_approval()
        ending = await _step(bench)
        sitting.save()
    return ending


async def _step(bench: WorkListRun) -> Ending | None:
    sitting, state = bench.sitting, bench.sitting.state
    if not (left := state.having("in-progress") or state.having("pending")):
        return await _conclude(bench)
    standing = await bench.report()
    if standing.verdict.halts:
        return await bench.end(await sitting.escalate(standing.loop))
    if state.attempt is None and _is_pilot_over(bench):
        return await _ask_about_the_pilot(bench)
    allowed = standing.contract.max - bench.current.used if standing.contract else TRIES
    halt = await work_on(bench, left[0], allowed)
    return halt and await bench.end(halt)


async def _gather(bench: WorkListRun) -> None:
    file, state = bench.sitting.file, bench.sitting.state
    state.enlist(list(file.card.state.items), "the card")
    if command := file.card.state.items_from:
        state.enlist(await _listed_by(bench, command), "`items_from`")
    if other := findings_file(file):
        findings = load_state(other.state_file, other.card.name).findings
        state.enlist([each.text for each in findings if each.confirmed], f"the findings of {other.card.name}")


async def _listed_by(bench: WorkListRun, command: str) -> list[str]:
    """Standard output alone: a warning is no item. Like `grep`, it may exit 1 to say that there is none."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "items")
        words = ["/bin/sh", "-c", '/bin/sh -c "$1" >"$2"', "sh", command, str(output)]
        ran = await bench.shell.run(words, bench.plan.check_timeout)
        text = decode(output.read_bytes()) if output.exists() and not ran.cut_short else ""
    bench.snapshots().leave_out_products()
    if ran.cut_short or (ran.exit_code and (ran.exit_code > 1 or text or ran.output)):
        raise CannotStart(f"state.items_from: `{command}` {ran.ending}\n{last_words(ran.output)}".rstrip())
    return unix_newlines(text).split("\n")


async def _conclude(bench: WorkListRun) -> Ending | None:
    """Nothing is pending. None if the exit check has brought new items."""
    sitting, state = bench.sitting, bench.sitting.state
    checked = await bench.exit_check()
    # A blocked item from another source fails under some other name, and must not come back under it.
    explained = any(not item.failure for item in state.having("blocked"))
    if (
        sitting.file.card.archetype == "burn-down"
        and not explained
        and await _enlist_failures(bench, checked)
    ):
        return None
    done = checked.result == "pass" and not state.having("blocked")
    standing = await bench.report(done=done)
    if standing.verdict.halts:
        return await bench.end(await sitting.escalate(standing.loop))
    if done:
        return await bench.end(Ending(Verdict.DONE, f"the list is finished: {state.tally()}"))
    summary = f"nothing more can be done: {state.tally()}"
    verdict = Verdict.ESCALATE if state.questions else Verdict.STOP
    if checked.result == "pass":
        return await bench.end(Ending(verdict, summary))
    output = abridged(checked.output, 2000)
    return await bench.end(Ending(verdict, f"{summary}; `{checked.command}` fails", output=output))


async def _enlist_failures(bench: WorkListRun, checked: VerifiedCheck) -> bool:
    state = bench.sitting.state
    failures = checked.objections if checked.vetoed else checked.triage.failures
    for failed in failures if checked.result != "pass" else ():
        for item in state.enlist([failed.id], "the exit check"):
            item.failure, item.detail = True, failed.message
        if (known := state.item(failed.id.strip())) and known.status == "done":
            known.status, known.failure, known.evidence = "pending", True, failed.message
            known.note("the exit check says that it fails")
            # Two items that undo each other would come back for ever.
            if sum(each.item == known.id for each in state.done[bench.current.done_before :]) >= TRIES:
                await block(bench, known, "it was done twice, and fails again", None)
    return bool(state.having("pending"))


def _is_pilot_over(bench: WorkListRun) -> bool:
    file, state = bench.sitting.file, bench.sitting.state
    size = len(state.having("pending")) + len({each.item for each in state.done[bench.current.done_before :]})
    large = size + len(state.having("blocked")) > file.card.state.pilot_over
    return large and state.piloted != file.digest and bench.current.used >= PILOT_ITERATIONS


async def _ask_about_the_pilot(bench: WorkListRun) -> Ending:
    sitting, state, used = bench.sitting, bench.sitting.state, bench.current.used
    summary = f"the pilot is over after {plural(used, 'iteration')}: {state.tally()}"
    touched = [f"{item.status}: {item.id}" for item in state.having("done", "blocked")][-10:]
    asked = InboxItem(
        id=item_id(bench.record.id, "pilot"),
        kind="pilot",
        loop=bench.record.loop,
        summary=f"{sitting.file.card.name}: {summary}. See the work: loopwarden diff {bench.record.id}",
        evidence=touched,
        actions=["approve", "dismiss"],
    )
    await sitting.ask(CardQuestion(asked=asked))
    return Ending(Verdict.ESCALATE, summary, "pilot")
