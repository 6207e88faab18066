"""The records that trackers hand to the rules. Each says what one event showed, whatever the kind of loop.

A rule names the record that it judges, and runs only when an event has produced one.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from loopwarden.model.checks import CheckChange, Measure, TrackedCheck
from loopwarden.model.episode import EditMeter, LoggedAttempt
from loopwarden.model.events import Attempt, Budget, Gate
from loopwarden.tracking.progress import Trend

Evidence = tuple[str, ...]


class FailedIteration(NamedTuple):
    """An iteration that did not meet the goal."""

    unit: Literal["iteration", "head", "review"]
    """A declared loop's change and check, a pull request's red head, or a round of review."""
    number: int
    maximum: int
    evidence: Evidence = ()
    failure: str | None = None
    """The failure's fingerprint. With None, it cannot be compared with any other failure."""
    earlier: Sequence[str] = ()
    """The fingerprints of the failed attempts since the last progress, oldest first."""
    baseline: str | None = None
    """The fingerprint of the failure before those attempts."""
    trend: Trend = Trend.SAME
    result: Measure = Measure()
    best: Measure = Measure()
    files_touched: Sequence[int] = ()
    """How many files each of the latest failed iterations touched. This iteration is last."""
    check: str | None = None
    headline: str = ""


class Tampered(NamedTuple):
    """A failing check has been weakened."""

    evidence: Evidence
    latest: CheckChange | None = None
    """The last such change in a worktree."""
    is_new: bool = False
    passes: bool = False
    decides: bool = True
    """The check decides whether the loop's goal is met. An agent's own run of it does not."""


class FalseClaim(NamedTuple):
    contradiction: str
    times: int
    evidence: Evidence = ()


class AttemptLog(NamedTuple):
    """An ``attempt`` event was logged as the last of these entries."""

    attempt: Attempt
    entries: list[LoggedAttempt]


class Denial(NamedTuple):
    """A stop denied a call."""

    times: int
    what: str


class Outage(NamedTuple):
    """A check failed because of the network, the disk or the runner."""

    times: int
    evidence: Evidence
    check: str | None = None


class PendingChecks(NamedTuple):
    since: dict[str, float]
    """When each unfinished check began to be awaited, by its name."""


class TimeOnFailure(NamedTuple):
    seconds: float
    """Active time since the last progress."""
    evidence: Evidence
    headline: str = ""


class RedStreak(NamedTuple):
    """A schedule's check or a branch has failed this many times in a row."""

    times: int
    evidence: Evidence
    check: str = ""
    headline: str = ""
    advice: str = ""


# Only a worktree gives the following records.


class EditedFiles(NamedTuple):
    paths: list[str]


class MostEditedFile(NamedTuple):
    """Of the files that an event changed, the one with the most counted edits."""

    path: str
    meter: EditMeter


class RevertedFile(NamedTuple):
    """A file went back to content that it had earlier in this episode."""

    path: str
    across_iterations: bool


class FailureSighting(NamedTuple):
    """The agent saw a failure after an attempt to mend it."""

    check: TrackedCheck
    times: int
    """How often the check has failed in exactly this way."""
    test: str | None
    """The test that has stayed red for the most attempts, whatever its message."""
    test_times: int
    came_back: bool
    """A different failure lay between this sighting and the previous one."""


class SameOutput(NamedTuple):
    """A reproduction script printed the same output after a change."""

    script: str
    times: int


class Repeats(NamedTuple):
    """One actor's counts since the last change, after a call that added to them."""

    call: str
    same_result: int = 0
    same_error: int = 0
    misses: int = 0
    nothing_new: int = 0


class Polling(NamedTuple):
    call: str
    since: float


class WorkItemEnded(NamedTuple):
    blocked: int
    """How many work items in a row are blocked."""
    idle: int
    """How many iterations in a row got no item done."""
    output: str


class ClosedGate(NamedTuple):
    gate: Gate
    command: str


class BudgetUse(NamedTuple):
    budget: Budget
    minutes: float
    tokens: int
    cost: float


class CapUse(NamedTuple):
    """What a loop has spent since a person last let it go past the caps."""

    tokens: int
    cost: float | None


class OpenedPlan(NamedTuple):
    plan: str
    open_plans: int


# Only a forge gives the following records.


class PushAfterStop(NamedTuple):
    sha: str


class BotComments(NamedTuple):
    in_a_row: int


class RepeatedMessage(NamedTuple):
    login: str
    text: str
    times: int


class IdlePushes(NamedTuple):
    in_a_row: int


class CommonFailure(NamedTuple):
    """Open pull requests into this branch fail in one way."""

    numbers: list[int]
    evidence: Evidence


class SharedFailure(NamedTuple):
    """The author's earlier pull requests failed in the same way as this one."""

    numbers: list[int]
    evidence: Evidence


class FixChain(NamedTuple):
    position: int
    """The pull request's position in a chain of fixes for fixes, counted from 1."""
    stacked: int
    """Its position in a stack of pull requests, each opened on a red one, whether or not they are fixes."""


class FailedDelivery(NamedTuple):
    """A run's ``on_success`` command has failed."""

    cause: str
    output: str
