"""The loop itself: agent, snapshot, check, verdict. Each step is on record before the next begins."""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from loopwarden.driver.agent import Launch, finding, iteration_prompt, outage_in, run_agent
from loopwarden.driver.daemon_api import DaemonApi
from loopwarden.driver.model import (
    Checkpoint,
    CheckpointReached,
    Listener,
    Note,
    RunPlan,
    VerifiedCheck,
    changes,
    is_tampered,
    ran_no_test,
    trend_between,
)
from loopwarden.driver.preparation import HINT, CannotStart
from loopwarden.driver.records import AgentTurn, RunRecord, Runs
from loopwarden.driver.restoring import roll_back
from loopwarden.driver.shell import Shell
from loopwarden.driver.verification import BESIDE_THE_BRANCH, Rebuilder, Verifier
from loopwarden.errors import BadInput
from loopwarden.evidence.quoting import abridged, duration, listed
from loopwarden.evidence.text import one_line
from loopwarden.model.outcomes import Verdict
from loopwarden.model.status import LoopStatus
from loopwarden.model.triage import Failed
from loopwarden.tracking.progress import UNFINISHED, headline
from loopwarden.workspace.snapshots import Snapshots
from loopwarden.workspace.trees import difference, patch

_INTERRUPTED = (
    "An agent was interrupted in this iteration. What it had changed by then is still in the files."
)
_RECOVERIES = {
    "rollback": "The files were rolled back to how they were at checkpoint {best}. Take another approach.",
    "replan": "Before you edit, read the failure again and write a plan unlike all that was tried.",
}
_LONGEST_BACKOFF = 4 * 3600
_TICK = 0.01


