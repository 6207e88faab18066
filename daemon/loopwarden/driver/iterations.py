"""Repeats the steps of an iteration until the daemon ends the loop: agent, snapshot, check, verdict.

Each step is saved in the run's record before the next begins, so an interrupted run can resume.
"""

import asyncio
import contextlib
import time

from msgspec.structs import replace

from loopwarden.driver.active_run import ActiveRun, CannotStart
from loopwarden.driver.agent import Launch, iteration_prompt, outage_in, quote_verdict, run_agent
from loopwarden.driver.model import (
    UNCOMMITTED_CHANGE,
    Checkpoint,
    CheckpointReached,
    Note,
    VerifiedCheck,
    fixed_and_broken,
    ran_no_test,
)
from loopwarden.driver.preparation import WORKTREE_HINT
from loopwarden.driver.records import AgentTurn, RunRecord
from loopwarden.driver.restoring import roll_back
from loopwarden.driver.verification import changed_by_agent, rebuild, review, run_checks
from loopwarden.errors import BadInput
from loopwarden.evidence.quoting import abridged, duration, listed
from loopwarden.evidence.text import one_line
from loopwarden.model.history import AttemptRecord
from loopwarden.model.outcomes import Verdict
from loopwarden.model.status import LoopStatus
from loopwarden.model.triage import Failed
from loopwarden.tracking.progress import UNFINISHED, headline
from loopwarden.workspace.snapshots import Snapshots
from loopwarden.workspace.trees import difference, patch

_INTERRUPTED_ADVICE = (
    "An agent was interrupted in this iteration. What it had changed by then is still in the files."
)
_RECOVERY_ADVICE = {
    "rollback": "The files were rolled back to how they were at checkpoint {best}. Take another approach.",
    "replan": "Before you edit, read the failure again and write a plan unlike all that was tried.",
}
_LONGEST_BACKOFF_SECONDS = 4 * 3600
_STORED_OUTPUT_SIZE = 24_000
_FILE_CLOCK_LAG_SECONDS = 0.01
"""Files get their times from a coarser clock, which can be this far behind."""


