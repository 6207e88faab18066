"""The public view of a loop, as ``status --json`` and ``GET /v1/loops`` give it."""

from datetime import UTC, datetime

from msgspec import Struct

from loopwarden.model.driven import DrivenRun
from loopwarden.model.events import Gate
from loopwarden.model.loop import Contract, Loop, LoopKind
from loopwarden.model.names import short
from loopwarden.model.outcomes import Verdict
from loopwarden.model.spend import Spend

__all__ = ["LoopStatus", "describe"]


class OwnVerdict(Struct):
    verdict: Verdict
    rule: str | None
    summary: str
    next: str


class FileEdits(Struct):
    """The count that the `edits` rule goes by for one file, and its limits there."""

    count: int
    warn: int
    stop: int
    any_kind: bool
    """The count is of all edits, and not only of the retries."""
    off: bool
    """The rule is turned off for this file, or a person has called it wrong there."""


class LoopStatus(Struct, kw_only=True):
    loop: str
    short: str
    kind: LoopKind
    verdict: Verdict
    rule: str | None
    summary: str
    next: str
    iterations: int
    edits: dict[str, int]
    failing: list[str]
    known: list[str]
    contract: Contract | None
    branch: str | None
    head: str | None
    url: str | None
    notice: str | None
    report: str | None
    started: datetime
    episode_started: datetime
    since: datetime
    updated: datetime
    receipt: str | None = None
    wrong: dict[str, int] = {}
    """How often a person called each rule wrong."""
    gate: Gate | None = None
    """The gate at which the loop waits for a person's approval."""
    owner: str | None = None
    tokens: int = 0
    """With the next two: what the loop has spent in its whole life. See ``Spend``."""
    cost: float | None = None
    unpriced_tokens: int = 0
    spend_by_day: dict[str, Spend] = {}
    own_verdict: OwnVerdict | None = None
    """While the loop is unattended: the verdict that its agent is held to."""
    failing_count: int = 0
    """How many tests or diagnostics fail. It exceeds ``failing`` if some are not named."""
    edit_meters: dict[str, FileEdits] = {}
    files: list[str] = []
    """The files that were changed lately, whether or not the edits counted."""
    run: DrivenRun | None = None
    """For a loop that `loopwarden run` or a card drives: whether that run is at work, or how it ended."""
    red: bool = False
    """A check failed when it was last run, even if it named no failure."""


def describe(loop: Loop) -> LoopStatus:
    def moment(seconds: float) -> datetime:
        return datetime.fromtimestamp(seconds or loop.started, UTC)

    own = loop.standing
    return LoopStatus(
        loop=loop.name,
        short=short(loop.name),
        kind=loop.kind,
        verdict=loop.shown.verdict,
        rule=loop.shown.rule,
        summary=loop.shown.summary,
        next=loop.shown.next,
        iterations=loop.iterations,
        edits=loop.episode.edits,
        failing=[failed.id for failed in loop.failure.failures] if loop.failure else [],
        known=loop.known,
        contract=loop.contract,
        branch=loop.branch,
        head=loop.head,
        url=loop.url,
        notice=loop.unattended.notice if loop.unattended else loop.notice,
        report=loop.report,
        started=moment(loop.started),
        episode_started=moment(loop.episode.started),
        since=moment(loop.unattended.since if loop.unattended else loop.since),
        updated=moment(loop.updated),
        receipt=loop.receipt,
        wrong=loop.wrong,
        gate=loop.standing.gate,
        owner=loop.owner,
        tokens=loop.spending.total.tokens,
        cost=loop.spending.total.cost,
        unpriced_tokens=loop.spending.total.unpriced_tokens,
        spend_by_day=loop.spending.by_day(),
        run=loop.run,
        red=loop.is_red,
        own_verdict=OwnVerdict(own.verdict, own.rule, own.summary, own.next) if loop.unattended else None,
        failing_count=max(loop.failure.failed or 0, len(loop.failure.failures)) if loop.failure else 0,
        edit_meters=_edit_meters(loop),
        files=sorted({*loop.changed_files, *loop.ledger.files, *loop.episode.files}),
    )


def _edit_meters(loop: Loop) -> dict[str, FileEdits]:
    episode, meters = loop.episode, {}
    for path, work in episode.files.items():
        if (meter := work.meter) and meter.count:
            off = meter.off or ("edits", path) in episode.quiet
            meters[path] = FileEdits(meter.count, meter.warn, meter.stop, meter.any_kind, off)
    return meters
