"""One start of a card, and its pass through a work list or a search: what every archetype runs on."""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from loopwarden.cards.files import Approvals, CardFile
from loopwarden.cards.plans import card_plan
from loopwarden.cards.state import (
    ANSWER,
    CardQuestion,
    CardState,
    Counters,
    PassState,
    PlanInputs,
    RunEntry,
    Wake,
    WakeQueue,
    Work,
    write_json,
)
from loopwarden.client import Client
from loopwarden.driver.active_run import ActiveRun
from loopwarden.driver.cleanup import discard
from loopwarden.driver.daemon_api import done_if_met, loop_status, with_retries
from loopwarden.driver.drive import drive
from loopwarden.driver.model import (
    RUN_EXIT_CODES,
    ApprovalAnswer,
    Candidate,
    Listener,
    Note,
    RunPlan,
    RunResult,
    RunStarted,
    VerifiedCheck,
)
from loopwarden.driver.preparation import preflight, prepare
from loopwarden.driver.records import Runs, jsonable
from loopwarden.driver.verification import run_checks
from loopwarden.engine.inbox import Answer, InboxItem, escalation_item, item_id
from loopwarden.errors import BadInput
from loopwarden.evidence.diffs import cut_diff
from loopwarden.evidence.noise import plain as without_colour
from loopwarden.evidence.quoting import abridged, last_words
from loopwarden.evidence.text import one_line
from loopwarden.model.events import Gate
from loopwarden.model.outcomes import Verdict
from loopwarden.model.status import LoopStatus
from loopwarden.settings import Settings
from loopwarden.settings.section import parse_duration
from loopwarden.workspace.commands import end_tagged
from loopwarden.workspace.git import commit_of
from loopwarden.workspace.snapshots import Snapshots
from loopwarden.workspace.trees import is_ancestor

_POLL_SECONDS = 1.0
_NEXT_WAKE = re.compile(r"^[\s*_`>-]*NEXT-WAKE:[\s*_`]*(\d[\w. ]*?)[*_`. \r]*$", re.MULTILINE | re.IGNORECASE)
_LONGEST_WAIT = 7 * 86400.0


class CardResult(Struct, frozen=True):
    verdict: Verdict
    """The verdict is ``ok`` after a watch card's good run, and when there was nothing to resume."""
    summary: str
    rule: str | None = None
    result: RunResult | None = None
    output: str = ""
    """The output of a failing exit check."""

    @property
    def exit_code(self) -> int:
        return RUN_EXIT_CODES[self.verdict]


NOTHING_TO_RESUME = CardResult(Verdict.OK, "there is nothing to carry on")


def still_waiting(question: CardQuestion) -> CardResult:
    return CardResult(Verdict.ESCALATE, f"it still waits for a person: {question.asked.summary}")


