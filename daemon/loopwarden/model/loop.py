"""A loop's state. It is bounded; the history is kept apart."""

from typing import Literal

from msgspec import Struct, field

from loopwarden.model.events import Budget, ContractKind, Gate
from loopwarden.model.forge_state import ForgeState
from loopwarden.model.outcomes import Verdict
from loopwarden.model.triage import Triage

LoopKind = Literal["observed", "declared", "pull-request", "branch", "schedule"]


class Finding(Struct, frozen=True, omit_defaults=True):
    """A rule's judgement. The one in force is the loop's standing."""

    verdict: Verdict = Verdict.OK
    rule: str | None = None
    summary: str = ""
    evidence: tuple[str, ...] = ()
    next: str = ""
    denies: str | None = None
    """The one file that a stop denies, if it is limited to one."""


class Episode(Struct, kw_only=True, omit_defaults=True):
    started: float = 0.0
    edits: dict[str, int] = {}
    """Counted edits, by path."""


class Contract(Struct, kw_only=True, omit_defaults=True):
    goal: str = ""
    check: str = ""
    kind: ContractKind = "fix"
    max: int
    budget: Budget | None = None
    allow: list[Gate] = []


class Loop(Struct, kw_only=True, omit_defaults=True):
    """Times are seconds since the epoch."""

    name: str
    kind: LoopKind = "observed"
    standing: Finding = Finding()
    since: float = 0.0
    """When the verdict last changed."""
    notice: str | None = None
    """The notice of that change, and its report."""
    report: str | None = None
    started: float = 0.0
    updated: float = 0.0
    deadline: float | None = None
    """When the loop wants a ``tick``."""
    iterations: int = 0
    """The lifetime total."""
    episode: Episode = field(default_factory=Episode)
    failure: Triage | None = None
    """What fails now."""
    known: list[str] = []
    contract: Contract | None = None
    branch: str | None = None
    head: str | None = None
    url: str | None = None
    forge: ForgeState | None = None
