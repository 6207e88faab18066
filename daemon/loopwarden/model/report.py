"""A loop's report as data, with the consultations and solutions that it lists. None means not known."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from loopwarden.model.loop import LoopKind
from loopwarden.model.outcomes import Verdict
from loopwarden.model.triage import Category, Failed, Stage, Tampering

ProblemClass = Literal["implementation", "architecture", "platform", "performance", "compatibility", "domain"]


class ReportFailure(Struct, kw_only=True):
    check: str
    tool: str | None = None
    stage: Stage | None = None
    category: Category = "unknown"
    failures: list[Failed] = []
    count: int | None = None
    fingerprint: str | None = None
    excerpt: str = ""
    url: str | None = None
    refused: bool = False
    """The check itself passed, and a driven run's verification did not accept that."""
    gave_up: bool = False
    """The build stopped at an error, so ``count`` leaves out the errors behind it."""


class Problem(Struct, kw_only=True):
    failure: ReportFailure | None = None
    goal: str | None = None
    check: str | None = None
    """The command or the check that has to pass."""
    files: dict[str, int] = {}
    """How many attempts changed each file. The file changed most often comes first."""
    environment: dict[str, str] = {}
    calls: list[str] = []
    """The agent's last commands and tool calls."""


class ReportAttempt(Struct, kw_only=True):
    number: int
    """0 is the baseline: the check before any change."""
    started: datetime
    seconds: float = 0.0
    approach: str | None = None
    hypothesis: str | None = None
    learning: str | None = None
    account: str | None = None
    """In a driven run: how the agent's turn ended, and its last words."""
    files: list[str] = []
    diff: str | None = None
    sha: str | None = None
    result: Literal["pass", "fail", "partial"] | None = None
    failing: int | None = None
    passed: int | None = None
    score: float | None = None
    failure: ReportFailure | None = None
    trend: Literal["better", "same", "worse"] | None = None
    """Its result against the best result before it."""
    tampering: list[Tampering] = []
    unchanged: bool = False
    """The attempt is known to have changed no file."""
    not_rerun: bool = False
    """What it ran passes, but an earlier failure was not run again and still stands."""
    work: str | None = None
    """On a work list: the item, and what this iteration did to it."""
    timed_out: bool = False
    """The agent ran out of time."""
    lower_is_better: bool = False
    """The ``score`` should fall."""


class LoopPattern(Struct, kw_only=True):
    rule: str | None = None
    meaning: str | None = None
    shared_files: list[str] = []
    """The files that every attempt changed, not counting attempts that changed none."""
    never_fixed: list[str] = []
    fixed: list[str] = []
    broken: list[str] = []
    results: int = 0
    """How many attempts ended in a failure that has a fingerprint."""
    different: int = 0
    """How many different failures those were."""
    best: int | None = None
    """The number of the best attempt, if any did better than those before it."""
    recoveries: list[str] = []


class Classification(Struct):
    name: ProblemClass
    reason: str
    sign: str | None = None
    """The quoted output on which the reason rests."""


class Collaborator(Struct):
    name: str
    kind: Literal["person", "command"] = "person"
    contact: str | None = None


class NextStep(Struct):
    text: str
    command: str | None = None


class Request(Struct, kw_only=True):
    help: str
    constraints: list[str]
    known: list[str] = []


class Consultation(Struct, kw_only=True):
    """One request to a collaborator that is a command."""

    id: str
    collaborator: str
    state: Literal["sent", "answered", "closed"] = "sent"
    sent: datetime
    answered: datetime | None = None
    answer: str | None = None
    ending: str | None = None
    """Why the consultation was closed."""
    solved: bool = False


class OpenQuestion(Struct, kw_only=True):
    """What a consultation needs until it is closed."""

    site: str
    """The daemon that runs the collaborator's command."""
    prompt: str
    report: str
    fallback: str | None = None
    failure: ReportFailure | None = None
    files: list[str] = []
    starts: int = 0


class ConsultationLog(Struct):
    """What collaborators have been asked about one loop."""

    consultations: list[Consultation] = []
    """The oldest comes first. Only the last can be open."""
    question: OpenQuestion | None = None


class Solution(Struct, kw_only=True):
    id: str
    loop: str
    time: datetime
    text: str
    why: str | None = None
    """Why the earlier attempts failed."""
    prevention: str | None = None
    by: str | None = None
    confirmed: bool = False
    """The check had passed when the solution was recorded."""
    failure: ReportFailure | None = None
    files: list[str] = []


class Precedent(Struct):
    solution: Solution
    likeness: str


class Report(Struct, kw_only=True):
    loop: str
    short: str
    kind: LoopKind
    verdict: Verdict
    summary: str
    evidence: list[str]
    effect: str | None
    """What the verdict does until somebody acts."""
    url: str | None
    began: datetime
    """When this trouble began."""
    time: datetime
    """When the loop got its verdict."""
    seconds: float
    """The time of active work since ``began``."""
    complete: bool
    """False if the history no longer reaches back to the beginning."""
    mended: datetime | None
    """When the check passed again, if it has."""
    steps: list[NextStep]
    problem: Problem
    baseline: ReportAttempt | None
    attempts: list[ReportAttempt]
    pattern: LoopPattern
    classification: Classification
    collaborator: Collaborator
    fallback: Collaborator | None
    request: Request
    consultations: list[Consultation]
    seen_before: list[Precedent]
    attempt_count: int = 0
    """How many attempts there were, with those that the history no longer holds."""
    owner: str | None = None
