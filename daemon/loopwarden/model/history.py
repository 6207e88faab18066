"""What a loop's history keeps of check runs and attempts, so that a report need not decide anything again.

An *attempt* is one change and its result: the edits between two runs of a check, an iteration of a declared
loop, or a head of a pull request. A *series* is all the attempts since the checks last passed. It spans
recoveries and small steps forward, so it is longer than an episode.

What failed on each head and in each scheduled run is also kept apart from its loop, on a ``ResultPage``.
"""

from typing import Literal

from msgspec import Struct, field

from loopwarden.model.checks import Measure
from loopwarden.model.triage import STAGES, Category, Triage

REVIEW = "review"
"""A review is recorded as a check with this name and this tool."""


class CheckRecord(Struct, kw_only=True, omit_defaults=True):
    """One run of a check, a script, a CI job or a review, as the trackers settled it."""

    name: str
    result: Literal["pass", "fail"]
    cleared: list[str] = []
    """The names of the checks that were failing until this run."""
    fixed: list[str] = []
    """The ids that were failing until this pass."""
    still_failing: list[str] = []
    """The names of the checks that the ledger holds to be failing after this pass."""
    script: bool = False
    triage: Triage | None = None
    """The failing ids and the counts. It is left out if it equals the triage in the event's facts."""


class AttemptRecord(Struct, kw_only=True, omit_defaults=True):
    """The attempt under way, as it stood after one event. A later record of it replaces an earlier one."""

    series: int = 0
    number: int = 0
    """0 is the baseline. If the number falls, the attempts from that number on were really one."""
    trend: Literal["better", "same", "worse"] | None = None
    """Its result against the best result before it."""
    unchanged: bool = False
    """It is known to have changed no file."""
    timed_out: bool = False
    """The agent ran out of time."""
    mended: bool = False
    """Nothing fails any more, so the next attempt starts a new series."""


class CheckpointResult(Struct, frozen=True, kw_only=True):
    """How good one checkpoint of a driven run is."""

    measure: Measure
    finished: bool
    """False if the check timed out or met an outage."""
    fails: bool
    """False if the check itself passed, and only a later step such as the judge refused the change."""
    gave_up: bool = False
    """The build stopped at an error, and so hides the errors behind it."""


class AttemptCounter(Struct, kw_only=True, omit_defaults=True):
    """The part of a loop's state that numbers its attempts, however much of the history is trimmed."""

    current: AttemptRecord = field(default_factory=AttemptRecord)
    checked: bool = False
    """The current attempt has a result."""
    logged: bool = False
    """An ``attempt`` event has described the current attempt."""
    files: list[int] = []
    """Hashes of the paths that the current attempt changed."""
    measure: Measure | None = None
    """The current attempt's result."""

    best: Measure | None = None
    """The best result of the earlier attempts of the series."""
    best_checkpoint: CheckpointResult | None = None
    failing: list[int] = []
    """Hashes of the names of the failing checks, in a loop that keeps no ledger."""
    troubled: bool = False
    """A check has failed in this series, or a rule has fired."""
    guessed: int = 0
    """How many attempts were counted only because no check had been seen yet."""

    sees_checks: bool = False
    head: str | None = None
    iterations: int = 0
    """The loop's ``head`` and ``iterations`` after the previous event."""


RESULTS_PREFIX = "results:"
PASSED = len(STAGES)
"""How far a job that passed has come. A job that failed has come as far as the index of its stage."""


class JobFailure(Struct, array_like=True, gc=False):
    """One test, diagnostic or outage in one job. If the id is empty, nothing is known but that it failed."""

    job: str
    id: str
    message: str
    category: Category
    stage: int
    runs: dict[str, float]
    """When each run failed with it. There is none if the tool itself ran the test again, and it passed."""
    flaked: float | None = None
    """When it was seen to have both failed and passed on this commit."""
    ended: float | None = None
    """When a later run on this commit was without it."""


class ResultRecord(Struct, kw_only=True, omit_defaults=True, gc=False):
    """What failed on one head or in one run of a schedule, and what that proves about earlier failures."""

    loop: str
    time: float
    sha: str | None = None
    branch: str | None = None
    on_base: bool = False
    failures: list[JobFailure] = []
    reached: dict[str, int] = {}
    """How far each job came that names all of its failures, or that passed after it had been failing."""
    closed: bool = False


class ResultPage(Struct, omit_defaults=True):
    """A few records of one repository or schedule, all begun on one day, so that they expire together."""

    records: dict[str, ResultRecord] = {}
