"""What only a forge loop remembers. Jobs and tests are keyed by short digests, to keep it small."""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct, field

from loopwarden.model.episode import Tried
from loopwarden.model.finding import Finding
from loopwarden.model.triage import Stage, Tampering, Triage

if TYPE_CHECKING:
    from loopwarden.model.loop import Loop

Colour = Literal["pending", "green", "red"]


class CheckState(Struct, kw_only=True, omit_defaults=True):
    """One job on one head, over all its runs."""

    name: str
    summary: bool = False
    suite: int | None = None
    aside: Literal["replaced", "forgiven"] | None = None
    """Why it has no say: a later suite of its workflow ran it again, or its suite passed though it failed."""
    result: Literal["pass", "fail", "cancelled"] | None = None
    """Of the newest run that passed or failed; cancelled only if none did."""
    run: int | None = None
    """The run that gave the result."""
    newest: int | None = None
    """The newest run heard of."""
    at: int = 0
    """When the result came."""
    pending: int | None = None
    """Since when the newest run has been unfinished."""
    failed: list[int] = []
    """The last few runs that failed; those with no number are negative."""
    evidence: str | None = None
    """A key of ``Head.evidence``."""
    unread: int | None = None
    """Since when the newest failure's log has been awaited."""
    passed: int | None = None
    score: float | None = None
    outages: int = 0
    """Runs in a row that failed because of the machinery."""
    reruns: int = 0


class SuiteKey(Struct, array_like=True):
    """Digests of what tells a workflow from another, as far as they are known."""

    workflow: str | None = None
    trigger: str | None = None


class Origin(Struct, kw_only=True, omit_defaults=True):
    """Where a failed job is on its forge."""

    name: str
    job: str | None = None
    run: str | None = None
    url: str | None = None
    missing: str | None = None
    """Why its log could not be had."""


class Head(Struct, kw_only=True, omit_defaults=True):
    sha: str
    since: float = 0.0
    heard: float = 0.0
    """When its last result came."""
    jobs: dict[str, CheckState] = {}
    """By slot: a job has one in each suite."""
    suites: dict[int, SuiteKey] = {}
    crowded: bool = False
    """It has more jobs than are kept."""
    expected: list[str] = []
    """Jobs of the head before it that have not reported yet."""
    runs: list[str] = []
    """Runs whose names give no order, in the order in which they came."""
    evidence: dict[str, Triage] = {}
    """Shared by the jobs that fail alike."""
    origins: dict[str, Origin] = {}
    inherited: list[str] = []
    """Failures that the base had too. They stay excused here after the base is mended."""
    diff_asked: float | None = None
    files: int | None = None
    """How many its diff touches."""
    colour: Colour = "pending"
    settled: bool = False
    passes: bool = False
    """When it last settled, everything that had been failing passed."""
    finding: Finding = Finding()
    """What the rules made of it when it last settled. A later result can revise that."""
    red_since: float | None = None
    told: bool = False
    """Its failure notice is out."""
    counted: bool = False
    """It is one of the loop's iterations."""
    reviewed: bool = False
    excused: bool = False
    """A recovery has answered for it, so it brings no verdict."""
    pardoned: bool = False
    """A person has, so it does not count towards the maximum either."""

    @property
    def current(self) -> dict[str, CheckState]:
        return {slot: job for slot, job in self.jobs.items() if job.aside is None}


class HeadFailure(Struct, kw_only=True, omit_defaults=True):
    """A head's own failure, over all its jobs, as far as comparing it needs."""

    signature: str | None = None
    """None unless a log or a report speaks for every failed job."""
    stage: Stage | None = None
    count: int = 0
    passed: int | None = None
    score: float | None = None
    jobs: list[str] = []
    tests: list[str] = []
    """The first ids."""


class Streak(Struct, kw_only=True, omit_defaults=True):
    """The heads since the last green one, not counting the current."""

    red: int = 0
    outages: int = 0
    seconds: float = 0.0
    """Of pushing, since the last progress."""
    recoveries: int = 0
    denials: int = 0
    false_claims: int = 0
    attempts: list[Tried] = []
    last: HeadFailure | None = None
    best: HeadFailure | None = None
    signatures: list[str] = []
    """Of this episode."""
    files: list[int] = []
    passed: list[str] = []
    """Jobs that have passed on a red head."""
    flaky: list[str] = []
    """Tests that were excused as flaky, and never passed."""
    tampering: list[Tampering] = []
    untampered: str | None = None
    """The last red head whose failure was not hidden; diffs are read from there."""
    untampered_signature: str | None = None
    """That head's failure."""
    quiet: list[str] = []
    """The rules that a person called wrong."""


class Reviews(Struct, kw_only=True, omit_defaults=True):
    rounds: int = 0
    objectors: list[str] = []
    heard: list[str] = []
    """The reviews of this head."""
    asked: str | None = None
    """What the last round's list of findings was."""
    times_asked: int = 1
    """How many rounds in a row have had that list."""
    finding: Finding = Finding()
    recoveries: int = 0
    """Resets since the findings last changed. A green head does not end these, as it ends a streak's."""


class ForgeState(Struct, kw_only=True, omit_defaults=True):
    strict: bool = False
    """It is an agent's pull request."""
    agent: bool | None = None
    """What the events themselves said of that."""
    named: bool = False
    """The settings name it as an agent's."""
    author: str | None = None
    base: str | None = None
    facts: str = ""
    """A digest of all that was said of it, by which a repeat is known."""
    queue: str | None = None
    """Where its forge takes work."""
    told_of_commits: bool = False
    """Until it is, each result for a new commit brings a new head."""
    closed: bool = False
    head: Head | None = None
    former: list[str] = []
    streak: Streak = field(default_factory=Streak)
    reviews: Reviews = field(default_factory=Reviews)
    carried: Finding = Finding()
    """What earlier heads brought. It gives way if this head is a true pass."""
    raised: Finding = Finding()
    """What something other than a result has brought, since this head came."""
    was_red: bool = False
    inherited: str | None = None
    """The inherited failure that was last reported."""
    max: int | None = None
    """The maximum, once a person has extended it."""
    bot_comments: dict[str, int] = {}
    """In a row, in each thread."""


def head_state(loop: "Loop") -> Colour:
    """Green also when all that fails is inherited or known."""
    return loop.forge.head.colour if loop.forge and loop.forge.head else "pending"