class Iterations:
    def __init__(self, run: ActiveRun, launch: Launch, snapshots: Snapshots) -> None:
        self.run, self.launch, self.snapshots = run, launch, snapshots
        self.plan, self.record, self.daemon = run.plan, run.record, run.daemon

    async def until_ended(self) -> LoopStatus:
        """Returns the loop's final status. The maximum holds even if the daemon never halts the loop."""
        record = self.record
        if not record.checkpoints and not record.unsent:
            await self._baseline()
        while True:
            if record.unsent:
                await self._send(record.unsent)
            status = await self.daemon.status()
            record.max = status.contract.max if status.contract else record.max
            if record.turn is None and (status.verdict.halts or status.verdict is Verdict.DONE):
                if not await self._recover(status):
                    return status
            elif status.verdict is Verdict.DONE or record.iterations_left <= 0:
                return status
            else:
                await self._iterate(status)

    async def _baseline(self) -> None:
        began, base = time.monotonic(), self.record.base
        checked = await self._check(list(self.plan.known))
        if checked.outage:
            raise CannotStart(
                f"the check `{checked.command}` cannot run (exit {checked.exit_code}), so there is no loop\n"
                f"{abridged(checked.output, 2000)}\n{'' if self.plan.in_place else WORKTREE_HINT}".rstrip()
            )
        if UNFINISHED in checked.objections:
            raise CannotStart(f"the check `{checked.command}` can never pass: {UNFINISHED.message}")
        if ran_no_test(checked):
            self.run.warn(
                f"`{checked.command}` finds no test; unless the agent is to write them, it is mistyped"
            )
        verified = await review(self.run, checked, base)
        seconds = time.monotonic() - began
        self._save_unsent(Checkpoint(number=0, commit=base, parent=base, verified=verified, seconds=seconds))

    async def _iterate(self, status: LoopStatus) -> None:
        record = self.record
        number, latest = len(record.checkpoints), record.checkpoints[record.current].verified
        advice = f"{record.advice} "
        if status.verdict is Verdict.WARN:
            advice += quote_verdict("There is a warning.", status.summary)
        if record.turn and not record.turn.finished and not status.verdict.halts:
            # Interrupted work uses no iteration, unless it already passes the check.
            self.run.listen(Note(f"verifying the interrupted iteration {number}"))
            if (commit := self._snapshot(number)) != record.head:
                advice, latest = f"{advice} {_INTERRUPTED_ADVICE}", await self._check(status.known)
                if latest.result == "pass":
                    return await self._make_checkpoint(number, commit, latest, time.monotonic())
            record.turn = None
        if record.turn is None and not await self._run_agent(number, latest, advice, status):
            return None
        commit, began = self._snapshot(number), time.monotonic()
        checked = await self._check_through_outages(status.known)
        return await self._make_checkpoint(number, commit, checked, began)

    async def _run_agent(self, number: int, latest: VerifiedCheck, advice: str, status: LoopStatus) -> bool:
        """Returns False if outages kept the agent from working until the loop was halted."""
        record = self.record
        prompt = iteration_prompt(self.run, latest, advice, await self.daemon.hints(), status)
        began, wait = time.time(), self.plan.backoff
        while True:
            record.agent_times.append((started := time.time() - _FILE_CLOCK_LAG_SECONDS, None))
            self._save_turn(AgentTurn())
            turn, ran = await run_agent(self.run, self.launch, prompt, number)
            record.agent_times[-1] = (started, time.time())
            outage = ran and outage_in(ran, changed=False)
            if ran and outage:  # Only now is it worth a snapshot to see whether the agent changed anything.
                outage = outage_in(ran, changed=self._snapshot(number) != record.head)
            if not outage:
                self._save_turn(turn)
                if ran and ran.exit_code == 0:
                    await self._confirm_hooks(since=began)
                    await self._confirm_cost()
                return True
            record.outages += 1
            self._save_turn(None)
            await self.daemon.agent_outage(outage)
            if not await self._back_off(f"the agent could not work: {outage}", wait):
                return False
            wait *= 4

    async def _confirm_hooks(self, since: float) -> None:
        """Makes sure that the hooks ran, because a client's flag or setting can silently turn them off."""
        if not (client := self.launch.client) or await self.daemon.hook_called(client, since):
            return
        if (budget := self.plan.budget) and (budget.tokens is not None or budget.cost is not None):
            raise BadInput(f"the hooks of {client} never called, so the budget cannot be measured")
        self.run.warn(f"the agent was ungated: the hooks of {client} never called")

    async def _confirm_cost(self) -> None:
        """Ends a run whose budget of cost would never apply."""
        if (
            self.plan.budget
            and self.plan.budget.cost is not None
            and (await self.daemon.status()).cost is None
        ):
            raise BadInput(
                "a budget of cost cannot be measured for this agent: it reported none. Have it send a `turn` "
                "event with `cost` to $LOOPWARDEN_LOOP, or set its model's price under [prices]. "
                f"Its work is in {self.record.worktree.root}"
            )

    async def _check(self, known: list[str]) -> VerifiedCheck:
        checked = await run_checks(self.run, known, self.plan.verification.commands)
        self.snapshots.leave_out_products()
        return await self._recheck_after_rebuild(checked, known) if checked.result == "pass" else checked

    async def _recheck_after_rebuild(self, passed: VerifiedCheck, known: list[str]) -> VerifiedCheck:
        """If the agent changed files that the branch does not hold, checks again without those changes."""
        if not (touched := listed(changed_by_agent(self.run, self.snapshots))):
            return passed
        note = f"the agent changed {touched}, which the branch does not hold; checking without that"
        self.run.listen(Note(note))
        try:
            aside = await rebuild(self.run, self.snapshots)
        except BadInput as error:
            cause = one_line(str(error), 300)
            self.run.warn(f"the pass may rest on {touched}, and cannot be checked without: {cause}")
            return passed
        if (checked := await self._check(known)).result == "pass":
            return checked
        self.run.warn(f"the agent's own {touched} is kept in {aside}")
        message = f"the check passed only with a change to {touched}, which no commit can hold; it was undone"
        objections = (*checked.objections, Failed(UNCOMMITTED_CHANGE, message))
        return replace(checked, objections=objections, outage=False)

    async def _check_through_outages(self, known: list[str]) -> VerifiedCheck:
        wait = self.plan.backoff
        while (checked := await self._check(known)).outage:
            self.record.outages += 1
            self.run.save()
            await self.daemon.check_outage(checked)
            cause = one_line(checked.triage.failures[0].message, 200) if checked.triage.failures else ""
            if not await self._back_off(f"the check could not run (exit {checked.exit_code}): {cause}", wait):
                break
            wait *= 4
        return checked

    async def _back_off(self, cause: str, seconds: float) -> bool:
        """Waits out an outage. Returns False if the loop is halted meanwhile."""
        self.run.warn(cause)
        if (await self.daemon.status()).verdict.halts:
            return False
        seconds = min(seconds, _LONGEST_BACKOFF_SECONDS)
        self.run.listen(Note(f"no iteration is charged; trying again in {duration(seconds)}"))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.daemon.wait_for_halt(), seconds)
            return False
        return True

    def _snapshot(self, number: int) -> str:
        subject = f"{one_line(self.run.mask(self.plan.goal), 55)} (iteration {number})"
        return self.snapshots.take(self.record.head, subject)

    async def _make_checkpoint(self, number: int, commit: str, checked: VerifiedCheck, began: float) -> None:
        record, turn = self.record, self.record.turn or AgentTurn()
        self.snapshots.keep(str(number), commit)
        diff = patch(record.worktree.root, record.head, commit)
        masked_diff, account = self.run.mask.values_in(diff), describe_turn(turn, checked)
        await self.daemon.commit(number, commit, masked_diff, account, timed_out=turn.timed_out)
        tampered = (await self.daemon.status()).rule == "tamper"
        verified = await review(self.run, checked, commit, tampered=tampered)
        checkpoint = Checkpoint(
            number=number,
            commit=commit,
            parent=record.head,
            changed=difference(record.worktree.root, record.head, commit),
            verified=verified,
            agent_said=turn.last_words,
            faults=turn.faults,
            seconds=turn.seconds + time.monotonic() - began,
        )
        self._save_unsent(checkpoint)

    def _save_unsent(self, checkpoint: Checkpoint) -> None:
        (self.run.logs / f"{checkpoint.number}.check.log").write_text(checkpoint.verified.output)
        self.record.unsent, self.record.head, self.record.advice = checkpoint, checkpoint.commit, ""
        self._save_turn(None)

    async def _send(self, checkpoint: Checkpoint) -> None:
        record = self.record
        if checkpoint.number == 0:
            await self.daemon.open()
            await self.daemon.announce()
            await self._close_earlier_run()
            await self.daemon.commit(0, checkpoint.commit, "")
        await self.daemon.checkpoint(checkpoint)
        status, attempt = await self.daemon.status(), await self.daemon.last_ranked()
        checkpoint = with_verdict(checkpoint, status, attempt, record)
        record.checkpoints.append(checkpoint)
        record.unsent = None
        if record.head == checkpoint.commit:  # Otherwise a person has restored another one meanwhile.
            record.current = checkpoint.number
        if checkpoint.against_best == "better":
            record.best = checkpoint.number
        self.run.save()
        self.run.listen(CheckpointReached(checkpoint, record.max))

    async def _close_earlier_run(self) -> None:
        """The same command finds only its latest run, so the one before this can no longer go on."""
        own = self.record
        earlier = [each for each in self.run.runs.all() if each.key == own.key and each.started < own.started]
        if earlier and earlier[-1].checkpoints and earlier[-1].verdict is not Verdict.DONE:
            await self.daemon.close(earlier[-1].loop, f"{own.id} has taken its place")

    async def _recover(self, status: LoopStatus) -> bool:
        """Rolls back or replans after a stop, and returns whether the loop goes on. The rules limit this."""
        record, how = self.record, self.plan.on_stall
        if status.verdict is not Verdict.STOP or how not in _RECOVERY_ADVICE or record.iterations_left <= 0:
            return False
        if how == "rollback" and not self._roll_back():
            return False
        advice = _RECOVERY_ADVICE[how].format(best=record.best)
        record.advice = quote_verdict("The loop stalled.", status.summary) + advice
        self.run.save()
        done = f"rolled back to checkpoint {record.best}" if how == "rollback" else "asked for a new plan"
        await self.daemon.reset(how, f"{done} after iteration {len(record.checkpoints) - 1}")
        self.run.listen(Note(f"stalled ({status.rule}); {done}"))
        return not (await self.daemon.status()).verdict.halts

    def _roll_back(self) -> bool:
        """Returns False if a commit that a rollback cannot undo has weakened the check."""
        done = roll_back(self.run.runs, self.record, self.snapshots, self.record.best)
        if stayed := listed(done.stayed):
            self.run.warn(f"a rollback undoes no commit, pull or merge, so their changes stay in {stayed}")
        if done.kept_files:
            self.run.warn(f"a rollback replaced {listed(done.kept_files)}; see the copy in {done.kept_in}")
        if done.weakened:
            self.run.warn("what stays weakens the check, so the run cannot go on")
        return not done.weakened

    def _save_turn(self, turn: AgentTurn | None) -> None:
        self.record.turn = turn
        self.run.save()


