"""The state of a pull request or a branch, and what a repository's loops share.

Jobs and tests are keyed by short digests, and each table forgets its oldest entries, to keep the state small.
"""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct, field

from loopwarden.model.episode import LoggedAttempt
from loopwarden.model.finding import Finding
from loopwarden.model.triage import Stage, Tampering, Triage

if TYPE_CHECKING:
    from loopwarden.model.loop import Loop

Colour = Literal["pending", "green", "red"]


class CiJob(Struct, kw_only=True, omit_defaults=True):
    """One job on one head, over all its runs."""

    name: str
    summary: bool = False
    suite: int | None = None
    aside: Literal["replaced", "forgiven", "chore"] | None = None
    """Why the job does not count: a later suite ran it again, its suite passed though the job failed, or its
    suite is the forge's own work."""
    blocked: bool = False
    """The run had to wait for approval, so it is awaited even though it is a summary."""
    chore: bool = False
    """This summary said that its suite is the forge's own work."""
    result: Literal["pass", "fail", "cancelled"] | None = None
    """The result of the newest run that passed or failed. It is ``cancelled`` only if no run did."""
    run: int | None = None
    """The run that gave the result."""
    newest: int | None = None
    """The newest run that has been reported."""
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
    had_passed: bool = False
    """The job failed after it had passed on this head."""
    outages: int = 0
    """Runs in a row that failed because of the machinery."""
    reruns: int = 0
    sums_up: bool = False
    """The job fails only because others did, as an ``all-green`` job does."""


class SuiteKey(Struct, array_like=True):
    """Digests of what tells one workflow from another, as far as they are known."""

    workflow: str | None = None
    trigger: str | None = None


class JobLocation(Struct, kw_only=True, omit_defaults=True):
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
    last_result: float = field(default=0.0, name="heard")
    """When the head's last result arrived."""
    jobs: dict[str, CiJob] = {}
    """The jobs by slot. A job has one slot in each suite."""
    suites: dict[int, SuiteKey] = {}
    overflowed: bool = field(default=False, name="crowded")
    """The head has more jobs than are kept."""
    expected: list[str] = []
    """Jobs of the head before it that have not reported yet."""
    runs: list[str] = []
    """Runs whose names give no order, in the order in which they came."""
    evidence: dict[str, Triage] = {}
    """The failures, each shared by the jobs that fail alike."""
    origins: dict[str, JobLocation] = {}
    inherited: list[str] = []
    """Failures that the base had too. They stay excused here after the base is mended."""
    diff_asked: float | None = None
    diff_missing: str | None = None
    """Why the diff that was asked for could not be had."""
    files: int | None = None
    """How many files its diff touches."""
    colour: Colour = "pending"
    settled: bool = False
    passes: bool = False
    """When the head last settled, it had no failure of its own, and the failing jobs had run."""
    finding: Finding = Finding()
    """The rules' finding when the head last settled. A later result can revise it."""
    red_since: float | None = None
    announced: bool = field(default=False, name="told")
    """The head's failure notice has been published."""
    counted: bool = False
    """The head counts as one of the loop's iterations."""
    page: str | None = None
    """The page of results that holds the head's record."""
    recorded: str = ""
    """A digest of what was last written there."""
    reviewed: bool = False
    predates_recovery: bool = field(default=False, name="excused")
    """A recovery came after this head failed, so it brings no verdict."""
    resumed: bool = field(default=False, name="pardoned")
    """A person resumed the loop, so this head uses no iteration."""
    by_person: bool = False
    """A person pushed it to an agent's pull request, so it is no attempt of the agent's."""
    excuse: Literal["inherited", "known"] | None = None
    """Why the head does not count, though it is red."""
    failed_before: list[str] = []
    """The tests that failed on the base and on the previous head. A new message makes one the head's own."""
    diff: str | None = None
    """A digest of the push's diff, once that has been read."""
    earlier_diffs: list[str | None] = []
    """The digests of the last two diffs, if this push may be one of a bot's idle ones."""
    idle_pushes: int = 0
    """How many pushes in a row have changed nothing. This one is added when its diff has been read."""

    @property
    def is_at_fault(self) -> bool:
        return self.colour == "red" and self.excuse is None

    @property
    def current(self) -> dict[str, CiJob]:
        return {slot: job for slot, job in self.jobs.items() if job.aside is None}


