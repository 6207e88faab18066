"""A loop's state. It is bounded; the history is kept apart."""

from typing import Literal

from msgspec import Struct, field

from loopwarden.model.checks import CheckLedger
from loopwarden.model.driven import DrivenRun
from loopwarden.model.episode import Activity, Episode, IterationHistory
from loopwarden.model.events import Budget, ContractKind, Gate, OnStall
from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import ForgeState, PageCursor
from loopwarden.model.history import AttemptCounter
from loopwarden.model.notices import Kind
from loopwarden.model.spend import Spending
from loopwarden.model.triage import Triage

__all__ = ["Contract", "Flapping", "Loop", "LoopKind"]

LAYOUT = 2

LoopKind = Literal["observed", "declared", "pull-request", "branch", "schedule"]


class Contract(Struct, kw_only=True, omit_defaults=True):
    goal: str = ""
    check: str = ""
    kind: ContractKind = "fix"
    max: int
    budget: Budget | None = None
    allow: list[Gate] = []
    on_stall: OnStall = "stop"
    on_success: bool = False
    work_item: bool = False
    met: str = ""
    """How the check passed, while ``on_success`` has yet to succeed."""
    way_out: str = ""
    """The command that lets a work item go on, once it has been handed to a person."""


class Flapping(Struct, kw_only=True, omit_defaults=True):
    """How a schedule's check has changed between passing and failing since its result was last steady."""

    breakages: int = 0
    """How often it began to fail."""
    escalated: bool = False
    changed: float = 0.0
    """When the result last changed."""
    runs: int = 0
    """The runs in a row that have had the present result."""


class Override(Struct, array_like=True):
    """A person's command that lifted a rule's verdict."""

    time: float
    rule: str
    command: str
    by: str | None


class UntakenNotice(Struct, array_like=True):
    """A notice that asks an agent for work, and that nobody has taken yet."""

    id: str
    kind: Kind
    head: int
    """A hash of the loop's head when the notice was published."""
    without_hooks: bool
    """A bot or a program works in the loop, so an agent is expected even if no hook has spoken."""
    overdue: bool = False


class Unattended(Struct):
    """The escalation of a notice that no agent took in time."""

    finding: Finding
    notice: str
    alarm: str
    """The id of the ``escalate`` notice that told a person."""
    since: float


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
    """The total over the loop's whole life."""
    episode: Episode = field(default_factory=Episode)
    activity: Activity = field(default_factory=Activity)
    failure: Triage | None = None
    """What fails now."""
    known: list[str] = []
    contract: Contract | None = None
    course: IterationHistory | None = None
    branch: str | None = None
    head: str | None = None
    url: str | None = None
    forge: ForgeState | None = None
    receipt: str | None = None
    """What a person should know of the checks, as of the last finish or run. None when all is well."""
    wrong: dict[str, int] = {}
    """How often a person called each rule wrong."""
    flapping: Flapping | None = None
    ledger: CheckLedger = field(default_factory=CheckLedger)
    layout: int = 1
    """The version of the layout in which it is stored: see ``upgrade``."""
    attempts: AttemptCounter = field(default_factory=AttemptCounter)
    owner: str | None = None
    """The person whose loop this is."""
    owner_given: bool = False
    """An event named the owner, so the daemon's own user does not replace them."""
    overrides: list[Override] = []
    """The latest ones, oldest first."""
    results: PageCursor | None = None
    """Where a schedule's next run is recorded."""
    untaken: list[UntakenNotice] = []
    unattended: Unattended | None = None
    spending: Spending = field(default_factory=Spending)
    changed_files: list[str] = field(default_factory=list, name="committed_files")
    """The paths that were edited or committed, the latest last, as many as there is room for."""
    lower_is_better: bool = False
    """Its checks' scores should fall. They are then kept negated, so that a higher one is always better."""
    run: DrivenRun | None = None

    @property
    def is_red(self) -> bool:
        """True if one of its checks failed when it was last run."""
        return self.failure is not None or any(check.failing_kinds for check in self.ledger.red)

    @property
    def shown(self) -> Finding:
        """The verdict that is reported. While the loop is unattended it is not the one that denies calls."""
        return self.unattended.finding if self.unattended else self.standing
