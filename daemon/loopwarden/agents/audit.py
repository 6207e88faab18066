"""Replays past sessions through the code that serves live hooks, and judges them with no daemon or store."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field

from loopwarden.agents.transcripts.events import PastSession
from loopwarden.agents.transcripts.files import ReadProgress
from loopwarden.agents.transcripts.finding import Recording
from loopwarden.agents.transcripts.reader import UNDATED, SeenIds, TranscriptEntry
from loopwarden.engine.intake import admit
from loopwarden.engine.replay import decide_from
from loopwarden.model.bounded import touch
from loopwarden.model.events import Claim, Edit, Event
from loopwarden.model.loop import Loop
from loopwarden.model.notices import Kind
from loopwarden.model.policy import Policy
from loopwarden.rules.decide import Decision
from loopwarden.settings import Settings
from loopwarden.tracking.receipts import text_of
from loopwarden.workspace.places import printable_name
from loopwarden.workspace.repository_rules import RepositoryRules

_ALARMS = (Kind.WARN, Kind.STOP, Kind.ESCALATE)
_MOST_SCRIPTS = 100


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


Finding = AuditAlarm | AuditReceipt | SessionSummary | Unreadable


class _History(NamedTuple):
    """A loop's stored state. The next run of a script in the same folder continues from it."""

    loop_id: str
    documents: dict[str, bytes | None]
    ended: datetime = UNDATED


class Audit:
    def __init__(self, settings: Settings, since: datetime, tally: ReadProgress) -> None:
        # The agent never got a refusal, so a repeated claim is refused again and brings no escalation.
        self._limits = settings.rules.model_copy(update={"false_claims": sys.maxsize})
        settings = settings.model_copy(update={"rules": self._limits})
        self._patterns = settings.triage.compiled()
        self._repositories = RepositoryRules(
            settings, lambda file, fault: tally.skip(file, fault) if fault else None, any_machine=True
        )
        self._since = since
        self._tally = tally
        self._seen = SeenIds()
        self._scripts: dict[str, _History] = {}

    def findings(self, sessions: Iterable[Recording]) -> Iterator[Finding]:
        """Yield each session's alarms and receipts, and then its summary."""
        yield from self.unreadable()
        for recording in sessions:
            yield from self._judge_session(recording)
            yield from self.unreadable()

    def events(self, sessions: Iterable[Recording]) -> Iterator[Event]:
        """Yield the events that ``findings`` would judge. Their secrets are not masked yet."""
        for recording in sessions:
            history = self._history_of(recording)
            last = recording.heading.started
            for entry, events in self._play(recording, PastSession(recording, history.loop_id)):
                last = entry.time
                yield from events if last >= self._since else ()
            self._keep(recording, history._replace(ended=last))

    def unreadable(self) -> Iterator[Unreadable]:
        for each in self._tally.collect():
            yield Unreadable(
                file=printable_name(each.file), reason=each.reason, count=each.count, lines=each.lines
            )

    def _judge_session(self, recording: Recording) -> Iterator[Finding]:
        history = self._history_of(recording)
        session, loop = PastSession(recording, history.loop_id), Loop(name="")
        is_unfinished = False
        summary = SessionSummary(
            file=printable_name(recording.file),
            session=recording.heading.id,
            client=recording.reader.client.name,
        )
        for entry, events in self._play(recording, session):
            history = history._replace(ended=entry.time)
            if is_wanted := entry.time >= self._since:
                _count(summary, entry, loop)
            for event in events:
                decision = self._decide(event, entry.time, history, recording.file)
                loop = decision.loops.get(event.loop, loop)
                is_unfinished = isinstance(event, Edit) or (is_unfinished and not isinstance(event, Claim))
                if is_wanted:
                    yield from _said(summary, decision)
        self._keep(recording, history)
        summary.folder = printable_name(session.home.root) if session.home else recording.heading.folder
        summary.red = any(check.failing_kinds for check in loop.ledger.red)
        # A receipt is made when a turn ends, and a session can break off before that.
        is_due = summary.red or is_unfinished
        summary.receipt = text_of(loop.ledger) if is_due else loop.receipt
        if summary.started:
            yield summary

    def _play(
        self, recording: Recording, session: PastSession
    ) -> Iterator[tuple[TranscriptEntry, list[Event]]]:
        """A resumed session can repeat records of another in its folder, so they share the seen ids."""
        self._seen.scope = str(recording.file if recording.is_named else recording.file.parent)
        return session.play(self._seen, self._tally)

    def _decide(self, event: Event, time: datetime, history: _History, file: Path) -> Decision:
        # The agent never got a denial, so it cannot have defied one. Only claims are enforced.
        overrides = self._repositories.for_loops([event.loop])
        policy = Policy(self._limits, enforce=isinstance(event, Claim), overrides=overrides)
        decision = decide_from(history.documents, (), [admit(event, "", time, self._patterns)], policy)
        if decision.crashes:
            self._tally.skip(file, decision.outcomes[0].reason)
        return decision

    def _history_of(self, recording: Recording) -> _History:
        """When a script starts the agent repeatedly, its sessions form one loop, as with live hooks."""
        heading = recording.heading
        earlier = self._scripts.get(heading.folder) if _is_a_scripts_run(recording) else None
        if earlier and earlier.ended <= heading.started:
            return earlier
        return _History(blake2b(bytes(recording.file) + heading.id.encode(), digest_size=4).hexdigest(), {})

    def _keep(self, recording: Recording, history: _History) -> None:
        if _is_a_scripts_run(recording):
            touch(self._scripts, recording.heading.folder, history, _MOST_SCRIPTS)
        else:
            self._scripts.pop(recording.heading.folder, None)


def _is_a_scripts_run(recording: Recording) -> bool:
    return recording.heading.scripted and bool(recording.heading.folder) and not recording.is_named


def _count(summary: SessionSummary, entry: TranscriptEntry, loop: Loop) -> None:
    summary.started, summary.ended = summary.started or entry.time, entry.time
    summary.calls += entry.calls
    if entry.tokens:
        summary.tokens += entry.tokens
        summary.models = dict(Counter(summary.models) + Counter({entry.model[:100]: entry.tokens}))
        summary.subagent_tokens += entry.tokens if entry.subagent else 0
        summary.stopped_tokens += entry.tokens if loop.standing.verdict.halts else 0


def _said(summary: SessionSummary, decision: Decision) -> Iterator[AuditAlarm | AuditReceipt]:
    """A notice is published only when the verdict changes, so a lasting verdict raises one alarm."""
    (outcome,) = decision.outcomes
    notices = [notice for notice in decision.notices if notice.kind in _ALARMS]
    alarms = [(str(notice.kind), notice.rule or "", notice.summary, notice.evidence) for notice in notices]
    if outcome.deny:
        alarms = [("refused", "false-claim", outcome.reason, notices[0].evidence if notices else [])]
    file, session, time, event = summary.file, summary.session, outcome.time, outcome.event
    for kind, rule, reason, evidence in alarms:
        summary.alarms += 1
        yield AuditAlarm(
            file=file,
            session=session,
            time=time,
            alarm=kind,
            rule=rule,
            reason=reason,
            evidence=evidence,
            event=event,
        )
    if outcome.receipt:
        summary.receipts += 1
        yield AuditReceipt(file=file, session=session, time=time, receipt=outcome.receipt, event=event)
