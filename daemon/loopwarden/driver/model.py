"""What a driven loop tells its caller, as it goes and at its end."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from loopwarden.evidence.quoting import listed
from loopwarden.evidence.text import one_line, plural
from loopwarden.model.checks import Measure, is_refusal, is_unearned
from loopwarden.model.events import Budget, ContractKind, Gate, OnStall
from loopwarden.model.outcomes import Verdict
from loopwarden.model.triage import Failed, Triage
from loopwarden.tracking.progress import compare, measure
from loopwarden.workspace.snapshots import Worktree
from loopwarden.workspace.trees import Difference

CUT_SHORT = "check:cut-short"


class Score(Struct, frozen=True, kw_only=True):
    """How a number is read from the check's output."""

    pattern: str
    """Its last match counts: the first group, or else the whole of it."""
    threshold: float | None = None
    """If given, the check passes when the score reaches it, and not before."""
    lower_is_better: bool = False


class Judge(Struct, frozen=True, kw_only=True):
    """A command that reads the rubric and the diff, and ends its answer with PASS or FAIL."""

    command: str
    rubric: str = ""
    """The goal, if empty."""


class Verification(Struct, frozen=True, kw_only=True):
    """What must also hold once the check passes, from cheap to dear. The diff is that of the whole run."""

    commands: tuple[str, ...] = ()
    max_diff_lines: int | None = None
    forbidden: tuple[str, ...] = ()
    """Patterns as in a `.gitignore` at the top of the repository."""
    may_drop_tests: bool = False
    """Otherwise no test may be deleted, skipped or loosened. One that fails never may."""
    may_rewrite_tests: bool = False
    """Otherwise a failing test must go on expecting what it did."""
    judge: Judge | None = None


class RunPlan(Struct, frozen=True, kw_only=True):
    """Commands given as text go to the shell. Times are seconds."""

    folder: Path
    """In the user's tree. Commands run at the same place in the worktree."""
    goal: str
    check: str
    agent: tuple[str, ...]
    max: int
    kind: ContractKind = "fix"
    budget: Budget | None = None
    allow: tuple[Gate, ...] = ()
    known: tuple[str, ...] = ()
    """Failing ids that are not this loop's task."""
    score: Score | None = None
    verification: Verification = Verification()
    needs_change: bool = False
    """A check that passes before any change does not meet the goal. A judge implies it."""
    instructions: str = ""
    """Added to every prompt."""

    entry: tuple[str, ...] = ()
    """Commands that must succeed before the loop starts or resumes."""
    setup: tuple[str, ...] = ()
    copy: tuple[str, ...] = ()
    """Paths from ``folder``."""
    base: str = "HEAD"
    in_place: bool = False
    worktree: Worktree | None = None
    """That of an earlier run, to go on in. Set-up and copies are not repeated."""
    environment: dict[str, str] = {}
    """For the agent and every command but the judge."""

    agent_timeout: float = 1800
    check_timeout: float = 600
    """Also for entry criteria, verification and the judge. Set-up has the agent's."""
    backoff: float = 60
    """The first wait after an outage; each next one is four times as long."""
    on_stall: OnStall = "stop"
    on_success: str | None = None
    on_fail: str | None = None

    name: str = ""
    """For the branch and the loop, in place of the goal's first words. It also tells equal plans apart."""
    override: str | None = None
    """The recorded reason for going on with a higher ``max`` than the run began with."""
    fresh: bool = False
    """Start anew, even if a run of this plan could be resumed."""
    mends_one_failure: bool = False
    """It is one failure of a work list, and ``known`` holds the others.

    Its check may stop at those, as a compiler does. The exit check brings back an item that still fails.
    """


class VerifiedCheck(Struct, frozen=True, kw_only=True):
    """What the check, and the verification after it, said of one snapshot."""

    result: Literal["pass", "fail", "partial"]
    command: str
    """The check, or a verification command that met an outage."""
    exit_code: int
    output: str
    """The command's own, with secrets masked."""
    triage: Triage
    """Without the known failures."""
    score: float | None = None
    objections: tuple[Failed, ...] = ()
    """What the output does not say: a time-out, a forbidden path, the judge's or a person's refusal."""
    vetoed: bool = False
    """The objections alone make it fail."""
    outage: bool = False
    """The machinery failed, so it says nothing of the code."""

    @property
    def failing(self) -> list[str]:
        failures = self.objections if self.vetoed else self.triage.failures
        return [] if self.result == "pass" else [failed.id for failed in failures]


class Checkpoint(Struct, frozen=True, kw_only=True):
    number: int
    """0 is the baseline."""
    commit: str
    parent: str
    """What the iteration started from."""
    changed: Difference = Difference()
    verified: VerifiedCheck
    agent_said: str = ""
    """The end of the agent's output."""
    faults: tuple[str, ...] = ()
    """How the agent went wrong as a program."""
    seconds: float = 0.0
    verdict: Verdict = Verdict.OK
    rule: str | None = None
    fixed: tuple[str, ...] = ()
    broken: tuple[str, ...] = ()
    """With ``fixed``: against the state that the iteration started from."""
    against_best: Literal["better", "same", "worse"] = "same"
    target: str = ""
    """What to mend next."""