class HeadFailure(Struct, kw_only=True, omit_defaults=True):
    """What fails by a head's own fault, over all its jobs, reduced to what is needed to compare heads."""

    signature: str | None = None
    """None unless a log or a report explains every failed job."""
    stage: Stage | None = None
    count: int = 0
    passed: int | None = None
    score: float | None = None
    jobs: list[str] = []
    tests: list[str] = []
    """The first few failing ids."""


class HeadHistory(Struct, kw_only=True, omit_defaults=True):
    """The heads since the last green one, not counting the current."""

    red: int = 0
    outages: int = 0
    seconds: float = 0.0
    """Time spent pushing since the last progress."""
    recoveries: int = 0
    denials: int = 0
    false_claims: int = 0
    attempts: list[LoggedAttempt] = []
    last: HeadFailure | None = None
    best: HeadFailure | None = None
    signatures: list[str] = []
    """The failures since the last progress or recovery."""
    files: list[int] = []
    passed: list[str] = []
    """Jobs that have passed on a red head."""
    flaky: list[str] = []
    """Tests that were excused as flaky, and never passed."""
    tampering: list[Tampering] = []
    untampered: str | None = None
    """The last red head whose failure was not hidden. Diffs are read from there."""
    untampered_signature: str | None = None
    """That head's failure."""
    quiet: list[str] = []
    """The rules that a person called wrong."""


class Reviews(Struct, kw_only=True, omit_defaults=True):
    rounds: int = 0
    objectors: list[str] = []
    seen: list[str] = field(default_factory=list, name="heard")
    """Digests of the reviews of this head."""
    asked: str | None = None
    """A digest of the last round's list of findings."""
    times_asked: int = 1
    """How many rounds in a row have had that list."""
    finding: Finding = Finding()
    recoveries: int = 0
    """Resets since the findings last changed. Unlike those in `HeadHistory`, they outlast a green head."""


class ForgeState(Struct, kw_only=True, omit_defaults=True):
    strict: bool = False
    """The pull request is an agent's, so the rules apply to it."""
    agent: bool | None = None
    """Whether the events themselves said that it is an agent's."""
    named: bool = False
    """The settings name it as an agent's."""
    author: str | None = None
    base: str | None = None
    facts: str = ""
    """A digest of the pull request's details, by which a repeated event is recognised."""
    queue: str | None = None
    """The queue of tasks for its forge."""
    gets_commits: bool = field(default=False, name="told_of_commits")
    """Commit events arrive for this loop. Until they do, a result for a new commit makes a new head."""
    closed: bool = False
    head: Head | None = None
    former: list[str] = []
    red_jobs: list[str] = []
    """Digests of the jobs that have failed here and not passed since."""
    red_records: dict[str, tuple[str, str]] = {}
    """The page and the key of the records of the latest red heads, which a late re-run can still change."""
    streak: HeadHistory = field(default_factory=HeadHistory)
    reviews: Reviews = field(default_factory=Reviews)
    earlier_finding: Finding = field(default=Finding(), name="carried")
    """The finding on earlier heads. A true pass of this head lifts it."""
    event_finding: Finding = field(default=Finding(), name="raised")
    """The finding on anything other than a result or a review, such as a claim or a comment."""
    was_red: bool = False
    inherited: str | None = None
    """The inherited failure that was last reported."""
    max: int | None = None
    """The maximum, once a person has extended it."""
    bot_comments: dict[str, int] = {}
    """How many bot comments in a row each thread has had."""
    bot: bool = False
    """The forge said that the author is a bot's account."""
    commenting_bots: list[str] = []
    """Digests of the logins that wrote those comments."""
    messages: dict[str, int] = {}
    """How often each recent message was written by one login since the last push, by a digest of both."""
    said: list[str] = []
    """Digests of the exact text of people's recent comments."""
    person_spoke: float = 0.0
    """When the last of those came."""
    first_pusher: str | None = None
    """An agent may push under another login than the one that its pull request is opened in."""
    draft: bool = False


