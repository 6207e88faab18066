"""Replays past sessions through the code that serves live hooks, and judges them with no daemon or store."""

import asyncio
import heapq
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime
from hashlib import blake2b
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct, field

from loopwarden.agents.calls import HookCall, HookProcess, MissedCallInfo, Moment
from loopwarden.agents.hooks import tool_events
from loopwarden.agents.hooks.events import events_of, follow_transcript, plan_rejection
from loopwarden.agents.sessions import HookContext, Session, StoredSessionState
from loopwarden.agents.transcripts import Recording
from loopwarden.agents.transcripts.reader import READ_ERRORS, UNDATED, ReadProgress, SeenIds, TranscriptEntry
from loopwarden.engine.intake import admit
from loopwarden.engine.replay import decide_from
from loopwarden.model.bounded import touch
from loopwarden.model.events import Claim, Edit, Event
from loopwarden.model.loop import Loop
from loopwarden.model.names import FolderName
from loopwarden.model.notices import Kind
from loopwarden.model.policy import Policy
from loopwarden.rules.decide import Decision
from loopwarden.settings import Settings
from loopwarden.tracking.receipts import text_of
from loopwarden.workspace.contents import Content
from loopwarden.workspace.places import Location, Places, printable_name
from loopwarden.workspace.repository_rules import RepositoryRules
from loopwarden.workspace.versions import Versions

_SCRATCH = re.compile(r"(?:/private)?/(?:tmp|var|dev)(?:/|$)|(?:/root|/(?:home|Users)/[^/]+)/\.")
_HOME = re.compile(r"/root(?=/|$)|/(?:home|Users)/[^/]+")
_ALARMS = (Kind.WARN, Kind.STOP, Kind.ESCALATE)
_MAX_SCRIPTS = 100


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


class _History(NamedTuple):
    """A loop's stored state. The next run of a script in the same folder continues from it."""

    loop_id: str
    documents: dict[str, bytes | None]
    ended: datetime = UNDATED


class _RecordedFolder(Location):
    """A folder that may be gone or on another machine, and whose links are therefore not followed."""

    def relative(self, path: Path | str) -> str:
        whole = Path(os.path.normpath(self.root / path))
        return printable_name(whole.relative_to(self.root) if whole.is_relative_to(self.root) else whole)


class _RecordedPlaces(Places):
    """Assigns every path but a scratch file to the session's worktree, since there is no disk to ask."""

    def __init__(self, home: Location) -> None:
        self._home = home

    def locate(self, path: Path, folder: Path | None = None) -> Location:
        is_scratch = _SCRATCH.match(str(path)) and not path.is_relative_to(self._home.root)
        return Location("", path) if is_scratch else self._home


class PastSession:
    def __init__(self, recording: Recording, loop_id: str) -> None:
        """Sessions in one folder share a loop if they have the same ``loop_id``."""
        self._recording = recording
        self._loop_id = loop_id
        self._client = recording.reader.client
        record = StoredSessionState(client=self._client.name, id=recording.header.id[:200], started=0)
        self._session = Session(record, is_new=True, may_be_blocked=False)
        self._now = recording.header.started
        self.home: Location | None = None
        """The session's worktree. It is known once the session has made a call."""

    def play(self, seen: SeenIds, progress: ReadProgress) -> Iterator[tuple[TranscriptEntry, list[Event]]]:
        """Yield the entries of the agent and its subagents in order of time, each with its events."""
        # A resumed session can repeat records of another in its folder, so they share the seen ids.
        seen.scope = str(self._recording.file if self._recording.is_named else self._recording.file.parent)
        agents = [self._recording, *self._recording.subagents]
        entries = heapq.merge(*(_entries(each, seen, progress) for each in agents), key=attrgetter("time"))
        # The hook code is asynchronous only for disk access, which it skips for a missed call.
        with closing(asyncio.new_event_loop()) as loop:
            for entry in entries:
                self._now = max(self._now, entry.time)
                try:
                    events = loop.run_until_complete(self._events(entry, entry.call)) if entry.call else []
                except Exception as error:
                    events = []
                    progress.skip(self._recording.file, _bug(error))
                yield entry._replace(time=self._now), events

    async def _events(self, entry: TranscriptEntry, call: HookCall) -> list[Event]:
        hook = self._context(entry, call)
        follow_transcript(hook)
        events = plan_rejection(hook)
        if call.moment is Moment.BEFORE:
            events += tool_events.intents(hook, call.tools[0])
            tool_events.note_answer(hook, call.tools[0], denied=False)
        else:
            events += await events_of(hook)
        for event in events:
            event.time = self._now
            if isinstance(event, Edit) and event.ok and entry.content is not None:
                event.digest = Content.of(entry.content.encode()).digest
        return events

    def _context(self, entry: TranscriptEntry, call: HookCall) -> HookContext:
        if self.home is None:
            root = Path(os.path.normpath(self._recording.header.folder or call.folder))
            self.home = _RecordedFolder(str(FolderName("audit", self._loop_id, printable_name(root))), root)
        # `~` was the home folder of whoever ran the session.
        environment = {"HOME": found[0]} if (found := _HOME.match(call.folder)) else {}
        caller = HookProcess(environment=environment, missed=MissedCallInfo(time=self._now.timestamp()))
        places, versions = _RecordedPlaces(self.home), Versions(Path(os.devnull))
        hook = HookContext(self._client, call, caller, self._session, places, versions, self.home)
        hook.attended, hook.turn = entry.attended, call.turn[:200]
        return hook


