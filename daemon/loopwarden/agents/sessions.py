"""The state of each agent session, and the context in which one of its hook calls is handled.

Hooks work on the state in memory. It is written to the store after the reply.
"""

import asyncio
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple, TypedDict

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from loopwarden.agents.calls import HookCall, HookProcess, ToolUse
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.clients.formats import Transcript
from loopwarden.engine.runtime import Runtime
from loopwarden.model.bounded import touch
from loopwarden.model.events import Ack
from loopwarden.model.names import without_case
from loopwarden.model.notices import NOTE, Notice
from loopwarden.store.protocol import StoreDown, Transaction, Write
from loopwarden.workspace.contents import Content
from loopwarden.workspace.places import Location, Places
from loopwarden.workspace.tracked_files import Baseline
from loopwarden.workspace.versions import Versions

EXPECTED_PREFIX = "agent-expected:"
"""A key of this prefix and an address or a folder exists while an agent is expected to work there."""

UNHOOKED = "mcp"
"""The client name of an agent that has no hooks, and asks for its notices over MCP."""

_SESSION_PREFIX = "agent-session:"
_LATEST_PREFIX = "agent-heard:"
_DAY = 86400.0
_SAVE_EVERY_SECONDS = 300.0
_MAX_SESSIONS = 500
_MAX_DELIVERED = 100


class StoredSessionState(Struct, kw_only=True):
    """The part of a session that outlives a restart."""

    client: str
    id: str
    started: float
    last_active: float = msgspec.field(default=0.0, name="heard")
    loop: str = ""
    root: str = ""
    addresses: list[str] = []
    """``REPOSITORY@BRANCH`` for each remote."""
    child: bool = False
    delivered: list[str] = msgspec.field(default_factory=list, name="told")
    """The ids of the latest notices that the session has had."""
    refusals: int = 0
    """The number of finishes that were refused since the last prompt."""


class OpenCall(NamedTuple):
    """A tool call that was allowed, with the earlier content of the files that it may change."""

    use: ToolUse
    folder: Path
    contents: dict[Path, Content | None]
    turn: str = ""
    baseline: Baseline | None = None
    """The state of the whole worktree, for a command that can change files without naming them."""


@dataclass
class BackgroundJob:
    """A command that was started in the background."""

    use: ToolUse
    folder: Path
    output: str = ""
    exit_code: int | None = None
    ended: bool = False
    reports: int = 0
    """The number of events that have reported the job's result."""

    def result(self) -> ToolUse:
        return replace(self.use, output=self.output, exit_code=self.exit_code, job="")


@dataclass
class ModelTurn:
    """The model's response whose tool calls are running."""

    label: str = ""
    hooks: int = 0
    """The number of hook calls that the response has caused."""


@dataclass(eq=False)
class Session:
    record: StoredSessionState
    is_new: bool = False
    """True if the store had no record of the session."""
    saved_at: float = 0.0
    wake_command: list[str] = field(default_factory=list)
    idle: bool = True
    ended: bool = False
    may_be_blocked: bool = True
    """True if the loop may be denying calls. That is assumed until an outcome says otherwise."""
    asks_permission: bool = False
    """True once the client has sent a request for permission."""
    stopped_loop: str | None = None
    """The loop whose stop the session was last told of."""
    worked_in: Location | None = None
    tool_calls: int = 0
    """The number of tool calls since the last ``turn`` event."""
    final_message: str = ""
    draft: tuple[str, str] | None = None
    """The id and text of a message that may be the agent's last."""
    draft_refused: bool = False
    pending_plan: ToolUse | None = None
    """The call by which a plan waits for the person's approval."""
    reported_context: float = 0.0
    announced_at: dict[str, float] = field(default_factory=dict)
    """When the session was last announced to each address."""
    open_calls: dict[str, OpenCall] = field(default_factory=dict)
    edited_at: dict[Path, float] = field(default_factory=dict)
    """When the session last edited each of its recent files."""
    rewritten: dict[int, int] = field(default_factory=dict)
    """A hash of each recent pair of a command and a file that it changed without naming it."""
    jobs: dict[str, BackgroundJob] = field(default_factory=dict)
    collected: dict[str, int] = field(default_factory=dict)
    """The calls whose result was taken from the transcript before any hook reported it."""
    reported_by: dict[str, str] = field(default_factory=dict)
    """The client's event that reported each recent result, for results that can come twice."""
    turns: dict[str, ModelTurn] = field(default_factory=dict)
    """The current turn of each subagent, and of the main agent under the empty name."""
    timers: list[str] = field(default_factory=list)
    """The prompts that the session's timers will send."""
    loops: dict[Path, str] = field(default_factory=dict)
    """The loop of each worktree, as of the session's last event there."""
    denied: dict[str, int] = field(default_factory=dict)
    origins: dict[int, str] = field(default_factory=dict)
    """Which installation delivered each recent payload."""
    transcripts: dict[str, Transcript] = field(default_factory=dict)
    woken_for: set[str] = field(default_factory=set)
    """The ids of the notices that the session was woken for."""
    waiter: object = None
    usage_reports: list[int] = field(default_factory=list)
    """A hash of each recent call that carried the client's own count of tokens."""

    @property
    def name(self) -> str:
        return f"{self.record.client}:{self.record.id}"


