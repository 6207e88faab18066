"""The daemon's JSON answers, as types for the dicts that ``Client`` returns.

A time is an RFC 3339 string. ``docs/events.md`` and ``docs/http.md`` explain the fields.
"""

from typing import Any, Literal, NotRequired, TypedDict

__all__ = [
    "AgentJson",
    "AgentNoticesJson",
    "AnswerResultJson",
    "AnsweredItemJson",
    "CauseJson",
    "DaemonJson",
    "DashboardLinkJson",
    "DeadLetterJson",
    "DeliveryJson",
    "DiagnosisJson",
    "DigestJson",
    "FaultJson",
    "FlakyTestJson",
    "HealthJson",
    "HeardNoticeJson",
    "HistoryJson",
    "InboxItemJson",
    "Json",
    "LoopJson",
    "LoopOffersJson",
    "NoticeJson",
    "OfferJson",
    "OutcomeJson",
    "PauseJson",
    "ReadinessJson",
    "ReceiptJson",
    "ReportJson",
    "RollbackJson",
    "ScheduleJson",
    "SinkJson",
    "SolvedJson",
    "SpendReportJson",
    "SpentJson",
    "VerdictName",
    "WatchJson",
]

Json = dict[str, Any]
VerdictName = Literal["ok", "warn", "stop", "escalate", "done"]
HALTING_VERDICTS = ("stop", "escalate")


class OutcomeJson(TypedDict):
    event: str
    loop: str | None
    status: Literal["counted", "duplicate", "echo", "stale", "ignored", "rejected"]
    verdict: VerdictName
    rule: str | None
    reason: str
    deny: bool
    notice: str | None
    type: str | None
    time: str
    receipt: str | None
    short_reason: NotRequired[str]
    owner: NotRequired[str]
    unjudged: NotRequired[str]


class NoticeJson(TypedDict):
    id: str
    time: str
    loop: str
    kind: str
    rule: str | None
    summary: str
    evidence: list[str]
    next: str
    report: str | None
    branch: str | None
    sha: str | None
    url: str | None
    sink: str | None
    repeats: str | None
    part: NotRequired[str]
    owner: str | None


class LoopJson(TypedDict):
    loop: str
    short: str
    kind: str
    verdict: VerdictName
    rule: str | None
    summary: str
    next: str
    iterations: int
    edits: dict[str, int]
    failing: list[str]
    known: list[str]
    contract: Json | None
    branch: str | None
    head: str | None
    url: str | None
    notice: str | None
    report: str | None
    started: str
    episode_started: str
    since: str
    updated: str
    receipt: str | None
    wrong: dict[str, int]
    gate: str | None
    owner: str | None
    tokens: int
    cost: float | None
    """None if no cost is known."""
    unpriced_tokens: int
    spend_by_day: dict[str, Json]
    own_verdict: Json | None
    """Given only while the loop is unattended."""
    failing_count: int
    """It exceeds the length of ``failing`` if some failures are not named."""
    edit_meters: dict[str, Json]
    files: list[str]
    run: Json | None
    """For a driven loop: the ``state`` of its run, with a ``summary``."""
    red: bool
    """A check failed when it was last run, even if it named no failure."""


class HistoryJson(TypedDict):
    loop: str
    status: LoopJson
    records: list[Json]


class ReportJson(TypedDict):
    loop: str
    markdown: str
    prompt: str
    package: Json


class ReceiptJson(TypedDict):
    loop: str
    seen: bool
    """False if the loop has had no event."""
    receipt: str | None


class FlakyTestJson(TypedDict):
    repository: str
    id: str
    count: int
    first: str
    last: str
    jobs: list[str]
    red_heads: int
    fails_every_time: bool


class CauseJson(TypedDict):
    repository: str
    summary: str
    status: Literal["new", "ongoing", "mended"]
    category: Literal["code", "infrastructure", "flaky", "unknown"]
    failures: list[dict[str, str]]
    jobs: list[str]
    red_heads: int
    scheduled_runs: int
    failed_runs: int
    loops: list[str]
    first: str
    last: str
    began: Json | None
    """The ``sha``, ``branch`` and ``time`` of the commit where it began on the base."""


class DigestJson(TypedDict):
    text: str
    digest: Json


class SpentJson(TypedDict, total=False):
    tokens: int
    cost: float