def describe_turn(turn: AgentTurn, checked: VerifiedCheck) -> str:
    """Says what neither the diff nor the check's output shows about an iteration."""
    objections = [] if checked.vetoed else [objection.message for objection in checked.objections]
    quote = [f"the agent said: {one_line(turn.last_words, 600)}"] if turn.last_words else []
    return "; ".join([*turn.faults, *objections, *quote])


def with_verdict(
    checkpoint: Checkpoint, status: LoopStatus, attempt: AttemptRecord, record: RunRecord
) -> Checkpoint:
    """Adds the daemon's decision, and abridges the output, which the run's logs hold in full."""
    verified = checkpoint.verified
    failures = [Failed(each.id, one_line(each.message, 200)) for each in verified.triage.failures]
    triage = replace(verified.triage, failures=failures, excerpt="")
    checkpoint = replace(
        checkpoint,
        verified=replace(verified, output=abridged(verified.output, _STORED_OUTPUT_SIZE), triage=triage),
        verdict=status.verdict,
        rule=status.rule,
        against_best=attempt.trend or "same",
        target=_next_target(verified),
    )
    if not record.checkpoints:
        return checkpoint
    fixed, broken = fixed_and_broken(record.checkpoints[record.current], checkpoint)
    return replace(checkpoint, fixed=fixed, broken=broken)


def _next_target(verified: VerifiedCheck) -> str:
    if verified.result == "pass":
        return ""
    return one_line(verified.objections[0].message, 200) if verified.vetoed else headline(verified.triage)