class Sessions:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.live: dict[str, Session] = {}
        self._unsaved: set[Session] = set()
        self._changed = asyncio.Event()

    async def get(self, client: str, identity: str) -> Session:
        name = f"{client}:{identity[:200]}"
        if name not in self.live:
            key = f"{_SESSION_PREFIX}{self._runtime.site}:{name}"
            record, is_new = StoredSessionState(client=client, id=identity[:200], started=time.time()), True
            # The engine queues events while the store is down, so this read must not block them.
            with suppress(StoreDown):
                if body := (await self._runtime.store.load([key])).body_of(key):
                    record, is_new = _decode(body), False
            self.live.setdefault(name, Session(record, is_new))
        touch(self.live, name, session := self.live[name], _MAX_SESSIONS)
        return session

    def note_activity(self, session: Session, location: Location, loop: str, at: float | None = None) -> None:
        record, now = session.record, time.time()
        record.last_active = max(record.last_active, at or now)
        due = now - session.saved_at > min(_SAVE_EVERY_SECONDS, self._runtime.settings.agents.expect_for / 2)
        if due or (record.loop, record.root) != (loop, str(location.root)):
            record.loop, record.root, record.addresses = loop, str(location.root), addresses_of(location)
            self.save(session)

    def mark_delivered(self, session: Session, notice: Notice, subagent: str = "") -> bool:
        """Record that the session got this notice, also in the timeline. Return False if it had it before."""
        record, key = session.record, delivery_key(notice.id, subagent)
        if key in record.delivered:
            return False
        record.delivered = [*record.delivered[-_MAX_DELIVERED:], key]
        self.save(session)
        if notice.id and notice.rule != NOTE:  # A note was never published as a notice of its own.
            actor = f"{session.name}/{subagent[:200]}" if subagent else session.name
            source = "mcp" if record.client == UNHOOKED else f"hook:{record.client}"
            self._runtime.engine.submit_later(
                Ack(loop=notice.loop, notice=notice.id, actor=actor, source=source)
            )
        return True

    def deliver(self, session: Session, notices: Iterable[Notice]) -> list[Notice]:
        """Return the notices that the session has not had yet, and mark them as delivered."""
        return [notice for notice in notices if self.mark_delivered(session, notice)]

    def save(self, session: Session) -> None:
        session.saved_at = time.time()
        self._unsaved.add(session)
        self._changed.set()

    async def latest_by_client(self) -> dict[str, StoredSessionState]:
        """Return the latest session of each client on this machine."""
        stored = self._runtime.store.scan(f"{_LATEST_PREFIX}{self._runtime.site}:")
        records = [_decode(document.body) async for _, document in stored]
        records += [session.record for session in self.live.values() if session.record.last_active]
        return {record.client: record for record in sorted(records, key=lambda record: record.last_active)}

    async def save_forever(self) -> None:
        try:
            while True:
                await self._flush()
                await self._changed.wait()
        except asyncio.CancelledError:
            with suppress(StoreDown, TimeoutError):
                await asyncio.wait_for(self._flush(), 1)
            raise

    async def _flush(self) -> None:
        self._changed.clear()
        sessions, self._unsaved = self._unsaved, set()
        site, commit = self._runtime.site, Transaction()
        expected = Write(b"{}", self._runtime.settings.agents.expect_for)
        for session in sorted(sessions, key=lambda each: each.record.last_active):
            record, body = session.record, msgspec.json.encode(session.record)
            commit.writes[f"{_SESSION_PREFIX}{site}:{session.name}"] = Write(body, 7 * _DAY)
            commit.writes[f"{_LATEST_PREFIX}{site}:{record.client}"] = Write(body, 90 * _DAY)
            for place in (record.root, record.loop, *map(without_case, record.addresses)):
                commit.writes[EXPECTED_PREFIX + place] = expected
        try:
            if sessions:
                await self._runtime.store.commit(commit)
        except BaseException:
            self._unsaved |= sessions
            raise


