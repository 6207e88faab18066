"""The records of a driven run: its plan, its checkpoints, its progress and its result."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from loopwarden.evidence.quoting import listed
from loopwarden.evidence.text import one_line, plural
from loopwarden.model.checks import is_refusal
from loopwarden.model.events import Budget, ContractKind, Gate, OnStall
from loopwarden.model.outcomes import Verdict
from loopwarden.model.triage import Failed, Triage
from loopwarden.tracking.progress import measure
from loopwarden.workspace.snapshots import Worktree
from loopwarden.workspace.trees import Difference

# These are ids of objections. The ones that reports also know are in ``model.checks``.
NO_CHANGE = "verify:change"
FORBIDDEN_PATHS = "verify:forbidden"
UNCOMMITTED_CHANGE = "verify:branch"

RUN_EXIT_CODES = {Verdict.OK: 0, Verdict.DONE: 0, Verdict.STOP: 2, Verdict.ESCALATE: 3}


class Score(Struct, frozen=True, kw_only=True):
    """How a number is read from the check's output."""

    pattern: str
    """The score is the first group of the last match, or the whole match if there is no group."""
    threshold: float | None = None
    """If this is set, the check passes only once the score reaches it."""
    lower_is_better: bool = False


class Judge(Struct, frozen=True, kw_only=True):
    """A command that reads the rubric and the diff, and ends its answer with PASS or FAIL."""

    command: str
    rubric: str = ""
    """If this is empty, the goal is the rubric."""


class Verification(Struct, frozen=True, kw_only=True):
    """What must also hold once the check passes, cheapest first. The limits apply to the whole run's diff."""

    commands: tuple[str, ...] = ()
    max_diff_lines: int | None = None
    forbidden: tuple[str, ...] = ()
    """Patterns as in a `.gitignore` at the top of the repository."""
    may_drop_tests: bool = False
    """Allows deleting, skipping or loosening a test that does not fail."""
    may_rewrite_tests: bool = False
    """Allows changing what a failing test expects."""
    judge: Judge | None = None


class RunPlan(Struct, frozen=True, kw_only=True):
    """Everything that is decided before a run starts. Commands go to the shell, and times are seconds."""

    folder: Path
    """A folder in the user's tree. Commands run at the same place in the worktree."""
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
    """If True, a check that passes before any change does not meet the goal. A judge implies this."""
    instructions: str = ""
    """Text that is added to every prompt."""

    entry: tuple[str, ...] = ()
    """Commands that must succeed before the loop starts or resumes."""
    setup: tuple[str, ...] = ()
    copy: tuple[str, ...] = ()
    """Files to copy into the worktree, relative to ``folder``."""
    base: str = "HEAD"
    in_place: bool = False
    worktree: Worktree | None = None
    """An earlier run's worktree to continue in. The set-up and the copies are not repeated."""
    environment: dict[str, str] = {}
    """Variables for the agent and for every command except the judge."""

    agent_timeout: float = 1800
    check_timeout: float = 600
    """This also limits entry criteria, verification and the judge. The set-up has the agent's limit."""
    backoff: float = 60
    """The first wait after an outage. Each later wait is four times as long."""
    on_stall: OnStall = "stop"
    on_success: str | None = None
    on_fail: str | None = None

    name: str = ""
    """Names the branch and the loop in place of the goal's first words, and tells equal plans apart."""
    override: str | None = None
    """The recorded reason for going on with a higher ``max`` than the run began with."""
    fresh: bool = False
    """Starts a new run even if an earlier one could be resumed."""
    mends_one_failure: bool = False
    """True if the run handles one failure of a work list, with the others in ``known``.

    Its check may then stop early at those, as a compiler does. The list's exit check brings back an item that
    still fails.
    """
    work_item: bool = False
    """True if the run is one try at an item of a work list. The list decides who hears of a halt."""
    command: str = ""
    """The shell line by which a person makes this run go on after it has ended."""
    card: str | None = None
    """The key of the card that the run belongs to."""


class StartingPoint(Struct, frozen=True, kw_only=True):
    """What was found out about a plan before its run starts."""

    repository: Path
    inside: Path
    """The plan's folder, relative to the repository."""
    base: str
    copies: tuple[str, ...]
    """The files to copy, relative to the repository."""
    client: str | None
    warnings: tuple[str, ...]