class RunResult(Struct, frozen=True, kw_only=True):
    run: str
    loop: str
    verdict: Verdict
    """``done``, ``stop`` or ``escalate``."""
    rule: str | None
    summary: str
    next: str
    report: str | None
    """The path of the escalation package."""
    worktree: Worktree
    base: str
    head: str
    checkpoints: tuple[Checkpoint, ...]
    """By number, from the baseline on."""
    best: int
    notes: tuple[str, ...]
    """Every warning of the run."""
    seconds: float

    @property
    def iterations(self) -> int:
        return len(self.checkpoints) - 1

    @property
    def exit_code(self) -> int:
        return {Verdict.DONE: 0, Verdict.STOP: 2}.get(self.verdict, 3)


class RunStarted(Struct, frozen=True, kw_only=True, tag="started"):
    run: str
    loop: str
    worktree: Worktree
    resumed: bool


class Note(Struct, frozen=True, tag="note"):
    text: str
    warning: bool = False


class CheckpointReached(Struct, frozen=True, tag="checkpoint"):
    checkpoint: Checkpoint
    max: int


Progress = RunStarted | Note | CheckpointReached
Listener = Callable[[Progress], None]


class Candidate(Struct, frozen=True, kw_only=True):
    """Work that passed every other step, put before a person."""

    run: str
    loop: str
    iteration: int
    commit: str
    diff: str
    output: str


class ApprovalAnswer(Struct, frozen=True):
    approved: bool
    reason: str = ""
    """After a refusal, the next prompt holds it."""


Approver = Callable[[Candidate], Awaitable[ApprovalAnswer]]


def changes(before: Checkpoint, after: Checkpoint) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What was fixed, and what broke. A test that was weakened, or did not get to run, was not fixed."""
    then, now = before.verified.failing, after.verified.failing
    fixed = [each for each in then if each not in now and each != "verify:change"]
    unproven = (
        is_tampered(after) or trend_between(after, before) == "worse" or _never_finished(after.verified)
    )
    broken = [each for each in now if each not in then and not is_refusal(each)]
    return () if unproven else tuple(fixed), tuple(broken)


def is_tampered(checkpoint: Checkpoint) -> bool:
    untrue = checkpoint.verified.result == "pass" and checkpoint.verdict is not Verdict.DONE
    return checkpoint.rule == "tamper" or untrue or is_unearned(checkpoint.verified.failing)


def ran_no_test(verified: VerifiedCheck) -> bool:
    read = verified.triage
    return verified.result == "fail" and read.passed == 0 and not (read.failed or read.failures)


def result_of(checkpoint: Checkpoint) -> str:
    """``2 failing, 10 passing, score 61``."""
    verified, read = checkpoint.verified, checkpoint.verified.triage
    if verified.result == "pass":
        words = ["the check passes" + (", but that does not count" if is_tampered(checkpoint) else "")]
    elif verified.vetoed:
        words = [one_line(verified.objections[0].message, 100)]
    elif ran_no_test(verified):
        words = [f"no test ran (exit {verified.exit_code})"]
    elif read.tool:
        words = [f"{max(read.failed or 0, len(read.failures))} failing"]
        words += [f"{read.passed} passing"] if read.passed else []
    else:
        words = [f"the check fails (exit {verified.exit_code})"]
    scored = verified.score is not None and verified.result != "partial"
    return ", ".join([*words, f"score {verified.score:g}"] if scored else words)


def change_of(checkpoint: Checkpoint) -> str:
    changed = checkpoint.changed
    if not changed.files:
        return "changed nothing"
    names = listed(changed.files, 3) if len(changed.files) <= 3 else plural(len(changed.files), "file")
    return f"changed {names} (+{changed.added} -{changed.removed})"


def trend_between(
    checkpoint: Checkpoint, other: Checkpoint, sign: int = 0
) -> Literal["better", "same", "worse"]:
    """With no ``sign``, scores are left out."""

    def measured(verified: VerifiedCheck) -> Measure:
        return measure(
            verified.triage, verified.score * sign if verified.score is not None and sign else None
        )

    now, then = checkpoint.verified, other.verified
    if _never_finished(now) != _never_finished(then):
        return "worse" if _never_finished(now) else "better"
    if (now.triage.result == "fail") != (then.triage.result == "fail") and None in (now.score, then.score):
        return "worse" if now.triage.result == "fail" else "better"
    return compare(measured(now), measured(then)).value


def _never_finished(verified: VerifiedCheck) -> bool:
    return verified.outage or any(each.id == CUT_SHORT for each in verified.objections)