@dataclass(frozen=True, kw_only=True)
class CardRun:
    """Drives the runs of one start, saves the card's state, and puts questions to a person."""

    file: CardFile
    state: CardState
    settings: Settings
    client: Client
    wake: Wake | None
    listen: Listener

    @property
    def runs(self) -> Runs:
        return Runs(self.settings.state_dir)

    @property
    def only_resumes(self) -> bool:
        return self.wake is not None and self.wake.cause == ANSWER

    def save(self) -> None:
        write_json(self.file.state_file, self.state)

    def require_approval(self) -> None:
        """Called before each piece of work, so changing or revoking the card ends a long list."""
        Approvals(self.settings.state_dir).require(self.file.path)

    async def drive(self, plan: RunPlan) -> RunResult:
        approve = self._ask_for_approval if self.file.card.verification.person else None
        result = await drive(plan, self.settings, client=self.client, listen=self.listen, approve=approve)
        last = result.checkpoints[-1]
        self.obey_next_wake(f"{last.verified.output}\n{last.agent_said}")
        return result

    async def entry_for(self, result: RunResult, item: str | None = None) -> RunEntry:
        names = ("run", "verdict", "rule", "summary", "best", "report")
        fields = {name: getattr(result, name) for name in names}
        spent, gate = await self.spent_by(result.loop), await self.gate_of(result)
        return RunEntry.of(result.checkpoints, spent, item=item, gate=gate, **fields)

    def obey_next_wake(self, output: str) -> None:
        """Schedules a self-paced card by the last ``NEXT-WAKE:`` line of the output."""
        waits = _NEXT_WAKE.findall(without_colour(output))
        if waits and self.file.card.trigger.kind == "self-paced":
            with contextlib.suppress(ValueError):
                self.set_due(time.time() + min(max(parse_duration(waits[-1]), 1.0), _LONGEST_WAIT))

    def set_due(self, due: float) -> None:
        WakeQueue(Approvals(self.settings.state_dir).folder(self.file.path)).set_due(due)

    async def status(self, loop: str) -> LoopStatus:
        return await with_retries(lambda: loop_status(self.client, loop))

    async def spent_by(self, loop: str) -> Counters:
        return msgspec.convert(await with_retries(lambda: self.client.spent(loop)), Counters)

    async def gate_of(self, result: RunResult) -> Gate | None:
        return (await self.status(result.loop)).gate if result.rule == "gate" else None

    async def emit(self, loop: str, **fields: object) -> None:
        event = {"loop": loop, "source": "driver", "actor": f"card:{self.file.card.name}", **fields}
        await with_retries(lambda: self.client.emit([event]))

    async def release(self, result: RunResult, reason: str) -> None:
        """Lifts the halt of a try that another has replaced, so it stops calling for a person."""
        if result.verdict.halts:
            await self.emit(result.loop, type="resume", id=f"{result.run}:aside", reason=reason)

    async def ask(self, question: CardQuestion) -> None:
        """Saves the question first. Each later start puts it in the inbox again until it has an answer."""
        asked, status = question.asked, await self.status(question.asked.loop)
        if status.contract and status.contract.work_item:
            # The daemon has said nothing of the item's tries, and announces the halt only now.
            words = {
                "summary": one_line(asked.summary, 800),
                "command": f"loopwarden inbox {asked.actions[0]} {asked.id}",
            }
            await self.emit(asked.loop, type="handover", id=f"handover:{asked.id}", **words)
            asked.report = (await self.status(asked.loop)).report
        self.state.questions.append(question)
        self.save()
        await self._answer_to(asked)

    async def escalate(self, loop: str, attempt: PlanInputs | None = None) -> CardResult:
        status = await self.status(loop)
        asked = escalation_item(item_id(loop, status.since.timestamp(), self.file.key), status)
        asked.summary = f"{self.file.card.name}: {status.summary}"
        if status.rule == "on-success":
            asked.actions = ["retry", "dismiss"]
        # The inbox already lists the escalation, and a person may have noted its id.
        for listed in await with_retries(self.client.inbox):
            if listed["loop"] == loop and listed["kind"] == asked.kind:
                asked.id, asked.evidence = listed["id"], listed["evidence"]
        await self.ask(CardQuestion(asked=asked, rule=status.rule, attempt=attempt, gate=status.gate))
        return CardResult(Verdict.ESCALATE, status.summary, status.rule)

    async def take_answers(self) -> AsyncIterator[tuple[CardQuestion, Answer]]:
        """Takes each answered question off the state as it is yielded, so a crash loses no later one."""
        answered = []
        for question in self.state.questions:
            asked = question.asked
            answer = await self._answer_to(asked)
            about_a_loop = asked.kind in ("escalation", "gate") and question.item is None
            if not answer and about_a_loop and not (await self.status(asked.loop)).verdict.halts:
                await self._withdraw(asked)
                answer = Answer(action="resume", reason="it was lifted outside the inbox")
            if answer:
                answered.append((question, answer))
        for question, answer in answered:
            self.state.questions.remove(question)
            yield question, answer

    async def adopt_new_version(self) -> None:
        """A newly approved text settles the questions that held up the whole card, and starts afresh."""
        state, reason = self.state, "a new version of the card was approved"
        if state.digest == self.file.digest:
            return
        for question in [each for each in state.questions if each.item is None]:
            await self._withdraw(question.asked)
            if (await self.status(question.asked.loop)).verdict.halts:
                await self.emit(question.asked.loop, type="resume", reason=reason)
            state.questions.remove(question)
        state.digest, state.attempt = self.file.digest, None

    async def _withdraw(self, asked: InboxItem) -> None:
        await with_retries(lambda: self.client.withdraw_from_inbox(asked.id))

    async def _answer_to(self, asked: InboxItem) -> Answer | None:
        """Adds the item to the inbox if it is not there yet, and returns its answer if it has one."""
        item = jsonable(asked) | {"owner": self.file.key}
        return msgspec.convert(await with_retries(lambda: self.client.add_to_inbox(item)), InboxItem).answer

    async def _ask_for_approval(self, candidate: Candidate) -> ApprovalAnswer:
        asked = InboxItem(
            id=item_id(candidate.run, candidate.iteration, candidate.diff),
            kind="approval",
            loop=candidate.loop,
            summary=f"{self.file.card.name}: a change passes every check, and waits for your approval",
            evidence=[cut_diff(candidate.diff, 20_000), abridged(candidate.output, 2000)],
            actions=["approve", "retry", "dismiss"],
        )
        self.listen(Note(f"waiting for a person: loopwarden inbox show {asked.id}"))
        while not (answer := await self._answer_to(asked)):
            await asyncio.sleep(_POLL_SECONDS)
        return ApprovalAnswer(answer.action == "approve", answer.reason)


