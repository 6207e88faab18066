"""One pass through a work list or a search: how it is opened, counted, answered and ended."""

from msgspec.structs import replace

from loopwarden.cards.card_run import NOTHING_TO_RESUME, CardResult, CardRun, still_waiting
from loopwarden.cards.plans import card_plan
from loopwarden.cards.state import (
    CardQuestion,
    CardState,
    Counters,
    PassState,
    Work,
)
from loopwarden.driver.active_run import ActiveRun
from loopwarden.driver.cleanup import discard
from loopwarden.driver.daemon_api import done_if_met
from loopwarden.driver.model import (
    Note,
    RunPlan,
    RunStarted,
    VerifiedCheck,
)
from loopwarden.driver.preparation import preflight, prepare
from loopwarden.driver.verification import run_checks
from loopwarden.engine.inbox import Answer
from loopwarden.errors import BadInput
from loopwarden.evidence.quoting import last_words
from loopwarden.model.driven import joined_notes
from loopwarden.model.outcomes import Verdict
from loopwarden.model.status import LoopStatus
from loopwarden.workspace.commands import end_tagged
from loopwarden.workspace.git import commit_of
from loopwarden.workspace.snapshots import Snapshots
from loopwarden.workspace.trees import is_ancestor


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
            self.state.current = self.state.loop = None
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
        if answer.action != "dismiss" and question.asked.loop != state.loop:
            await run.close(question.asked.loop, "the item is tried again in a new loop")
        _apply_answer(state, question, answer)
        if answer.action == "dismiss" and question.item is None:
            await run.give_up("a person stopped the card")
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
        state.current.note = joined_notes(state.current.note, answer.reason)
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
    if state.loop != record.loop:
        await run.give_up("the card has started a new pass")
        state.loop = record.loop
    if not resumed:
        record.prepared, record.max = True, max(1, plan.max - current.used)
        current.run, current.used, current.unsent = record.id, 0, []
        state.current, state.attempt = current, None
        own = [file.state_file.resolve()] if file.state_file.resolve().is_relative_to(file.root) else []
        work.snapshots().leave_out(str(path.relative_to(file.root)) for path in own)
        work.snapshots().leave_out_products()
        host.save()
    status = await run.status(record.loop)
    current.note = joined_notes(current.note, status.run.note if status.run else "")
    run.save()
    if not status.contract:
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