class EventFields(TypedDict):
    loop: str
    id: str
    actor: str
    source: str
    came_from: str


@dataclass(slots=True)
class HookContext:
    """One hook call, with its client, its session and its worktree."""

    client: AgentClient
    call: HookCall
    caller: HookProcess
    session: Session
    places: Places
    versions: Versions
    home: Location
    """The worktree of the session's folder."""
    listening: Callable[[], bool] = lambda: False
    """True while the hook still waits for its reply. No notice is delivered to one that gave up."""
    is_capped: Callable[[str], bool] = lambda loop: False
    """True if the settings or the repository's own rules cap what this loop may spend."""
    attended: bool = False
    """True if the call is a prompt that a person typed."""
    turn: str = ""
    """The model's response that made the tool call, if that is known."""
    came_from: dict[str, str] = field(default_factory=dict)
    """The previous loop, for each loop whose worktree changed branch since the session's last event."""

    @property
    def by_subagent(self) -> bool:
        return bool(self.call.subagent) or self.session.record.child

    @property
    def actor(self) -> str:
        return f"{self.session.name}/{self.call.subagent[:200]}" if self.call.subagent else self.session.name

    @property
    def named_loop(self) -> str | None:
        """The loop that ``loopwarden run`` named in the agent's environment."""
        return self.caller.environment.get("LOOPWARDEN_LOOP") or None

    @property
    def transcript(self) -> Transcript:
        return self.session.transcripts[self.call.transcript]

    @property
    def home_loop(self) -> str:
        return self.loop_at(self.home)

    @property
    def working_loop(self) -> str:
        """The loop of the worktree in which the session last changed something."""
        return self.loop_at(self.session.worked_in or self.home)

    def loop_at(self, location: Location) -> str:
        missed = self.caller.missed
        then = missed.loop if missed and location.root == self.home.root else None
        return self.named_loop or then or location.loop

    def absolute(self, path: str, folder: Path | None = None) -> Path:
        first, slash, rest = path.replace("\0", "").partition("/")
        if first in ("~", "$HOME", "${HOME}"):
            first = self.caller.environment.get("HOME") or str(Path.home())
        return _normal_path(folder or self.call.folder, first + slash + rest)

    def location_of(self, path: Path) -> Location | None:
        """Return the path's worktree, or None for a scratch file such as a plan in the home folder."""
        found = self.places.locate(path, self.home.root)
        if found.git is None:
            return self.home if found.root.is_relative_to(self.home.root) else None
        return self.home if self.named_loop else found

    def stamp(self, loop: str, *what: object) -> EventFields:
        """Return the fields that every event has. A repeated hook call gets the same event id."""
        identity = "\n".join(map(str, (self.actor, self.call.id, *what)))
        digest = blake2b(identity.encode(errors="replace"), digest_size=10).hexdigest()
        source, came_from = f"hook:{self.client.name}", self.came_from.get(loop, "")
        return EventFields(loop=loop, id=digest, actor=self.actor, source=source, came_from=came_from)


@lru_cache(256)
def _normal_path(folder: Path | str, path: str) -> Path:
    """A session names the same few paths again and again, and making a ``Path`` is slow."""
    return Path(os.path.normpath(Path(folder, path)))


def delivery_key(notice_id: str, subagent: str) -> str:
    """A subagent has its own context, so it gets a notice even if its parent already has."""
    return f"{notice_id}{subagent[:40]}"


def addresses_of(location: Location) -> list[str]:
    return [f"{repository}@{location.branch}" for repository in location.repositories() if location.branch]


_decode = msgspec.json.Decoder(StoredSessionState).decode
