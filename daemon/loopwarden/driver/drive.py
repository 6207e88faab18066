"""Drives one plan to its end, in a new run or by resuming an earlier one."""

import asyncio
import signal
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from loopwarden.client import Client
from loopwarden.driver.agent import launch_of
from loopwarden.driver.cleanup import discard, prune
from loopwarden.driver.daemon_api import DaemonApi, loop_status
from loopwarden.driver.iterations import Iterations
from loopwarden.driver.model import Approver, Checkpoint, Listener, Note, RunPlan, RunResult, RunStarted
from loopwarden.driver.preparation import (
    StartingPoint,
    locate_agent,
    original_tree_warning,
    preflight,
    prepare,
    run_required,
    shell_for,
)
from loopwarden.driver.records import RunRecord, Runs
from loopwarden.driver.restoring import after_work_in_place, before_work_in_place
from loopwarden.driver.shell import Shell
from loopwarden.driver.verification import Rebuilder, Verifier
from loopwarden.errors import BadInput, UsageError
from loopwarden.evidence.quoting import last_words
from loopwarden.evidence.tamper.lost_tests import doubts
from loopwarden.model.outcomes import Verdict
from loopwarden.model.status import LoopStatus
from loopwarden.settings import Settings
from loopwarden.workspace.processes import end_tagged
from loopwarden.workspace.snapshots import Snapshots
from loopwarden.workspace.trees import patch, shortened

T = TypeVar("T")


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
    with runs.holding(record):
        listen(
            RunStarted(run=record.id, loop=record.loop, worktree=record.worktree, resumed=earlier is not None)
        )
        if earlier and end_tagged(record.tag):
            listen(Note("ended what the interrupted run had left running"))
        try:
            daemon = DaemonApi(client, plan, record)
            loop = await _prepare_loop(plan, settings, start, record, daemon, listen, approve)
            status = await loop.run()
        except BadInput:
            if not record.checkpoints and not record.unsent:
                discard(runs, record)
            raise
        return await _finish(loop, status)


def resumable(plan: RunPlan, runs: Runs, client: Client) -> RunRecord | None:
    """Finds the earlier run that was interrupted, or whose verdict a person lifted or overrides."""
    record = None if plan.fresh else runs.latest_of(plan)
    if record and (record.verdict is Verdict.DONE or (record.prepared and not record.worktree.exists())):
        record = None
    if record and record.checkpoints:
        status = loop_status(client, record.loop)
        lifted = status.verdict in (Verdict.OK, Verdict.WARN)
        if status.contract and (record.verdict is None or lifted or plan.override is not None):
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


async def _prepare_loop(
    plan: RunPlan,
    settings: Settings,
    start: StartingPoint,
    record: RunRecord,
    daemon: DaemonApi,
    listen: Listener,
    approve: Approver | None,
) -> Iterations:
    runs = Runs(settings.state_dir)
    shell = shell_for(plan, start, record, settings.state_dir)
    for warning in start.warnings:
        listen(Note(warning, warning=True))
    record.notes = list(dict.fromkeys([*record.notes, *start.warnings]))
    runs.save(record)
    if record.prepared:
        snapshots = Snapshots(record.worktree, record.id)
    else:
        snapshots = await prepare(plan, start, record, shell, listen, settings.state_dir)
        record.prepared = True
    if not record.worktree.branch:
        for warning in before_work_in_place(runs, record, snapshots):
            listen(Note(warning, warning=True))
    elif record.verdict is not None:  # A person may have worked in the worktree since the run ended.
        snapshots.pin_work(record.head)
    rebuilder = Rebuilder(
        plan=plan, record=record, copies=start.copies, shell=shell, snapshots=snapshots, listen=listen
    )
    rebuilder.put_back()
    await run_required("the entry criterion", plan.entry, shell, plan.check_timeout)
    if plan.override is not None and plan.max > record.max:
        await daemon.extend(plan.max, plan.override)
        record.notes.append(f"the maximum was raised from {record.max} to {plan.max}: {plan.override}")
    record.verdict = None
    loop = Iterations(
        plan=plan,
        record=record,
        runs=runs,
        launch=locate_agent(launch_of(plan, runs.folder(record.id)), plan.folder, shell.folder),
        shell=shell,
        snapshots=snapshots,
        verifier=Verifier(plan, record, shell, settings.triage.compiled(), approve),
        rebuilder=rebuilder,
        daemon=daemon,
        listen=listen,
    )
    if record.worktree.branch and (link := original_tree_warning(start.repository, plan, shell.folder)):
        loop.warn(link)
    runs.save(record)
    return loop


async def _finish(loop: Iterations, status: LoopStatus) -> RunResult:
    plan, record = loop.plan, loop.record
    last = record.checkpoints[-1]
    # Anyone can send the daemon a passing check, so `done` counts only if the check passed here too.
    confirmed = status.verdict.halts or (status.verdict is Verdict.DONE and last.verified.result == "pass")
    verdict = status.verdict if confirmed else Verdict.STOP
    if verdict is Verdict.DONE and last.number:
        _warn_of_doubts(loop, last)
    for warning in after_work_in_place(loop.runs, record):
        loop.warn(warning)
    record.verdict = verdict
    loop.runs.save(record)
    if failure := await run_final_command(plan, record, loop.shell, verdict, status.rule, status.report):
        loop.warn(failure)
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


async def run_final_command(
    plan: RunPlan,
    record: RunRecord,
    shell: Shell,
    verdict: Verdict,
    rule: str | None,
    report: str | None = None,
) -> str | None:
    """Runs ``on_success`` or ``on_fail``. Returns a warning if the command fails."""
    if not (command := plan.on_success if verdict is Verdict.DONE else plan.on_fail):
        return None
    values = {"VERDICT": verdict, "RULE": rule, "BRANCH": record.worktree.branch, "REPORT": report}
    variables = {f"LOOPWARDEN_{name}": value or "" for name, value in values.items()}
    ran = await shell.run(command, plan.check_timeout, environment=variables)
    return f"`{command}` {ran.ending}: {last_words(ran.output, 300)}" if ran.failed else None


def _warn_of_doubts(loop: Iterations, last: Checkpoint) -> None:
    record = loop.record
    if not last.changed.files:
        loop.warn(
            "the check began to pass with no change to the branch: it is flaky, or rests on other files"
        )
    diff = shortened(patch(record.worktree.root, record.base, last.commit))
    for doubt in doubts(record.checkpoints[0].verified, last.verified, diff):
        loop.warn(doubt)


def until_interrupted(work: Coroutine[Any, Any, T]) -> T:
    """Runs ``work``. Ctrl-C, SIGTERM or a closed terminal cancels it, and then raises KeyboardInterrupt."""

    async def cancel_on_signals() -> T:
        task = asyncio.ensure_future(work)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # `nohup` asks for SIGHUP to be ignored.
            if signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(
                    number, lambda: task.cancelling() or task.cancel()
                )
        return await task

    try:
        return asyncio.run(cancel_on_signals())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
