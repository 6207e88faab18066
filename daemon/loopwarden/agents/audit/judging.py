"""Judges the events of a past session with no daemon or store, and says what came of them."""

import pickle
import sys
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from msgspec import Struct, field

from loopwarden.agents.audit.playback import Step
from loopwarden.agents.transcripts.reader import TranscriptEntry
from loopwarden.engine.intake import admit
from loopwarden.engine.replay import decide_from
from loopwarden.model.events import Claim, Edit
from loopwarden.model.loop import Loop
from loopwarden.model.notices import Kind
from loopwarden.model.policy import Policy
from loopwarden.rules.decide import Decision
from loopwarden.settings import Settings
from loopwarden.tracking.receipts import text_of
from loopwarden.workspace.repository_rules import RepositoryRules

_ALARMS = (Kind.WARN, Kind.STOP, Kind.ESCALATE)


class _Line(Struct, tag_field="type", kw_only=True):
    file: str


class AuditAlarm(_Line, tag="alarm", kw_only=True):
    session: str
    time: datetime
    alarm: str
    """`warn`, `stop`, `escalate` or `refused`."""
    rule: str
    reason: str
    evidence: list[str]
    event: str
    """The id of the event that raised the alarm."""


class AuditReceipt(_Line, tag="receipt", kw_only=True):
    session: str
    time: datetime
    receipt: str
    event: str


class SessionSummary(_Line, tag="session", kw_only=True):
    session: str
    client: str
    folder: str = ""
    started: datetime | None = None
    ended: datetime | None = None
    calls: int = 0
    tokens: int = 0
    models: dict[str, int] = field(default_factory=dict)
    """The tokens by model."""
    subagent_tokens: int = 0
    stopped_tokens: int = 0
    """The tokens that were spent while a stop or an escalation would have stood."""
    alarms: int = 0
    receipts: int = 0
    receipt: str | None = None
    """How the checks stood at the end. None if all was well."""
    red: bool = False
    """True if a check was still failing at the end."""


class Unreadable(_Line, tag="unreadable", kw_only=True):
    reason: str
    count: int
    """The number of skipped records, or 0 if the whole file is unreadable."""
    lines: list[int]


AuditLine = AuditAlarm | AuditReceipt | SessionSummary | Unreadable


class Standing(Struct):
    """How a session stands after some of its steps."""

    summary: SessionSummary
    documents: dict[str, bytes | None]
    """The stored state of its loops."""
    loop: Loop = field(default_factory=lambda: Loop(name=""))
    is_unfinished: bool = False
    """True if the agent has edited since it last said that it was done."""

    def summed_up(self, folder: str) -> SessionSummary:
        summary, ledger = self.summary, self.loop.ledger
        summary.folder, summary.red = folder, any(check.failing_kinds for check in ledger.red)
        # A receipt is made when a turn ends, and a session can break off before that.
        summary.receipt = text_of(ledger) if summary.red or self.is_unfinished else self.loop.receipt
        return summary


class Judged(NamedTuple):
    standing: Standing
    lines: list[AuditAlarm | AuditReceipt]
    crashes: list[str]
    """The reasons why events were rejected, if a rule crashed."""


class SessionJudge:
    def __init__(self, settings: Settings, since: datetime) -> None:
        # The agent never saw a refusal, so repeating a false claim must not escalate.
        self._limits = settings.rules.model_copy(update={"false_claims": sys.maxsize})
        settings = settings.model_copy(update={"rules": self._limits})
        self._patterns = settings.triage.compiled()
        self._repositories = RepositoryRules(settings, lambda file, fault: None, any_machine=True)
        self._since = since

    def judge(self, standing: Standing, pickled_steps: list[bytes]) -> Judged:
        steps: list[Step] = [pickle.loads(step) for step in pickled_steps]
        overrides = self._repositories.for_loops(event.loop for _, events in steps for event in events)
        # The agent never got a denial, so it cannot have defied one. Only claims are enforced.
        policies = [Policy(self._limits, enforce=enforce, overrides=overrides) for enforce in (False, True)]
        judged = Judged(standing, [], [])
        for entry, events in steps:
            if is_wanted := entry.time >= self._since:
                _count(standing.summary, entry, standing.loop)
            for event in events:
                is_claim, item = isinstance(event, Claim), admit(event, "", entry.time, self._patterns)
                decision = decide_from(standing.documents, (), [item], policies[is_claim])
                if decision.crashes:
                    judged.crashes.append(decision.outcomes[0].reason)
                standing.loop = decision.loops.get(event.loop, standing.loop)
                standing.is_unfinished = isinstance(event, Edit) or (standing.is_unfinished and not is_claim)
                if is_wanted:
                    judged.lines.extend(_alarms_and_receipt(standing.summary, decision))
        return judged


def _count(summary: SessionSummary, entry: TranscriptEntry, loop: Loop) -> None:
    summary.started, summary.ended = summary.started or entry.time, entry.time
    summary.calls += entry.calls
    if entry.tokens:
        summary.tokens += entry.tokens
        summary.models = dict(Counter(summary.models) + Counter({entry.model[:100]: entry.tokens}))
        summary.subagent_tokens += entry.tokens if entry.subagent else 0
        summary.stopped_tokens += entry.tokens if loop.standing.verdict.halts else 0


def _alarms_and_receipt(summary: SessionSummary, decision: Decision) -> Iterator[AuditAlarm | AuditReceipt]:
    """A notice is published only when the verdict changes, so a lasting verdict raises one alarm."""
    (outcome,) = decision.outcomes
    notices = [notice for notice in decision.notices if notice.kind in _ALARMS]
    alarms = [(str(notice.kind), notice.rule or "", notice.summary, notice.evidence) for notice in notices]
    if outcome.deny:
        alarms = [("refused", "false-claim", outcome.reason, notices[0].evidence if notices else [])]
    common: dict[str, Any] = {"file": summary.file, "session": summary.session}
    common |= {"time": outcome.time, "event": outcome.event}
    for kind, rule, reason, evidence in alarms:
        summary.alarms += 1
        yield AuditAlarm(alarm=kind, rule=rule, reason=reason, evidence=evidence, **common)
    if outcome.receipt:
        summary.receipts += 1
        yield AuditReceipt(receipt=outcome.receipt, **common)
