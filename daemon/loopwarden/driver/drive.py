"""Drives one plan to its end, in a new run or by resuming an earlier one."""

import asyncio
import os
import signal
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from loopwarden.client import Client
from loopwarden.driver.active_run import ActiveRun, CannotStart
from loopwarden.driver.agent import launch_in
from loopwarden.driver.cleanup import discard, prune
from loopwarden.driver.daemon_api import done_if_met, is_met, loop_status
from loopwarden.driver.iterations import Iterations
from loopwarden.driver.model import Approver, Checkpoint, Listener, Note, RunPlan, RunResult, RunStarted
from loopwarden.driver.preparation import original_tree_warning, preflight, prepare
from loopwarden.driver.records import RunRecord, Runs
from loopwarden.driver.restoring import after_work_in_place, before_work_in_place
from loopwarden.driver.verification import undo_unfinished_rebuild
from loopwarden.errors import BadInput, UsageError
from loopwarden.evidence.tamper.lost_tests import doubts
from loopwarden.model.outcomes import Verdict
from loopwarden.model.status import LoopStatus
from loopwarden.settings import Settings
from loopwarden.workspace.commands import end_tagged
from loopwarden.workspace.snapshots import Snapshots
from loopwarden.workspace.trees import shortened

T = TypeVar("T")

_PARENT_POLL_SECONDS = 0.5


async def drive(
    plan: RunPlan,
    settings: Settings,
    *,
    client: Client | None = None,
    listen: Listener = lambda progress: None,
    approve: Approver | None = None,
) -> RunResult:
    """Raises a LoopwardenError if the loop cannot start. If cancelled, it ends the agent and can be resumed.

    Several plans can be driven at once. Git blocks the event loop, so never call this in the daemon's.
    """
    start = preflight(plan, settings)
    client = client or Client(settings.state_dir)
    runs = Runs(settings.state_dir)
    client.daemon()  # Fail before creating anything if no daemon can be reached.
    prune(runs, settings.retention.loops)
    earlier = resumable(plan, runs, client)
    record = earlier or runs.new(plan, start.repository, start.base)
    run = ActiveRun(plan, start, record, settings, client, listen, approve)
    with runs.holding(record):
        listen(RunStarted(run=record.id, loop=record.loop, worktree=record.worktree, resumed=bool(earlier)))
        if earlier and end_tagged(record.tag):
            listen(Note("ended what the interrupted run had left running"))
        return await run.reporting_its_end(_work(run))


async def _work(run: ActiveRun) -> RunResult:
    record = run.record
    try:
        if record.checkpoints:
            await run.daemon.announce()
        iterations = await _prepare_iterations(run)
        status = await iterations.until_ended()
    except BadInput:
        if not record.checkpoints and not record.unsent:
            discard(run.runs, record)
        raise
    return await _finish(run, status)


def resumable(plan: RunPlan, runs: Runs, client: Client) -> RunRecord | None:
    """Finds the earlier run that was interrupted, or whose verdict a person lifted or overrides."""
    record = None if plan.fresh else runs.latest_of(plan)
    if record and (record.verdict is Verdict.DONE or (record.prepared and not record.worktree.exists())):
        record = None
    if record and record.checkpoints:
        status = done_if_met(loop_status(client, record.loop))
        # Only `on_success` is left to do, unless a person has restored a checkpoint that did not pass.
        undelivered = is_met(status) and record.checkpoints[record.current].verdict is Verdict.DONE
        goes_on = undelivered or status.verdict in (Verdict.OK, Verdict.WARN)
        if status.contract and (record.verdict is None or goes_on or plan.override is not None):
            record.max = status.contract.max
            _check_maximum(plan, record)
            return record
        record = None
    if plan.override is not None:
        raise UsageError("there is nothing to override: no earlier run of the same command can go on")
    return record


