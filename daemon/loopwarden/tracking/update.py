"""What the trackers recorded of one event. The rules read this, and the loop."""

from dataclasses import dataclass, field
from typing import NamedTuple

from loopwarden.model.checks import TrackedCheck
from loopwarden.model.events import Gate
from loopwarden.model.history import CheckRecord
from loopwarden.model.triage import Triage
from loopwarden.tracking.progress import Trend


class Sighted(NamedTuple):
    """A failure that the agent saw after an attempt to mend it."""

    check: TrackedCheck
    times: int
    """How often it has failed in just this way."""
    test: str | None
    """The test that has stayed red for the most attempts, whatever it said."""
    test_times: int
    came_back: bool
    """A different failure lay between this sighting and the one before."""


class Repeats(NamedTuple):
    """The counts of one actor's calls since the last change, after a call that added to them."""

    call: str
    same_result: int = 0
    same_error: int = 0
    misses: int = 0
    nothing_new: int = 0


class FailedIteration(NamedTuple):
    check: TrackedCheck
    trend: Trend
    times: int
    """How many iterations have failed in this way. One that changed nothing has repeated the one before."""
    came_back: bool


@dataclass(slots=True)
class Update:
    edited: list[str] = field(default_factory=list)
    returned: str | None = None
    """A file that went back to content that it had in this episode."""
    returned_across_iterations: bool = False
    sighted: Sighted | None = None
    same_output: tuple[str, int] | None = None
    """A reproduction script, and how often it has printed the same."""
    repeats: Repeats | None = None
    polled: str | None = None
    """A call that waits for something."""
    outage: Triage | None = None
    tampered: bool = False
    false_pass: bool = False
    contradiction: str | None = None
    """The fact that speaks against a claim."""
    receipt: str | None = None
    iteration: FailedIteration | None = None
    work_item: bool = False
    """An iteration of a work list ended."""
    gate: Gate | None = None
    denied: str | None = None
    """What a stop denied of an intent, if that counts as a denial."""
    opened_plan: bool = False
    checks: list[CheckRecord] = field(default_factory=list)
    """The runs that go into the event's history record."""
    trend: Trend | None = None
    """How the latest result compares with the best so far, if a tracker compared them."""
