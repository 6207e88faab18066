"""Everything that is settled about a driven loop before it starts."""

from pathlib import Path

from msgspec import Struct

from loopwarden.model.events import Budget, ContractKind, Gate, OnStall
from loopwarden.workspace.worktrees import Worktree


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