class WorkListRun:
    """One pass through a work list or a search. Its ``host`` run owns the worktree and counts iterations."""

    def __init__(self, run: CardRun, host: ActiveRun, current: PassState) -> None:
        self.run, self.card, self.state, self.current = run, run.file.card, run.state, current
        self.host, self.record = host, host.record

    def snapshots(self) -> Snapshots:
        """Returns a new object each time, because the items' runs change which files are left out."""
        return Snapshots(self.record.worktree, self.record.id)

    def advance(self, head: str) -> None:
        self.record.head = head
        self.host.save()
        if self.record.worktree.branch:
            self.state.branch, self.state.head = self.record.worktree.branch, head

    async def exit_check(self) -> VerifiedCheck:
        plan = self.host.plan
        checked = await run_checks(self.host, plan.known)
        self.snapshots().leave_out_products()
        if checked.outage:
            cause = last_words(checked.output)
            raise BadInput(f"exit.check: `{plan.check}` cannot run (exit {checked.exit_code})\n{cause}")
        return checked

    def count_iteration(self, work: Work, summary: str) -> None:
        """The daemon learns of the iteration with the next ``report``."""
        self.current.used += 1
        self.current.unsent.append((work, summary))

    async def report(self, *, done: bool = False) -> LoopStatus:
        """Sends the new iterations as checks. With ``done`` the last one passes, even at the maximum."""
        current = self.current
        while len(current.unsent) > done:
            work, summary = current.unsent[0]
            failures = [{"id": "work list", "message": "it is not finished"}]
            await self._send_check(result="fail", work=work, output=summary, failures=failures)
        if done:
            last = {"work": "done", "output": current.unsent[0][1]} if current.unsent else {}
            await self._send_check(result="pass", **last)
        return done_if_met(await self.run.status(self.record.loop))

    async def escalate(self, loop: str) -> CardResult:
        return await self.end(await self.run.escalate(loop))

    async def end(self, result: CardResult) -> CardResult:
        """Runs ``on_success`` or ``on_fail``. A finished pass that changed nothing leaves no worktree."""
        finished = await self.host.run_final_command(result.verdict, result.rule)
        if finished and finished.verdict.halts:
            return await self.run.escalate(finished.loop)
        if result.verdict is Verdict.DONE:
            self.state.current = None
            if self.record.head == self.record.base:
                discard(self.run.runs, self.record)
        return result

    async def _send_check(self, **fields: object) -> None:
        current = self.current
        fields["branch"] = self.record.worktree.branch if self.record.head != self.record.base else None
        await self.run.emit(self.record.loop, type="check", id=f"{current.run}:{current.sent}", **fields)
        current.unsent, current.sent = current.unsent[1:], current.sent + 1
        self.run.save()