class Audit:
    def __init__(self, settings: Settings, since: datetime, progress: ReadProgress) -> None:
        # The agent never saw a refusal, so repeating a false claim must not escalate.
        self._limits = settings.rules.model_copy(update={"false_claims": sys.maxsize})
        settings = settings.model_copy(update={"rules": self._limits})
        self._patterns = settings.triage.compiled()
        self._repositories = RepositoryRules(
            settings, lambda file, fault: progress.skip(file, fault) if fault else None, any_machine=True
        )
        self._since = since
        self._progress = progress
        self._seen = SeenIds()
        self._scripts: dict[str, _History] = {}

    def findings(self, sessions: Iterable[Recording]) -> Iterator[AuditLine]:
        """Yield each session's alarms and receipts, and then its summary."""
        yield from self.unreadable()
        for recording in sessions:
            yield from self._judge_session(recording)
            yield from self.unreadable()

    def events(self, sessions: Iterable[Recording]) -> Iterator[Event]:
        """Yield the events that ``findings`` would judge. Their secrets are not masked yet."""
        for recording in sessions:
            history = self._history_of(recording)
            last = recording.header.started
            for entry, events in PastSession(recording, history.loop_id).play(self._seen, self._progress):
                last = entry.time
                yield from events if last >= self._since else ()
            self._remember(recording, history._replace(ended=last))

    def unreadable(self) -> Iterator[Unreadable]:
        for each in self._progress.collect():
            file = printable_name(each.file)
            yield Unreadable(file=file, reason=each.reason, count=each.count, lines=each.lines)

    def _judge_session(self, recording: Recording) -> Iterator[AuditLine]:
        history = self._history_of(recording)
        session, loop = PastSession(recording, history.loop_id), Loop(name="")
        is_unfinished = False
        file, client = printable_name(recording.file), recording.reader.client.name
        summary = SessionSummary(file=file, session=recording.header.id, client=client)
        for entry, events in session.play(self._seen, self._progress):
            history = history._replace(ended=entry.time)
            if is_wanted := entry.time >= self._since:
                _count(summary, entry, loop)
            for event in events:
                decision = self._decide(event, entry.time, history, recording.file)
                loop = decision.loops.get(event.loop, loop)
                is_unfinished = isinstance(event, Edit) or (is_unfinished and not isinstance(event, Claim))
                if is_wanted:
                    yield from _alarms_and_receipt(summary, decision)
        self._remember(recording, history)
        summary.folder = printable_name(session.home.root) if session.home else recording.header.folder
        summary.red = any(check.failing_kinds for check in loop.ledger.red)
        # A receipt is made when a turn ends, and a session can break off before that.
        is_due = summary.red or is_unfinished
        summary.receipt = text_of(loop.ledger) if is_due else loop.receipt
        if summary.started:
            yield summary

    def _decide(self, event: Event, time: datetime, history: _History, file: Path) -> Decision:
        # The agent never got a denial, so it cannot have defied one. Only claims are enforced.
        overrides = self._repositories.for_loops([event.loop])
        policy = Policy(self._limits, enforce=isinstance(event, Claim), overrides=overrides)
        decision = decide_from(history.documents, (), [admit(event, "", time, self._patterns)], policy)
        if decision.crashes:
            self._progress.skip(file, decision.outcomes[0].reason)
        return decision

    def _history_of(self, recording: Recording) -> _History:
        """When a script starts the agent repeatedly, its sessions form one loop, as with live hooks."""
        header = recording.header
        earlier = self._scripts.get(header.folder) if _is_scripted_run(recording) else None
        if earlier and earlier.ended <= header.started:
            return earlier
        return _History(blake2b(bytes(recording.file) + header.id.encode(), digest_size=4).hexdigest(), {})

    def _remember(self, recording: Recording, history: _History) -> None:
        if _is_scripted_run(recording):
            touch(self._scripts, recording.header.folder, history, _MAX_SCRIPTS)
        else:
            self._scripts.pop(recording.header.folder, None)


def _is_scripted_run(recording: Recording) -> bool:
    return recording.header.scripted and bool(recording.header.folder) and not recording.is_named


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


def _entries(recording: Recording, seen: SeenIds, progress: ReadProgress) -> Iterator[TranscriptEntry]:
    # This placeholder orders the agent in the merge, so its file is opened only when it is needed.
    yield TranscriptEntry(recording.header.started)
    reader = recording.reader(recording.header, seen)
    try:
        for line, record in recording.records(progress):
            try:
                reader.take(record)
            except Exception as error:
                progress.skip(recording.file, _bug(error), line)
            yield from reader.entries
            reader.entries.clear()
    except READ_ERRORS as error:
        progress.fail(recording.file, error)
    reader.close()
    yield from reader.entries


def _bug(error: Exception) -> str:
    return f"a bug in loopwarden kept it from reading a record ({type(error).__name__})"
