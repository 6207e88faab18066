"""Drives one plan to its end, or carries on the run of it that was interrupted."""

import asyncio
import os
import signal
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from loopwarden.client import Client
from loopwarden.driver.agent import Launch, launch_of
from loopwarden.driver.cleanup import discard, prune
from loopwarden.driver.daemon_api import DaemonApi
from loopwarden.driver.iterations import Iterations
from loopwarden.driver.lost_tests import doubts
from loopwarden.driver.model import Approver, Checkpoint, Listener, Note, RunPlan, RunResult, RunStarted
from loopwarden.driver.preparation import (
    CannotStart,
    StartingPoint,
    original_tree_warning,
    preflight,
    prepare,
    run_required,
)
from loopwarden.driver.records import RunRecord, Runs
from loopwarden.driver.restoring import after_work_in_place, before_work_in_place
from loopwarden.driver.shell import SecretMask, Shell
from loopwarden.driver.verification import Rebuilder, Verifier
from loopwarden.errors import BadInput, UsageError
from loopwarden.evidence.quoting import last_words
from loopwarden.model.outcomes import Verdict
from loopwarden.model.status import LoopStatus
from loopwarden.settings import Settings
from loopwarden.workspace.processes import end_tagged
from loopwarden.workspace.snapshots import Snapshots
from loopwarden.workspace.trees import patch, shortened

T = TypeVar("T")


def until_interrupted(work: Coroutine[Any, Any, T]) -> T:
    """Raises KeyboardInterrupt after Ctrl-C, SIGTERM or a closed terminal, once the agent has been ended."""

    async def guarded() -> T:
        task = asyncio.ensure_future(work)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # `nohup` asks for SIGHUP to be ignored.
            if signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(
                    number, lambda: task.cancelling() or task.cancel()
                )
        return await task

    try:
        return asyncio.run(guarded())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


async def drive(
    plan: RunPlan,
    settings: Settings,
    *,
    client: Client | None = None,
    listen: Listener = lambda progress: None,
    approve: Approver | None = None,
) -> RunResult:
    """Raises a LoopwardenError if the loop cannot start. Cancelled, it ends the agent and can be resumed.

    Several plans can be driven at once. Git is waited for in the event loop, so this is not for the daemon's.
    """
    found = preflight(plan, settings)
    client = client or Client(settings.state_dir)
    runs = Runs(settings.state_dir)
    client.get("/v1/daemon")
    prune(runs, settings.retention.loops)
    earlier = resumable(plan, runs, client)
    record = earlier or runs.new(plan, found.repository, found.base)
    with runs.holding(record):
        listen(
            RunStarted(run=record.id, loop=record.loop, worktree=record.worktree, resumed=earlier is not None)
        )
        if earlier and end_tagged(record.tag):
            listen(Note("ended what the interrupted run had left running"))
        try:
            loop = await _enter(
                plan, settings, found, record, DaemonApi(client, plan, record), listen, approve
            )
            standing = await loop.to_the_end()
        except BadInput:
            if not record.checkpoints and not record.unsent:
                discard(runs, record)
            raise
        return await _finish(loop, standing)


def resumable(plan: RunPlan, runs: Runs, client: Client) -> RunRecord | None:
    """The run that this plan carries on: it was interrupted, or a person lifts or overrides its end."""
    record = None if plan.fresh else runs.latest_of(plan)
    if record and (record.verdict is Verdict.DONE or (record.prepared and not record.worktree.exists())):
        record = None
    if record and record.checkpoints:
        standing = client.get("/v1/check", loop=record.loop)
        lifted = standing["verdict"] in (Verdict.OK, Verdict.WARN)
        if standing["contract"] and (record.verdict is None or lifted or plan.override is not None):
            record.max = standing["contract"]["max"]
            _check_maximum(plan, record)
            return record
        record = None
    if plan.override is not None:
        raise UsageError("there is nothing to override: no earlier run of the same command can go on")
    return record


def _check_maximum(plan: RunPlan, record: RunRecord) -> None:
    if plan.override is None and plan.max > record.max:
        raise UsageError(f"{record.id} has a maximum of {record.max}; give --override REASON, or --fresh")
    # An interrupted run may have had its override already.
    if plan.override is not None and plan.max <= record.max and record.verdict is not None:
        raise UsageError(f"an override needs a higher maximum than the {record.max} of {record.id}")