async def apply_answers(run: CardRun) -> CardResult | None:
    """Acts on the answers in the inbox. Returns a result if this start can do no work."""
    state, goes_on = run.state, False
    async for question, answer in run.take_answers():
        goes_on |= answer.action != "dismiss"
        _apply_answer(state, question, answer)
    run.save()
    if run.only_resumes and not (goes_on or state.attempt or state.status == "running"):
        return NOTHING_TO_RESUME
    # A blocked item holds up no other item. Any other question holds up the whole pass.
    for question in state.questions:
        if question.item is None:
            return still_waiting(question)
    state.status = "running"
    return None


def _apply_answer(state: CardState, question: CardQuestion, answer: Answer) -> None:
    if question.item is not None:
        if (item := state.item(question.item)) is None or item.status != "blocked":
            return
        if answer.action == "dismiss":
            item.note("a person dismissed it", answer.reason)
        else:
            item.reopen(answer.reason)
            item.allow += question.gates_opened_by(answer)
    elif state.current is not None:
        if answer.action == "dismiss":
            state.current, state.status, state.summary = None, "stopped", "a person dismissed it"
        elif question.asked.kind == "pilot":
            state.piloted = state.current.digest
        elif question.rule == "budget":
            state.current.spent = Counters()


async def open_pass(run: CardRun) -> WorkListRun:
    """Resumes the pass under way. A changed card starts a new pass, and a lost worktree is made again."""
    file, state, runs = run.file, run.state, run.runs
    current = state.current if state.current and state.current.digest == file.digest else None
    record = runs.load(current.run) if current else None
    resumed = bool(
        record and record.prepared and record.worktree.repository == file.root and record.worktree.exists()
    )
    plan = card_plan(file, run.wake)
    if file.card.has_list:
        # Each item gets what is left of the budget instead, so waiting for a person spends none of it.
        plan = replace(plan, budget=None, base=plan.base if resumed else _base(run, plan))
    start = preflight(plan, run.settings)
    record = record if record and resumed else runs.new(plan, start.repository, start.base)
    host = ActiveRun(plan, start, record, run.settings, run.client, run.listen)
    run.listen(RunStarted(run=record.id, loop=record.loop, worktree=record.worktree, resumed=resumed))
    for warning in start.warnings:
        run.listen(Note(warning, warning=True))
    with runs.holding(record):
        end_tagged(record.tag)
        try:
            host.save()
            if not resumed:
                await prepare(host)
            await host.check_entry()
        except BaseException:
            if not resumed:
                discard(runs, record)
            raise
    current = current or PassState(run=record.id, digest=file.digest, done_before=len(state.done))
    work = WorkListRun(run, host, current)
    if not resumed:
        record.prepared, record.max = True, max(1, plan.max - current.used)
        current.run, current.used, current.unsent = record.id, 0, []
        state.current, state.attempt = current, None
        own = [file.state_file.resolve()] if file.state_file.resolve().is_relative_to(file.root) else []
        work.snapshots().leave_out(str(path.relative_to(file.root)) for path in own)
        work.snapshots().leave_out_products()
        host.save()
    run.save()
    if not (await run.status(record.loop)).contract:
        await host.daemon.open()
    return work


def _base(run: CardRun, plan: RunPlan) -> str:
    """Items that are done stay done, so the list goes on from their work until that is merged or deleted."""
    root, state = run.file.root, run.state
    if plan.in_place or state.head is None:
        return plan.base
    if commit_of(root, state.head) is None:
        if state.current is None:
            return plan.base
        raise BadInput(f"the work so far is commit {state.head[:12]}; fetch the branch {state.branch} first")
    deleted = state.current is None and commit_of(root, f"refs/heads/{state.branch}") is None
    return plan.base if deleted or is_ancestor(root, state.head, plan.base) else state.head