def head_state(loop: "Loop") -> Colour:
    """A head with a failed job is red, even if the failure is not counted against it."""
    return loop.forge.head.colour if loop.forge and loop.forge.head else "pending"


REPOSITORY_PREFIX = "repository:"
NAMES_PREFIX = "repository-names:"


class RepositoryNames(Struct):
    """What a forge has called one repository. It is stored under the name that its loops have, its home."""

    names: list[str]
    """The current name comes last."""
    source: str = ""
    """The ``[webhooks.NAME]`` that reports on it. One that can call the API is preferred."""


class RepositoryAlias(Struct):
    """Leads from a repository's id, or from any of its names in any letter case, to its home."""

    home: str


def alias_key(name: str) -> str:
    return f"repository-alias:{name.lower()}"


class KnownPull(Struct, kw_only=True, omit_defaults=True):
    branch: str | None = None
    base: str | None = None
    author: str | None = None
    closed: bool = False
    unwatched: str | None = None
    """Why the settings leave the pull request out."""
    failed: float | None = None
    """Since when its head has been red by its own fault."""
    signature: str | None = None
    chain: int = 0
    """The position of an agent's pull request in a chain of fixes for fixes, counted from 1."""
    stacked: int = 0
    """Its position in a stack of an agent's pull requests, each opened on a red one."""
    head: str | None = None
    """The key of its head, until it is merged."""
    outage: str | None = None
    """A digest of its head's infrastructure failure."""


class BaseFailure(Struct, kw_only=True, omit_defaults=True):
    keys: list[str] = field(default_factory=list, name="marks")
    """The keys of what fails: tests, or a job of which nothing more is known."""
    count: int = 0
    """The largest number of failures in one job, whether they are named here or not."""


class PageCursor(Struct, kw_only=True, omit_defaults=True):
    """How many records of results were begun on the latest day that had any."""

    day: int = 0
    records: int = 0


class Breakage(Struct, kw_only=True):
    """One failure that several open pull requests into one branch have in common."""

    base: str
    keys: list[str]
    pulls: list[int]
    """The pull requests that it affects, until one of them is green."""
    time: float
    count: int = 0
    """The largest number of failures in one job, whether they are named here or not."""
    escalated_pull: int | None = None
    """The pull request on which it was escalated, if it was not escalated on the base."""


class RepositoryState(Struct, kw_only=True, omit_defaults=True):
    pulls: dict[int, KnownPull] = {}
    commits: dict[str, int | str] = {}
    """The pull request or the branch that each recent head belongs to."""
    early: dict[str, Head] = {}
    """Results that came before their commit."""
    failing: dict[str, BaseFailure] = {}
    """What fails on each branch."""
    flaky: dict[str, float] = {}
    """When each test last failed and then passed on one commit."""
    failing_runs: dict[str, list[str]] = {}
    """For a job and a test, the last few runs in a row that it failed, on any head."""
    results: PageCursor = field(default_factory=PageCursor)
    hooked: dict[str, float] = {}
    """When an agent's hook last spoke from each branch."""
    known: dict[str, list[str]] = {}
    """The known failures of each branch."""
    breakages: list[Breakage] = []

    def pull_from(self, branch: str) -> int | None:
        """The newest open pull request from this branch."""
        found = (
            number
            for number, pull in self.pulls.items()
            if pull.branch == branch and pull.base != branch and not pull.closed
        )
        return max(found, default=None)