async def _enter(
    plan: RunPlan,
    settings: Settings,
    found: StartingPoint,
    record: RunRecord,
    warden: DaemonApi,
    listen: Listener,
    approve: Approver | None,
) -> Iterations:
    runs = Runs(settings.state_dir)
    variables = {
        **plan.environment,
        "LOOPWARDEN_STATE_DIR": str(settings.state_dir),
        "LOOPWARDEN_RUN": record.id,
    }
    mask = SecretMask(found.repository / path for path in (*found.copies, str(found.inside / ".env")))
    shell = Shell(record.worktree.root / found.inside, variables, record.tag, mask)
    for warning in found.warnings:
        listen(Note(warning, warning=True))
    record.notes = list(dict.fromkeys([*record.notes, *found.warnings]))
    runs.save(record)
    if record.prepared:
        snapshots = Snapshots(record.worktree, record.id)
    else:
        snapshots = await prepare(plan, found, record, shell, listen, settings.state_dir)
        record.prepared = True
    if not record.worktree.branch:
        for warning in before_work_in_place(runs, record, snapshots):
            listen(Note(warning, warning=True))
    elif record.verdict is not None:  # a person may have worked in the worktree since the run ended
        snapshots.pin_work(record.head)
    rebuilder = Rebuilder(
        plan=plan, record=record, copies=found.copies, shell=shell, snapshots=snapshots, listen=listen
    )
    rebuilder.put_back()
    await run_required("the entry criterion", plan.entry, shell, plan.check_timeout)
    if plan.override is not None and plan.max > record.max:
        await warden.extend(plan.max, plan.override)
        record.notes.append(f"the maximum was raised from {record.max} to {plan.max}: {plan.override}")
    record.verdict = None
    loop = Iterations(
        plan=plan,
        record=record,
        runs=runs,
        launch=_located(launch_of(plan, runs.folder(record.id)), plan.folder, shell.folder),
        shell=shell,
        snapshots=snapshots,
        verifier=Verifier(plan, record, shell, settings.triage.compiled(), approve),
        rebuilder=rebuilder,
        warden=warden,
        listen=listen,
    )
    if record.worktree.branch and (tie := original_tree_warning(found.repository, plan, shell.folder)):
        loop.warn(tie)
    runs.save(record)
    return loop


def _located(launch: Launch, original: Path, folder: Path) -> Launch:
    """An agent named by a relative path is the worktree's copy of it, or else the user's."""
    program, *arguments = launch.command
    if os.sep not in program or (folder / program).exists():
        return launch
    if not (original / program).exists():
        raise CannotStart(f"the agent {program!r} was not found, also after the set-up")
    return replace(launch, command=(str(original / program), *arguments))


async def _finish(loop: Iterations, standing: LoopStatus) -> RunResult:
    plan, record = loop.plan, loop.record
    last = record.checkpoints[-1]
    # Anyone can send a passing check. Only the one that was run here makes a success.
    ruled = standing.verdict.halts or (standing.verdict is Verdict.DONE and last.verified.result == "pass")
    verdict = standing.verdict if ruled else Verdict.STOP
    if verdict is Verdict.DONE and last.number:
        _point_out_doubts(loop, last)
    for warning in after_work_in_place(loop.runs, record):
        loop.warn(warning)
    record.verdict = verdict
    loop.runs.save(record)
    if command := plan.on_success if verdict is Verdict.DONE else plan.on_fail:
        told = {
            "VERDICT": verdict,
            "RULE": standing.rule,
            "BRANCH": record.worktree.branch,
            "REPORT": standing.report,
        }
        variables = {f"LOOPWARDEN_{name}": value or "" for name, value in told.items()}
        ran = await loop.shell.run(command, plan.check_timeout, environment=variables)
        if ran.exit_code or ran.cut_short:
            loop.warn(f"`{command}` {ran.ending}: {last_words(ran.output, 300)}")
    return RunResult(
        run=record.id,
        loop=record.loop,
        verdict=verdict,
        rule=standing.rule,
        summary=standing.summary if ruled else "the loop is at its end, and the check has not truly passed",
        next=standing.next,
        report=standing.report,
        worktree=record.worktree,
        base=record.base,
        head=record.head,
        checkpoints=tuple(record.checkpoints),
        best=record.best,
        notes=tuple(record.notes),
        seconds=time.time() - record.started,
    )


def _point_out_doubts(loop: Iterations, last: Checkpoint) -> None:
    record = loop.record
    if not last.changed.files:
        loop.warn(
            "the check began to pass with no change to the branch: it is flaky, or rests on other files"
        )
    diff = shortened(patch(record.worktree.root, record.base, last.commit))
    for doubt in doubts(record.checkpoints[0].verified, last.verified, diff):
        loop.warn(doubt)
