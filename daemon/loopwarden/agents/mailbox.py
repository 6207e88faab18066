"""Delivers notices from CI and schedules to agents on any machine, or to a person if no agent takes them."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from loopwarden.agents.calls import WAKE_UP, HookProcess
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.clients.formats import LooseJson
from loopwarden.agents.sessions import EXPECTED_PREFIX, Session, Sessions, StoredSessionState, addresses_of
from loopwarden.engine.consumers import acknowledge, consume
from loopwarden.engine.documents import Collection, notice_in, standing_notice
from loopwarden.engine.publish import add_notice, notice_id
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import Unreachable
from loopwarden.model.names import SCHEDULE_PREFIX, forge_name
from loopwarden.model.notices import SEEN_BEFORE, Kind, Notice
from loopwarden.model.outcomes import Verdict
from loopwarden.store.protocol import ABSENT, NOTICES, Commit, Conflict, Entry, Receipt, Write
from loopwarden.workspace.commands import run_command
from loopwarden.workspace.places import Location

log = logging.getLogger(__name__)

_LOOK_EVERY_SECONDS = 2.0
UNHOOKED = "mcp"
"""The client name of an agent that has no hooks, and asks for its notices over MCP."""
UNATTENDED = "unattended"

_GROUP = "agents"
_PREFIX = "agent-mail:"
_TIMER = "agent-mail"
_SCHEDULES = "schedules"
"""The address that all schedules share. Each message names its schedule's folder."""
_WEEK = 7 * 86400.0
_MOST_LETTERS = 100
_FOR_THE_AGENT = (Kind.FAILURE, Kind.FEEDBACK, Kind.WARN, Kind.STOP)


class Letter(Struct, kw_only=True):
    notice: Notice
    address: str
    folder: str | None = None
    posted: float
    due: float
    taken: bool = False

    @property
    def asks_for_work(self) -> bool:
        """False for good news and hints, which can wait, and for an escalation, which is a person's job."""
        return self.notice.kind in _FOR_THE_AGENT and self.notice.rule != SEEN_BEFORE

    def is_for(self, session: StoredSessionState) -> bool:
        if self.notice.id in session.told or (self.taken and session.started > self.posted):
            return False
        return self.folder is None or Path(self.folder).is_relative_to(session.root)


class _Box(Struct):
    letters: list[Letter] = []


class _ScheduleFolder(Struct):
    path: str


