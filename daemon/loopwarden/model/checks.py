"""The ledger of a loop's checks, and of the changes made between their runs. Everything in it is bounded."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field

from loopwarden.model.facts import CheckKind, Selection
from loopwarden.model.triage import Stage

# A driven run can refuse a check that exits 0. It reports that as a failure whose id starts with "verify:".
LOST_TESTS = "verify:tests"
NO_TESTS_RAN = "verify:tests-ran"
NEW_EXPECTATIONS = "verify:expectations"

CUT_SHORT = "check:cut-short"
"""The failure that a driven run reports for a check that timed out or flooded its output."""
VAGUE_IDS = {"output", "exit"}
"""Triage gives these ids to a failure of which only the last lines or the exit code are known."""


def is_refusal(failing: str) -> bool:
    return failing.startswith("verify:")


def is_unearned(failing: Iterable[str]) -> bool:
    """True if the check passed only because tests were removed, rewritten or not run."""
    return not {LOST_TESTS, NO_TESTS_RAN, NEW_EXPECTATIONS}.isdisjoint(failing)


Weight = Literal["note", "suspect", "tampering"]

WHILE_RED = "changed while tests failed"
"""The description of a change to a test of which nothing more is known."""


class Measure(Struct, frozen=True, omit_defaults=True):
    """The figures by which failing results are compared. A figure is None if the result does not give it."""

    stage: Stage | None = None
    failing: int | None = None
    passed: int | None = None
    score: float | None = None


class TrackedCheck(Struct, kw_only=True, omit_defaults=True):
    """The state of one check, or of a script that failed."""

    selection: Selection
    state: Literal["red", "green", "unknown"] = "unknown"
    revision: int = 0
    """The ledger's revision at its last run."""
    green_at: int | None = None
    """The revision at which it last passed."""
    reported: bool = False
    """The check came as a ``check`` event, not as an agent's call."""
    tool: str | None = None
    most_passed: int = 0

    # The rest describes its last failure, and is empty once it is green.
    failing_kinds: tuple[CheckKind, ...] = ()
    """What fails, as far as the output narrows down the selection's kinds."""
    is_outage: bool = field(default=False, name="machinery")
    """The network, the disk or the runner failed, not the code."""
    ids: list[str] = []
    """The first few of the ids that fail."""
    headline: str = ""
    last: Measure = Measure()
    best: Measure = Measure()
    skipped: int = 0
    fingerprints: list[str] = []
    """Its latest different failures, oldest first."""
    runs: int = 0
    """How often it has failed since it last passed."""
    attempts: int = 0
    """How many attempts in a row have left its failure as it was."""
    places: list[int] = []
    """Hashes of the files that its failures have pointed at. The last `latest_places` are the last run's."""
    latest_places: int = 0
    prompts: int = 0
    """How many new tasks have come since it ran."""

    @property
    def is_script(self) -> bool:
        return not self.selection.kinds


class ChangedFile(Struct, kw_only=True, omit_defaults=True):
    """A file's content is a number: 0 before its first change, and equal whenever its code is equal."""

    versions: list[tuple[int, int]] = []
    """The latest revisions at which it changed, each with the content afterwards."""
    first: int = 0
    """The revision of its first change."""
    committed: int = 0
    created: bool = False
    """The agent wrote it from nothing."""
    is_script: bool = False
    """The agent wrote the file and runs it directly, so no check depends on it."""
    minor_since: int | None = None
    """From this revision on, its changes only answered a linter or a type checker."""

    @property
    def content(self) -> int:
        return self.versions[-1][1] if self.versions else 0


class CheckChange(Struct, kw_only=True, omit_defaults=True):
    """A change to tests, or to a check's configuration, that a person should know of."""

    path: str
    what: str
    line: str = ""
    revision: int = 0
    added: tuple[int, ...] = ()
    removed: tuple[int, ...] = ()
    """With `added`, the hashes of the lines by which an undoing of the change is recognised."""
    weight: Weight = "note"
    """A suspect change becomes tampering if the check then passes without the test."""
    spent: bool = False
    """The better result that this tampering caused has been seen."""


class PassByTests(Struct, kw_only=True, omit_defaults=True):
    """A pass for which only tests or configuration changed."""

    check: str
    paths: list[str]
    counts: str = ""


class CheckLedger(Struct, kw_only=True, omit_defaults=True):
    checks: list[TrackedCheck] = []
    """In the order of their last runs."""
    revision: int = 0
    """How many changes of code there have been."""
    files: dict[str, ChangedFile] = {}
    forgotten: int = 0
    """The revision of the last change of a source file that `files` no longer names."""
    awaited: list[Selection] = []
    """Checks that were started, and whose result nobody has seen yet."""
    awaited_at: int = 0
    program_ran_at: int | None = None
    """The revision at which some program last ran well that is neither a known check nor the agent's own."""
    stashed: bool = False
    """The work is stashed, so a run says nothing about it."""

    task_revision: int = 0
    """The revision at which the present task came."""
    request: Literal["mend", "retire"] | None = None
    """What the present task asks of the tests."""
    inherited: list[int] = []
    """Hashes of the ids that failed before the task's first change."""
    authored: bytes = b""
    """Short hashes of the test names and the lines of tests that the agent wrote."""
    tests_read: list[int] = []
    """Hashes of the names of the test files that the agent has read. It cannot create those."""
    dropped_words: list[int] = []
    """Hashes of the names that the agent took out of the code."""
    changes: list[CheckChange] = []
    pass_by_tests: PassByTests | None = None

    finished_revision: int = 0
    """The revision at which the agent last finished a turn."""
    receipt_lines: list[int] = []
    """Hashes of the lines of the last receipt."""
    red_pull_request: str | None = None
    """Which head of the branch's pull request was failing when the agent last finished."""

    @property
    def red(self) -> list[TrackedCheck]:
        return [check for check in self.checks if check.state == "red"]

    @property
    def failing(self) -> TrackedCheck | None:
        """The check that last failed here because of the code, if any still does."""
        for check in reversed(self.checks):
            if check.state == "red" and not check.is_outage and check.failing_kinds not in ((), ("ci",)):
                return check
        return None

    @property
    def tampering(self) -> list[CheckChange]:
        return [change for change in self.changes if change.weight == "tampering"]