@dataclass(frozen=True, kw_only=True)
class Iterations:
    plan: RunPlan
    record: RunRecord
    runs: Runs
    launch: Launch
    shell: Shell
    snapshots: Snapshots
    verifier: Verifier
    rebuilder: Rebuilder
    warden: DaemonApi
    listen: Listener

    async def to_the_end(self) -> LoopStatus:
        record = self.record
        if not record.checkpoints and not record.unsent:
            await self._baseline()
        while True:
            if record.unsent:
                await self._send(record.unsent)
            standing = await self.warden.standing()
            record.max = standing.contract.max if standing.contract else record.max
            if record.turn is None and (standing.verdict.halts or standing.verdict is Verdict.DONE):
                if not await self._recover(standing):
                    return standing
            elif standing.verdict is Verdict.DONE or len(record.checkpoints) > record.max:
                return standing
            else:
                await self._iterate(standing)

    def warn(self, text: str) -> None:
        if text not in self.record.notes:
            self.record.notes.append(text)
        self.listen(Note(text, warning=True))

    async def _baseline(self) -> None:
        began, base = time.monotonic(), self.record.base
        checked = await self._check(list(self.plan.known))
        if checked.outage:
            raise CannotStart(
                f"the check `{checked.command}` cannot run (exit {checked.exit_code}), so there is no loop\n"
                f"{abridged(checked.output, 2000)}\n{'' if self.plan.in_place else HINT}".rstrip()
            )
        if UNFINISHED in checked.objections:
            raise CannotStart(f"the check `{checked.command}` can never pass: {UNFINISHED.message}")
        if ran_no_test(checked):
            self.warn(f"`{checked.command}` finds no test; unless the agent is to write them, it is mistyped")
        verified = await self.verifier.rest(checked, 0, base)
        self._hold(
            Checkpoint(
                number=0, commit=base, parent=base, verified=verified, seconds=time.monotonic() - began
            )
        )

    async def _iterate(self, standing: LoopStatus) -> None:
        record = self.record
        number, latest = len(record.checkpoints), record.checkpoints[record.current].verified
        warning = finding("There is a warning.", standing.summary) if standing.verdict is Verdict.WARN else ""
        advice = f"{record.advice} {warning}"
        if record.turn and not record.turn.finished and not standing.verdict.halts:
            # Half an iteration's work is not held against the loop, but it may already be enough.
            self.listen(Note(f"verifying the interrupted iteration {number}"))
            if (commit := self._snapshot(number)) != record.head:
                advice, latest = f"{advice} {_INTERRUPTED}", await self._check(standing.known)
                if latest.result == "pass":
                    return await self._conclude(number, commit, latest, time.monotonic())
            record.turn = None
        if record.turn is None and not await self._work(number, latest, advice):
            return None
        commit, began = self._snapshot(number), time.monotonic()
        return await self._conclude(number, commit, await self._check_through_outages(standing.known), began)

    async def _work(self, number: int, latest: VerifiedCheck, advice: str) -> bool:
        """False if outages kept the agent from working until the loop was halted."""
        record, logs = self.record, self.runs.folder(self.record.id)
        hints = await self.warden.hints()
        prompt = iteration_prompt(self.plan, record.checkpoints, latest, record.max, advice, hints)
        variables = {"LOOPWARDEN_LOOP": record.loop, "LOOPWARDEN_ITERATION": str(number)}
        launch = replace(self.launch, environment=self.launch.environment | variables)
        began, wait = time.time(), self.plan.backoff
        while True:
            # A file's time comes from a coarser clock, which can be a tick behind.
            record.agent_times.append((started := time.time() - _TICK, None))
            self._note_turn(AgentTurn())
            turn, ran = await run_agent(
                launch, prompt, number, logs, self.plan.agent_timeout, self.shell, self.warden
            )
            record.agent_times[-1] = (started, time.time())
            sign = (
                ran
                and outage_in(ran, changed=False)
                and outage_in(ran, self._snapshot(number) != record.head)
            )
            if not sign:
                self._note_turn(turn)
                if ran and ran.exit_code == 0:
                    await self._confirm_hooks(since=began)
                return True
            record.outages += 1
            self._note_turn(None)
            await self.warden.agent_outage(sign)
            if not await self._back_off(f"the agent could not work: {sign}", wait):
                return False
            wait *= 4

    async def _confirm_hooks(self, since: float) -> None:
        """A flag or a setting of the client's can switch them off without a word."""
        if not (client := self.launch.client) or await self.warden.has_heard(client, since):
            return
        if (budget := self.plan.budget) and (budget.tokens is not None or budget.cost is not None):
            raise BadInput(f"the hooks of {client} never called, so the budget cannot be measured")
        self.warn(f"the agent was ungated: the hooks of {client} never called")

    async def _check(self, known: list[str]) -> VerifiedCheck:
        checked = await self.verifier.commands(known)
        self.snapshots.leave_out_products()
        return await self._on_the_branch_alone(checked, known) if checked.result == "pass" else checked

    async def _on_the_branch_alone(self, passed: VerifiedCheck, known: list[str]) -> VerifiedCheck:
        if not (touched := listed(self.rebuilder.touched())):
            return passed
        self.listen(
            Note(f"the agent changed {touched}, which the branch does not hold; checking without that")
        )
        try:
            aside = await self.rebuilder.rebuild()
        except BadInput as error:
            self.warn(
                f"the pass may rest on {touched}, and cannot be checked without: {one_line(str(error), 300)}"
            )
            return passed
        if (checked := await self._check(known)).result == "pass":
            return checked
        self.warn(f"the agent's own {touched} is kept in {aside}")
        message = f"the check passed only with a change to {touched}, which no commit can hold; it was undone"
        return replace(
            checked, objections=(*checked.objections, Failed(BESIDE_THE_BRANCH, message)), outage=False
        )

    async def _check_through_outages(self, known: list[str]) -> VerifiedCheck:
        wait = self.plan.backoff
        while (checked := await self._check(known)).outage:
            self.record.outages += 1
            self.runs.save(self.record)
            await self.warden.check_outage(checked)
            cause = one_line(checked.triage.failures[0].message, 200) if checked.triage.failures else ""
            if not await self._back_off(f"the check could not run (exit {checked.exit_code}): {cause}", wait):
                break
            wait *= 4
        return checked

    async def _back_off(self, cause: str, seconds: float) -> bool:
        """Whether to try again."""
        self.warn(cause)
        if (await self.warden.standing()).verdict.halts:
            return False
        seconds = min(seconds, _LONGEST_BACKOFF)
        self.listen(Note(f"no iteration is charged; trying again in {duration(seconds)}"))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.warden.halted(), seconds)
            return False
        return True

    def _snapshot(self, number: int) -> str:
        subject = f"{one_line(self.shell.mask(self.plan.goal), 55)} (iteration {number})"
        return self.snapshots.take(self.record.head, subject)

    async def _conclude(self, number: int, commit: str, checked: VerifiedCheck, began: float) -> None:
        record, turn = self.record, self.record.turn or AgentTurn()
        self.snapshots.keep(str(number), commit)
        diff = patch(record.worktree.root, record.head, commit)
        masked_diff, account = self.shell.mask.values_in(diff), account_of(turn, checked)
        await self.warden.commit(number, commit, masked_diff, account, timed_out=turn.timed_out)
        tampered = (await self.warden.standing()).rule == "tamper"
        verified = await self.verifier.rest(checked, number, commit, tampered=tampered)
        checkpoint = Checkpoint(
            number=number,
            commit=commit,
            parent=record.head,
            changed=difference(record.worktree.root, record.head, commit),
            verified=verified,
            agent_said=turn.said,
            faults=turn.faults,
            seconds=turn.seconds + time.monotonic() - began,
        )
        self._hold(checkpoint)

    def _hold(self, checkpoint: Checkpoint) -> None:
        record = self.record
        (self.runs.folder(record.id) / f"{checkpoint.number}.check.log").write_text(
            checkpoint.verified.output
        )
        record.unsent, record.head, record.advice = checkpoint, checkpoint.commit, ""
        self._note_turn(None)

    async def _send(self, checkpoint: Checkpoint) -> None:
        record = self.record
        if checkpoint.number == 0:
            await self.warden.open()
            await self.warden.commit(0, checkpoint.commit, "")
        await self.warden.checkpoint(checkpoint)
        checkpoint = settled(checkpoint, await self.warden.standing(), record, self.plan)
        record.checkpoints.append(checkpoint)
        record.unsent = None
        if record.head == checkpoint.commit:  # or else a person restored another in between
            record.current = checkpoint.number
        if checkpoint.against_best == "better":
            record.best = checkpoint.number
        self.runs.save(record)
        self.listen(CheckpointReached(checkpoint, record.max))

    async def _recover(self, standing: LoopStatus) -> bool:
        """Whether the loop goes on. The rules bound the number of recoveries."""
        record, how = self.record, self.plan.on_stall
        if (
            standing.verdict is not Verdict.STOP
            or how not in _RECOVERIES
            or len(record.checkpoints) > record.max
        ):
            return False
        if how == "rollback" and not self._roll_back():
            return False
        record.advice = finding("The loop stalled.", standing.summary) + _RECOVERIES[how].format(
            best=record.best
        )
        self.runs.save(record)
        done = f"rolled back to checkpoint {record.best}" if how == "rollback" else "asked for a new plan"
        await self.warden.reset(how, f"{done} after iteration {len(record.checkpoints) - 1}")
        self.listen(Note(f"stalled ({standing.rule}); {done}"))
        return not (await self.warden.standing()).verdict.halts

    def _roll_back(self) -> bool:
        """False if the loop cannot go on, because a commit that stays has weakened the check."""
        done = roll_back(self.runs, self.record, self.snapshots, self.record.best)
        if done.stayed:
            self.warn(
                f"a rollback undoes no commit, pull or merge, so their changes stay in {listed(done.stayed)}"
            )
        if done.kept_files:
            self.warn(f"a rollback replaced {listed(done.kept_files)}; see the copy in {done.kept_in}")
        if done.weakened:
            self.warn("what stays weakens the check, so the run cannot go on")
        return not done.weakened

    def _note_turn(self, turn: AgentTurn | None) -> None:
        self.record.turn = turn
        self.runs.save(self.record)


