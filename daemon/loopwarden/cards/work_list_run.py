"""The worktree in which a list or a search is worked through, and the loop that counts its iterations."""

from dataclasses import dataclass

from msgspec.structs import replace

from loopwarden.cards.card_run import CardRun, Ending
from loopwarden.cards.plans import card_plan
from loopwarden.cards.state import Pass, Work
from loopwarden.driver.cleanup import discard
from loopwarden.driver.daemon_api import DaemonApi
from loopwarden.driver.model import Note, RunPlan, RunStarted, Verification, VerifiedCheck
from loopwarden.driver.preparation import preflight, prepare, run_required
from loopwarden.driver.records import RunRecord
from loopwarden.driver.shell import SecretMask, Shell
from loopwarden.driver.verification import Verifier
from loopwarden.errors import BadInput
from loopwarden.evidence.quoting import last_words
from loopwarden.model.outcomes import Verdict
from loopwarden.model.status import LoopStatus
from loopwarden.workspace.git import commit_of, try_git
from loopwarden.workspace.processes import end_tagged
from loopwarden.workspace.snapshots import Snapshots


@dataclass(frozen=True)
class WorkListRun:
    sitting: CardRun
    plan: RunPlan
    record: RunRecord
    shell: Shell
    current: Pass

    @property
    def warden(self) -> DaemonApi:
        return DaemonApi(self.sitting.client, self.plan, self.record)

    def snapshots(self) -> Snapshots:
        """Made anew each time, since the items' runs change what is left out."""
        return Snapshots(self.record.worktree, self.record.id)

    def advance(self, head: str) -> None:
        self.record.head = head
        self.sitting.runs.save(self.record)
        if self.record.worktree.branch:
            self.sitting.state.branch, self.sitting.state.head = self.record.worktree.branch, head

    async def exit_check(self) -> VerifiedCheck:
        plan, patterns = (
            replace(self.plan, verification=Verification()),
            self.sitting.settings.triage.compiled(),
        )
        checked = await Verifier(plan, self.record, self.shell, patterns, None).commands(plan.known)
        self.snapshots().leave_out_products()
        if checked.outage:
            cause = last_words(checked.output)
            raise BadInput(f"exit.check: `{plan.check}` cannot run (exit {checked.exit_code})\n{cause}")
        return checked

    def count(self, work: Work, summary: str) -> None:
        """One iteration, for the rules to hear of with the next ``report``."""
        self.current.used += 1
        self.current.unsent.append((work, summary))

    async def report(self, *, done: bool = False) -> LoopStatus:
        """With ``done``, the last iteration is the one that met the goal, and so is within the maximum."""
        current = self.current
        while len(current.unsent) > done:
            work, summary = current.unsent[0]
            failures = [{"id": "work list", "message": "it is not finished"}]
            await self._check(result="fail", work=work, output=summary, failures=failures)
        if done:
            await self._check(result="pass", work="done" if current.unsent else None)
        return await self.sitting.standing(self.record.loop)

    async def end(self, ending: Ending) -> Ending:
        """Runs ``on_success`` or ``on_fail``. A finished pass that changed nothing leaves no worktree."""
        done = ending.verdict is Verdict.DONE
        if command := self.plan.on_success if done else self.plan.on_fail:
            told = {"VERDICT": ending.verdict, "RULE": ending.rule, "BRANCH": self.record.worktree.branch}
            variables = {f"LOOPWARDEN_{name}": value or "" for name, value in told.items()}
            ran = await self.shell.run(command, self.plan.check_timeout, environment=variables)
            if ran.exit_code or ran.cut_short:
                self.sitting.listen(Note(f"`{command}` {ran.ending}: {last_words(ran.output, 300)}", True))
        if done:
            self.sitting.state.current = None
            if self.record.head == self.record.base:
                discard(self.sitting.runs, self.record)
        return ending

    async def _check(self, **fields: object) -> None:
        current = self.current
        await self.sitting.emit(self.record.loop, type="check", id=f"{current.run}:{current.sent}", **fields)
        current.unsent, current.sent = current.unsent[1:], current.sent + 1
        self.sitting.save()


async def open_bench(sitting: CardRun) -> WorkListRun:
    """That of the pass under way. A changed card starts a new pass; a lost worktree is made again."""
    file, state, runs = sitting.file, sitting.state, sitting.runs
    current = state.current if state.current and state.current.digest == file.digest else None
    record = runs.load(current.run) if current else None
    if record and not (
        record.prepared and record.worktree.repository == file.root and record.worktree.exists()
    ):
        record = None
    plan = card_plan(file, sitting.wake)
    if file.card.has_list:
        # Each item gets what is left of the budget, so that waiting for a person spends none.
        plan = replace(plan, budget=None, base=plan.base if record else _base(sitting, plan))
    found = preflight(plan, sitting.settings)
    resumed = record is not None
    record = record or runs.new(plan, found.repository, found.base)
    variables = {"LOOPWARDEN_STATE_DIR": str(runs.state_dir), "LOOPWARDEN_RUN": record.id}
    mask = SecretMask(found.repository / path for path in (*found.copies, str(found.inside / ".env")))
    shell = Shell(record.worktree.root / found.inside, plan.environment | variables, record.tag, mask)
    sitting.listen(RunStarted(run=record.id, loop=record.loop, worktree=record.worktree, resumed=resumed))
    for warning in found.warnings:
        sitting.listen(Note(warning, warning=True))
    with runs.holding(record):
        end_tagged(record.tag)
        try:
            runs.save(record)
            if not resumed:
                await prepare(plan, found, record, shell, sitting.listen, runs.state_dir)
            await run_required("the entry criterion", plan.entry, shell, plan.check_timeout)
        except BaseException:
            if not resumed:
                discard(runs, record)
            raise
    if current is None or not resumed:
        current = current or Pass(run=record.id, digest=file.digest, done_before=len(state.done))
        record.prepared, record.max = True, max(1, plan.max - current.used)
        current.run, current.used, current.unsent = record.id, 0, []
        state.current, state.attempt = current, None
    bench = WorkListRun(sitting, plan, record, shell, current)
    if not resumed:
        own = [file.state_file.resolve()] if file.state_file.resolve().is_relative_to(file.root) else []
        bench.snapshots().leave_out(str(path.relative_to(file.root)) for path in own)
        bench.snapshots().leave_out_products()
        runs.save(record)
    sitting.save()
    if not (await sitting.standing(record.loop)).contract:
        await bench.warden.open()
    return bench


def _base(sitting: CardRun, plan: RunPlan) -> str:
    """Items that are done stay done, so the list goes on from their work until that is merged or deleted."""
    root, state = sitting.file.root, sitting.state
    if plan.in_place or state.head is None:
        return plan.base
    if commit_of(root, state.head) is None:
        if state.current is None:
            return plan.base
        raise BadInput(f"the work so far is commit {state.head[:12]}; fetch the branch {state.branch} first")
    merged = try_git(root, "merge-base", "--is-ancestor", state.head, plan.base) is not None
    deleted = state.current is None and commit_of(root, f"refs/heads/{state.branch}") is None
    return plan.base if merged or deleted else state.head