class SpendReportJson(TypedDict):
    since: str
    total: Json
    days: dict[str, Json]
    loops: list[Json]


class HeardNoticeJson(TypedDict):
    id: str
    time: str
    kind: str
    summary: str
    heard: list[Json]
    sinks: list[Json]
    """Each has a ``state``: ``delivered``, ``retrying`` or ``failed``."""
    complete: bool
    """False if the records no longer reach back to the notice, so that others may have heard it."""


class OfferJson(TypedDict):
    action: str
    label: str
    effect: str
    """What will happen."""
    reaches_agent: bool
    """An agent is given the answer's ``reason``."""
    max: int | None
    """For ``extend``: a maximum to suggest."""


class LoopOffersJson(TypedDict):
    loop: str
    item: str | None
    evidence: list[str]
    offers: list[OfferJson]
    held: str | None
    command: str | None


class InboxItemJson(TypedDict):
    id: str
    kind: str
    loop: str
    summary: str
    evidence: list[str]
    time: str
    actions: list[str]
    report: str | None
    max: int | None
    owner: str | None
    answer: Json | None
    loop_owner: str | None
    """The person whose loop it is about. ``owner`` is the card that asked."""
    gate: str | None
    offers: list[OfferJson]
    """The actions that can work now. ``actions`` has their names."""
    held: str | None
    """What keeps the work from going on, if no single answer would set it going."""
    command: str | None
    """The shell line that ``held``, or an answer's ``result``, asks a person to run."""


class AnsweredItemJson(InboxItemJson):
    result: str
    """What did happen."""
    waits: bool
    """True if the loop is in the inbox even so."""


class AnswerResultJson(TypedDict):
    result: str
    waits: bool
    command: str | None
    outcome: OutcomeJson | None
    """That of the answer's last event. It is ``rejected`` if the rules refused the answer."""


class SolvedJson(TypedDict):
    loop: str
    verdict: VerdictName
    solution: Json
    follow_ups: list[InboxItemJson]


class RollbackJson(TypedDict):
    path: str
    changed: bool
    removed: bool
    kept: str | None
    """The path of a copy of what was replaced."""
    doubt: str | None
    """Why the file could not be restored exactly to the start of the episode."""
    outcome: OutcomeJson


class WatchJson(TypedDict):
    path: str
    loop: str
    origin: Literal["settings", "added"]
    check: str | None
    ready: bool
    ok: bool
    detail: str
    folders: int


class AgentJson(TypedDict):
    client: str
    last_heard: str | None
    loop: str | None


class AgentNoticesJson(TypedDict):
    notices: list[NoticeJson]
    text: str


class SinkJson(TypedDict):
    name: str
    kind: str
    kinds: list[str] | None
    loops: list[str]
    error: str | None
    delivered: int
    failed_attempts: int
    waiting: int
    kept: int
    """The number of dead letters."""
    owners: list[str]


class DeliveryJson(TypedDict):
    sink: str
    id: str
    delivered: bool
    error: str | None


class DeadLetterJson(TypedDict):
    id: str
    sink: str
    group: str
    cause: str
    attempts: int
    published: str
    entry: str
    notice: NoticeJson | None
    outcome: OutcomeJson | None


class ScheduleJson(TypedDict):
    name: str
    loop: str
    when: str
    next: str | None
    last: Json | None
    obstacle: str | None


class HealthJson(TypedDict):
    ok: bool
    detail: str
    vital: bool
    mend: str
    since: float
    covered: bool
    """True if another daemon does this component's work meanwhile."""
    explains: list[str]
    """The components that fail because this one does."""


class DiagnosisJson(TypedDict):
    name: str
    title: str
    """What people call the part."""
    state: Literal["ok", "warn", "broken"]
    detail: str
    mend: str


class FaultJson(TypedDict):
    part: str
    site: str
    since: str
    detail: str
    mend: str


class PauseJson(TypedDict):
    paused: bool
    paused_until: str | None


class DaemonJson(PauseJson):
    version: str
    pid: int
    config: str | None
    site: str
    address: str | None
    mode: Literal["enforce", "observe"]
    store: Json
    health: dict[str, HealthJson]
    faults: list[FaultJson]


class ReadinessJson(TypedDict):
    ok: bool
    failing: list[str]
    store: str | None


class DashboardLinkJson(TypedDict):
    url: str
    expires: str