class Mail:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._settings = runtime.settings.agents
        self._folders = Collection(runtime.store, "schedule-folder", _ScheduleFolder, _WEEK)
        self._posted = asyncio.Event()

    async def waiting_for(self, session: StoredSessionState) -> list[Letter]:
        addresses = (*session.addresses, session.loop, _SCHEDULES)
        loaded = await self._store.load([_PREFIX + address for address in addresses])
        letters = (letter for box in loaded.documents.values() for letter in _decode(box.body).letters)
        return sorted((letter for letter in letters if letter.is_for(session)), key=lambda each: each.posted)

    async def take(self, letters: Sequence[Letter]) -> None:
        """Mark the messages as taken. They stay until they are due, for other agents on the branch."""
        ids = {letter.notice.id for letter in letters}

        def mark(box: _Box, _: Commit) -> None:
            for letter in box.letters:
                letter.taken |= letter.notice.id in ids

        for address in {letter.address for letter in letters if not letter.taken}:
            await self._change(address, mark)

    async def pause(self, seconds: float) -> None:
        """Sleep, but return early if this daemon posts a message. Other daemons' are found by polling."""
        waiting = asyncio.ensure_future(self._posted.wait())
        try:
            await asyncio.wait([waiting], timeout=seconds)
        finally:
            waiting.cancel()

    async def sort(self) -> None:
        """Post each notice that is meant for an agent to that agent's address. This runs for ever."""
        await consume(self._store, NOTICES, _GROUP, self._runtime.site, self._post_all)

    async def hand_over(self) -> None:
        """Escalate the messages that no agent took in time. This runs for ever."""
        while True:
            for address, _ in await self._store.due(_TIMER, time.time()):
                await self._expire(address)
            await asyncio.sleep(min(20.0, self._settings.take_within / 4))

    async def publish_schedules(self) -> None:
        """Store each schedule's folder: the daemon that routes its notices may not have the schedule."""
        while schedules := self._runtime.settings.schedules:
            for name, schedule in schedules.items():
                await self._folders.put(name, _ScheduleFolder(str(schedule.path.resolve())))
            await asyncio.sleep(_WEEK / 7)

    async def _post_all(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            recent = time.time() - entry.arrived < self._settings.expect_for
            if recent and (letter := await self._letter(entry)):
                await self._change(letter.address, _adding(letter))
                self._posted.set()
                self._posted = asyncio.Event()
        await acknowledge(self._store, [Receipt(NOTICES, _GROUP, entry.id) for entry in entries])

    async def _letter(self, entry: Entry) -> Letter | None:
        if (notice := notice_in(entry)) is None:
            return None
        address, folder = _address_of(notice), None
        if notice.loop.startswith(SCHEDULE_PREFIX):
            folder = await self._folder_of(notice.loop.removeprefix(SCHEDULE_PREFIX))
            address = _SCHEDULES if folder else None
        if address is None or notice.rule == UNATTENDED or notice.repeats or notice.sink:
            return None
        now = time.time()
        return Letter(
            notice=notice, address=address, folder=folder, posted=now, due=now + self._settings.take_within
        )

    async def _folder_of(self, name: str) -> str | None:
        if schedule := self._runtime.settings.schedules.get(name):
            return str(schedule.path.resolve())
        published = await self._folders.get(name)
        return published.path if published else None

    async def _expire(self, address: str) -> None:
        now = time.time()
        stored = (await self._store.load([_PREFIX + address])).documents.get(_PREFIX + address)
        due = [letter for letter in _decode(stored.body).letters if letter.due <= now] if stored else []
        expected = {letter.notice.id: await self._is_expected(letter) for letter in due}

        def expire(box: _Box, commit: Commit) -> None:
            for letter in box.letters:
                if expected.get(letter.notice.id) and letter.asks_for_work and not letter.taken:
                    add_notice(commit, _for_a_person(letter))
            box.letters = [letter for letter in box.letters if letter.notice.id not in expected]

        await self._change(address, expire)

    async def _is_expected(self, letter: Letter) -> bool:
        places = [letter.folder, *Path(letter.folder).parents] if letter.folder else [letter.address]
        return bool((await self._store.load([f"{EXPECTED_PREFIX}{place}" for place in places])).documents)

    async def _change(self, address: str, change: Callable[[_Box, Commit], None]) -> None:
        """Commit the changed box, its timer and whatever ``change`` adds in one transaction."""
        key = _PREFIX + address
        while True:
            stored = (await self._store.load([key])).documents.get(key)
            box = _decode(stored.body) if stored else _Box()
            commit = Commit(versions={key: stored.version if stored else ABSENT})
            change(box, commit)
            body = msgspec.json.encode(box) if box.letters else None
            commit.writes[key] = Write(body, self._settings.take_within + _WEEK)
            commit.due[_TIMER, address] = min((letter.due for letter in box.letters), default=None)
            try:
                return await self._store.commit(commit)
            except Conflict:
                continue


class Waking:
    """Wakes an idle agent when a notice asks for work, and serves agents that wait for the next notice.

    A wake-up carries no notice. The prompt hook that follows delivers it, so a notice counts as taken only if
    the agent really woke.
    """

    def __init__(self, runtime: Runtime, sessions: Sessions, mail: Mail) -> None:
        self._runtime = runtime
        self._sessions = sessions
        self._mail = mail
        self._closed = False

    async def wakeable(self, client: AgentClient, payload: bytes, caller: HookProcess) -> Session | None:
        """Return the session if it can be woken. A scripted run cannot: it would wait for ever."""
        call = client.read(LooseJson.parse(payload))
        if call is None or not self._runtime.settings.agents.wake:
            return None
        if not await asyncio.to_thread(client.attended, call, caller):
            return None
        return await self._sessions.get(client.name, call.session)

    async def wait(self, session: Session, listening: Callable[[], bool]) -> str:
        """Wait for work and return the wake-up text, or nothing if the session ends or a newer hook waits."""
        waiter = session.waiter = object()
        while session.waiter is waiter and not session.ended and listening():
            if await self._has_work(session):
                return WAKE_UP
            await self._pause(_LOOK_EVERY_SECONDS)
        return ""

    async def ring(self) -> None:
        """Wake the sessions whose client is woken by running a command. This runs for ever."""
        try:
            while True:
                for session in list(self._sessions.live.values()):
                    if session.wake_command and await self._has_work(session):
                        await self._run(session)
                await self._mail.pause(2 * _LOOK_EVERY_SECONDS)
        except asyncio.CancelledError:
            self._closed = True
            raise

    async def next_notices(
        self, location: Location, loop: str, seconds: float, listening: Callable[[], bool]
    ) -> list[Notice]:
        """Take the notices that this folder's agent has not had, waiting up to ``seconds`` for the first."""
        deadline = time.monotonic() + seconds
        began_at = standing.notice if (standing := await self._runtime.archive.loop(loop)) else None
        while listening():
            session = await self._agent_in(location, loop)
            record = StoredSessionState(
                client="", id="", started=session.record.started, told=session.record.told,
                loop=loop, root=str(location.root), addresses=addresses_of(location),
            )  # fmt: skip
            letters = await self._mail.waiting_for(record)
            notices = [letter.notice for letter in letters]
            standing = await self._runtime.archive.loop(loop)
            if (
                standing
                and standing.notice
                and (standing.standing.verdict.severity or standing.notice != began_at)
            ):
                notices.insert(0, standing_notice(standing))
            if listening() and (
                news := [each for each in notices if self._sessions.first_telling(session, each.id)]
            ):
                await self._mail.take(letters)
                return news
            if (left := deadline - time.monotonic()) <= 0:
                break
            await self._pause(min(left, _LOOK_EVERY_SECONDS / 2))
        return []

    async def _agent_in(self, location: Location, loop: str) -> Session:
        """Assume that the caller is the latest session there, so that its hooks do not repeat the notice."""
        live = reversed(self._sessions.live.values())
        there = (each for each in live if each.record.loop == loop and not (each.record.child or each.ended))
        if (session := next(there, None)) is None or session.record.client == UNHOOKED:
            session = await self._sessions.get(UNHOOKED, loop[-200:])
            self._sessions.heard(session, location, loop)
        return session

    async def _has_work(self, session: Session) -> bool:
        settings = self._runtime.settings.agents
        expected = time.time() - session.record.heard < settings.expect_for
        if not (settings.wake and expected and session.idle) or session.ended:
            return False
        letters = await self._mail.waiting_for(session.record)
        new = {letter.notice.id for letter in letters if letter.asks_for_work} - session.rung
        if not new:
            return False
        loop = await self._runtime.archive.loop(session.record.loop)
        if loop is not None and loop.standing.verdict is Verdict.ESCALATE:
            return False
        session.rung = {letter.notice.id for letter in letters}
        return True

    async def _run(self, session: Session) -> None:
        done = await run_command(session.wake_command, cwd="/", timeout=15)
        if done.exit_code:
            log.warning("cannot wake %s: %s", session.name, done.output.strip()[-300:])

    async def _pause(self, seconds: float) -> None:
        await self._mail.pause(seconds)
        if self._closed:
            raise Unreachable("the daemon is stopping, or reloading its settings; ask again")


def _address_of(notice: Notice) -> str | None:
    if (name := forge_name(notice.loop)) is None:
        # A local loop's verdicts are read from the loop itself.
        return notice.loop if notice.kind is Kind.FEEDBACK else None
    if not (branch := name.branch or notice.branch):
        return None
    owner, _, branch = branch.rpartition(":")
    host, *_, repository = name.repository.split("/")
    # A fork's branch is spelt OWNER:BRANCH, and belongs to the worktrees of the fork.
    return f"{host}/{owner}/{repository}@{branch}" if owner else f"{name.repository}@{branch}"


def _adding(new: Letter) -> Callable[[_Box, Commit], None]:
    def add(box: _Box, _: Commit) -> None:
        if any(letter.notice.id == new.notice.id for letter in box.letters):
            return
        outdated = [letter for letter in box.letters if _outdates(new.notice, letter.notice)]
        # The earliest deadline stays, so that a series of failures cannot postpone the escalation for ever.
        new.due = min([new.due, *(old.due for old in outdated if old.asks_for_work and not old.taken)])
        box.letters = [*(letter for letter in box.letters if letter not in outdated), new][-_MOST_LETTERS:]

    return add


def _outdates(new: Notice, old: Notice) -> bool:
    if new.loop != old.loop:
        return False
    if old.kind is Kind.FEEDBACK:
        return new.kind is Kind.DONE
    return new.kind in (old.kind, Kind.RESOLVED, Kind.DONE) or old.kind in (Kind.RESOLVED, Kind.DONE)


def _for_a_person(letter: Letter) -> Notice:
    notice = letter.notice
    return msgspec.structs.replace(
        notice,
        id=notice_id(UNATTENDED, notice.id),
        time=datetime.now(UTC),
        kind=Kind.ESCALATE,
        rule=UNATTENDED,
        summary=f"No agent took this in time: {notice.summary}",
        next="The agent that worked here has ended, is busy, or could not be woken. Prompt it, or take over.",
    )


_decode = msgspec.json.Decoder(_Box).decode