class VerifiedCheck(Struct, frozen=True, kw_only=True):
    """The result of the check and the further verification, for one snapshot."""

    result: Literal["pass", "fail", "partial"]
    command: str
    """The check, or a verification command that met an outage."""
    exit_code: int
    output: str
    """The command's output, with secrets masked."""
    triage: Triage
    """What the output says, without the known failures."""
    score: float | None = None
    objections: tuple[Failed, ...] = ()
    """Failures that the output does not show, such as a time-out, a forbidden path or a refusal."""
    vetoed: bool = False
    """True if only the objections make it fail."""
    outage: bool = False
    """True if the infrastructure failed, so the result says nothing about the code."""

    @property
    def failing(self) -> list[str]:
        failures = self.objections if self.vetoed else self.triage.failures
        return [] if self.result == "pass" else [failed.id for failed in failures]


class Checkpoint(Struct, frozen=True, kw_only=True):
    number: int
    """The iteration's number, or 0 for the baseline."""
    commit: str
    parent: str
    """The snapshot that the iteration started from."""
    changed: Difference = Difference()
    verified: VerifiedCheck
    agent_said: str = ""
    """The end of the agent's output."""
    faults: tuple[str, ...] = ()
    """How the agent's process failed, such as by a crash or a time-out."""
    seconds: float = 0.0
    verdict: Verdict = Verdict.OK
    rule: str | None = None
    fixed: tuple[str, ...] = ()
    broken: tuple[str, ...] = ()
    """Like ``fixed``, this compares with the state that the iteration started from."""
    against_best: Literal["better", "same", "worse"] = "same"
    """How the daemon ranked it."""
    target: str = ""
    """The failure to work on next."""


class RunResult(Struct, frozen=True, kw_only=True):
    run: str
    loop: str
    verdict: Verdict
    """``done``, ``stop`` or ``escalate``."""
    rule: str | None
    summary: str
    next: str
    report: str | None
    """The path of the report."""
    worktree: Worktree
    base: str
    head: str
    checkpoints: tuple[Checkpoint, ...]
    """All the checkpoints in order, starting with the baseline."""
    best: int
    notes: tuple[str, ...]
    """Every warning of the run."""
    seconds: float

    @property
    def iterations(self) -> int:
        return len(self.checkpoints) - 1

    @property
    def exit_code(self) -> int:
        return RUN_EXIT_CODES[self.verdict]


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
    """Work that has passed every other step and now needs a person's approval."""

    run: str
    loop: str
    iteration: int
    commit: str
    diff: str
    output: str


class ApprovalAnswer(Struct, frozen=True):
    approved: bool
    reason: str = ""
    """The reason for a refusal goes into the next prompt."""


Approver = Callable[[Candidate], Awaitable[ApprovalAnswer]]


def is_tampered(checkpoint: Checkpoint) -> bool:
    """True if the check passed, but the daemon did not accept the pass."""
    return checkpoint.verified.result == "pass" and checkpoint.verdict is not Verdict.DONE


def ran_no_test(verified: VerifiedCheck) -> bool:
    triage = verified.triage
    return verified.result == "fail" and triage.passed == 0 and not (triage.failed or triage.failures)


def describe_result(checkpoint: Checkpoint) -> str:
    """For example, ``2 failing, 10 passing, score 61``."""
    verified, triage = checkpoint.verified, checkpoint.verified.triage
    if verified.result == "pass":
        words = ["the check passes" + (", but that does not count" if is_tampered(checkpoint) else "")]
    elif verified.vetoed:
        words = [one_line(verified.objections[0].message, 100)]
    elif ran_no_test(verified):
        words = [f"no test ran (exit {verified.exit_code})"]
    elif triage.tool:
        words = [f"{measure(triage).failing or 0} failing"]
        words += [f"{triage.passed} passing"] if triage.passed else []
    else:
        words = [f"the check fails (exit {verified.exit_code})"]
    scored = verified.score is not None and verified.result != "partial"
    return ", ".join([*words, f"score {verified.score:.15g}"] if scored else words)


def describe_change(checkpoint: Checkpoint) -> str:
    changed = checkpoint.changed
    if not changed.files:
        return "changed nothing"
    names = listed(changed.files, 3) if len(changed.files) <= 3 else plural(len(changed.files), "file")
    return f"changed {names} (+{changed.added} -{changed.removed})"


def fixed_and_broken(before: Checkpoint, after: Checkpoint) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A checkpoint that ranks as worse has fixed nothing, since tests may be weakened or not have run."""
    then, now = before.verified, after.verified
    fixed = [each for each in then.failing if each not in now.failing and each != NO_CHANGE]
    broken = [each for each in now.failing if each not in then.failing and not is_refusal(each)]
    return () if after.against_best == "worse" else tuple(fixed), tuple(broken)
