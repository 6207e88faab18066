"""Sends one item to several worktrees at once, and keeps exactly one result."""

import asyncio

from msgspec.structs import replace

from loopwarden.cards.state import Item
from loopwarden.cards.work_list_run import WorkListRun
from loopwarden.driver.cleanup import clean
from loopwarden.driver.model import RunPlan, RunResult
from loopwarden.model.outcomes import Verdict
from loopwarden.workspace.git import git
from loopwarden.workspace.snapshots import NAMESPACE
from loopwarden.workspace.trees import difference


async def race(bench: WorkListRun, plan: RunPlan, lanes: int) -> list[RunResult]:
    """In the order of the lanes."""
    plans = [
        replace(
            plan,
            name=f"lane {number} {plan.name}",
            base=bench.record.head,
            environment=plan.environment | {"LOOPWARDEN_LANE": str(number)},
        )
        for number in range(1, lanes + 1)
    ]
    tasks = [asyncio.create_task(bench.sitting.drive(each)) for each in plans]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.wait(tasks)


async def choose(bench: WorkListRun, item: Item, results: list[RunResult]) -> RunResult:
    """The smallest change that passes the verifier and the judge. If none does, the first."""
    sizes = {each.run: _size(bench, each) for each in results}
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
        git(
            bench.record.worktree.root,
            "update-ref",
            f"{NAMESPACE}/{bench.record.id}/{result.run}",
            result.head,
        )
        if result is not chosen:
            await bench.sitting.put_aside(result, "this lane was discarded")
        clean(bench.sitting.runs, result.run, branch=True)
    if not passing:
        return chosen
    _, head = bench.snapshots().restore(chosen.head, bench.record.head, f"Keep the best lane: {chosen.run}")
    return replace(chosen, head=head)


def _size(bench: WorkListRun, result: RunResult) -> int:
    changed = difference(bench.record.worktree.root, result.base, result.head)
    return changed.added + changed.removed