_KEPT_OUTPUT = 24_000


def settled(checkpoint: Checkpoint, standing: LoopStatus, record: RunRecord, plan: RunPlan) -> Checkpoint:
    """With the rules' verdict, and small enough for the record. The whole output is in the run's logs."""
    verified = checkpoint.verified
    failures = [Failed(each.id, one_line(each.message, 200)) for each in verified.triage.failures]
    checkpoint = replace(
        checkpoint,
        verified=replace(
            verified,
            output=abridged(verified.output, _KEPT_OUTPUT),
            triage=replace(verified.triage, failures=failures, excerpt=""),
        ),
        verdict=standing.verdict,
        rule=standing.rule,
        target=_target(verified),
    )
    if not record.checkpoints:
        return checkpoint
    fixed, broken = changes(record.checkpoints[record.current], checkpoint)
    trend = _against(checkpoint, record.checkpoints[record.best], plan)
    return replace(checkpoint, fixed=fixed, broken=broken, against_best=trend)


def account_of(turn: AgentTurn, checked: VerifiedCheck) -> str:
    """What neither the diff nor the check's output shows of an iteration."""
    unseen = [] if checked.vetoed else [objection.message for objection in checked.objections]
    said = [f"the agent said: {one_line(turn.said, 600)}"] if turn.said else []
    return "; ".join([*turn.faults, *unseen, *said])


def _target(verified: VerifiedCheck) -> str:
    if verified.result == "pass":
        return ""
    return one_line(verified.objections[0].message, 200) if verified.vetoed else headline(verified.triage)


def _against(checkpoint: Checkpoint, best: Checkpoint, plan: RunPlan) -> Literal["better", "same", "worse"]:
    if checkpoint.verdict is Verdict.DONE:
        return "better"
    if is_tampered(checkpoint):
        return "worse"
    trend = trend_between(checkpoint, best, -1 if plan.score and plan.score.lower_is_better else 1)
    forbidden = any(each.id == "verify:forbidden" for each in checkpoint.verified.objections)
    return "same" if trend == "better" and forbidden else trend
