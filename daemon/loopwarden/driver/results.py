"""What a driven loop tells its caller, as it goes and at its end."""

from collections.abc import Awaitable, Callable
from typing import Literal

from msgspec import Struct

from loopwarden.model.outcomes import Verdict
from loopwarden.model.triage import Failed, Triage
from loopwarden.workspace.snapshot_diffs import Difference
from loopwarden.workspace.worktrees import Worktree


class Verified(Struct, frozen=True, kw_only=True):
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
    verified: Verified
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


class Started(Struct, frozen=True, kw_only=True, tag="started"):
    run: str
    loop: str
    worktree: Worktree
    resumed: bool


class Note(Struct, frozen=True, tag="note"):
    text: str
    warning: bool = False


class Reached(Struct, frozen=True, tag="checkpoint"):
    checkpoint: Checkpoint
    max: int


Progress = Started | Note | Reached
Listener = Callable[[Progress], None]


class Candidate(Struct, frozen=True, kw_only=True):
    """Work that passed every other step, put before a person."""

    run: str
    loop: str
    iteration: int
    commit: str
    diff: str
    output: str


class JudgeAnswer(Struct, frozen=True):
    approved: bool
    reason: str = ""
    """After a refusal, the next prompt holds it."""


Approver = Callable[[Candidate], Awaitable[JudgeAnswer]]