def _check_maximum(plan: RunPlan, record: RunRecord) -> None:
    if plan.override is None and plan.max > record.max:
        raise UsageError(f"{record.id} has a maximum of {record.max}; give --override REASON, or --fresh")
    # An interrupted run may already have applied its override.
    if plan.override is not None and plan.max <= record.max and record.verdict is not None:
        raise UsageError(f"an override needs a higher maximum than the {record.max} of {record.id}")


async def _prepare_iterations(run: ActiveRun) -> Iterations:
    plan, record, worktree = run.plan, run.record, run.record.worktree
    for warning in run.start.warnings:
        run.warn(warning)
    run.save()
    snapshots = Snapshots(worktree, record.id) if record.prepared else await prepare(run)
    record.prepared = True
    if not worktree.branch:
        for warning in before_work_in_place(run.runs, record, snapshots):
            run.listen(Note(warning, warning=True))
    elif record.verdict is not None:  # A person may have worked in the worktree since the run ended.
        snapshots.pin_work(record.head)
    undo_unfinished_rebuild(worktree)
    await run.check_entry()
    if plan.override is not None and plan.max > record.max:
        await run.daemon.extend(plan.max, plan.override)
        record.notes.append(f"the maximum was raised from {record.max} to {plan.max}: {plan.override}")
    record.verdict = None
    launch, program = launch_in(run), plan.agent[0]
    if os.sep in program and not any((folder / program).exists() for folder in (run.folder, plan.folder)):
        raise CannotStart(f"the agent {program!r} was not found, also after the set-up")
    if worktree.branch and (link := original_tree_warning(run.start.repository, plan, run.folder)):
        run.warn(link)
    run.save()
    return Iterations(run, launch, snapshots)


async def _finish(run: ActiveRun, status: LoopStatus) -> RunResult:
    record = run.record
    last = record.checkpoints[-1]
    # Anyone can send the daemon a passing check, so `done` counts only if the check passed here too.
    confirmed = status.verdict.halts or (status.verdict is Verdict.DONE and last.verified.result == "pass")
    verdict = status.verdict if confirmed else Verdict.STOP
    if verdict is Verdict.DONE and last.number:
        _warn_of_doubts(run, last)
    for warning in after_work_in_place(run.runs, record):
        run.warn(warning)
    # A run that is cut short during `on_success` has no verdict yet, so it can be resumed.
    record.verdict = None if verdict is Verdict.DONE and run.plan.on_success else verdict
    run.save()
    if finished := await run.run_final_command(verdict, status.rule, status.report):
        status = finished
        record.verdict = verdict = finished.verdict
        run.save()
    return RunResult(
        run=record.id,
        loop=record.loop,
        verdict=verdict,
        rule=status.rule,
        summary=status.summary if confirmed else "the loop is at its end, and the check has not truly passed",
        next=status.next,
        report=status.report,
        worktree=record.worktree,
        base=record.base,
        head=record.head,
        checkpoints=tuple(record.checkpoints),
        best=record.best,
        notes=tuple(record.notes),
        seconds=time.time() - record.started,
    )


def _warn_of_doubts(run: ActiveRun, last: Checkpoint) -> None:
    if not last.changed.files:
        run.warn("the check began to pass with no change to the branch: it is flaky, or rests on other files")
    baseline, diff = run.record.checkpoints[0], shortened(run.diff_up_to(last.commit))
    for doubt in doubts(baseline.verified, last.verified, diff):
        run.warn(doubt)


def until_interrupted(work: Coroutine[Any, Any, T], ends_with_parent: bool = False) -> T:
    """Runs ``work``. Ctrl-C, SIGTERM or a closed terminal cancels it, and then raises KeyboardInterrupt."""
    parent = os.getppid()

    async def cancel_on_signals() -> T:
        task, loop = asyncio.ensure_future(work), asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # `nohup` asks for SIGHUP to be ignored.
                loop.add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        while ends_with_parent and not task.done() and not task.cancelling():
            if os.getppid() != parent:
                task.cancel()
            await asyncio.wait([task], timeout=_PARENT_POLL_SECONDS)
        return await task

    try:
        return asyncio.run(cancel_on_signals())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
