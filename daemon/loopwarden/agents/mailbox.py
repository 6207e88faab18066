"""Delivers notices from CI and schedules to agents on any machine, and times each notice's wait for one."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from loopwarden.agents.calls import WAKE_UP, HookProcess
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.clients.formats import LooseJson
from loopwarden.agents.sessions import (
    EXPECTED_PREFIX,
    UNHOOKED,
    Session,
    Sessions,
    StoredSessionState,
    addresses_of,
)
from loopwarden.engine.consumers import acknowledge, consume
from loopwarden.engine.documents import Collection, notice_in, standing_notice
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import Unreachable
from loopwarden.evidence.text import one_line
from loopwarden.model.bounded import remember
from loopwarden.model.events import Tick
from loopwarden.model.names import SCHEDULE_PREFIX, forge_name, without_case
from loopwarden.model.notices import FOR_AN_AGENT, NOTE, SEEN_BEFORE, UNATTENDED, Kind, Notice
from loopwarden.model.outcomes import Verdict
from loopwarden.store.protocol import NOTICES, Conflict, Entry, Receipt, Transaction, Write
from loopwarden.workspace.commands import run_command
from loopwarden.workspace.places import Location

log = logging.getLogger(__name__)

_POLL_SECONDS = 2.0
_GRACE_SECONDS = 30.0
_GROUP = "agents"
_PREFIX = "agent-mail:"
_TIMER = "agent-mail"
_UNTAKEN_TIMER = "untaken"
"""Holds ``ID LOOP`` for each notice that asks for work, under the time at which it was published."""
_SCHEDULES = "schedules"
"""The address that all schedules share. Each message names its schedule's folder."""
_WEEK = 7 * 86400.0
_MAX_MESSAGES = 100


class Message(Struct, kw_only=True):
    notice: Notice
    address: str
    folder: str | None = None
    posted: float
    due: float
    taken: bool = False

    @property
    def asks_for_work(self) -> bool:
        return self.notice.kind in FOR_AN_AGENT and self.notice.rule not in (SEEN_BEFORE, NOTE)

    def is_for(self, session: StoredSessionState) -> bool:
        if self.notice.id in session.delivered or (self.taken and session.started > self.posted):
            return False
        return self.folder is None or Path(self.folder).is_relative_to(session.root)


class _Box(Struct):
    messages: list[Message] = msgspec.field(default_factory=list, name="letters")


class _ScheduleFolder(Struct):
    path: str


class Mailbox:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._settings = runtime.settings.agents
        self._folders = Collection(runtime.store, "schedule-folder", _ScheduleFolder, _WEEK)
        self._posted = asyncio.Event()

    async def waiting_for(self, session: StoredSessionState) -> list[Message]:
        addresses = {*session.addresses, *map(without_case, session.addresses), session.loop, _SCHEDULES}
        loaded = await self._store.load([_PREFIX + address for address in addresses])
        messages = (message for box in loaded.documents.values() for message in _decode(box.body).messages)
        return sorted((each for each in messages if each.is_for(session)), key=lambda each: each.posted)

    async def take(self, messages: Sequence[Message]) -> None:
        """Mark the messages as taken. They stay until they are due, for other agents on the branch."""
        ids = {message.notice.id for message in messages}

        def mark_taken(box: _Box) -> None:
            for message in box.messages:
                message.taken |= message.notice.id in ids

        for address in {message.address for message in messages if not message.taken}:
            await self._change(address, mark_taken)

    async def wait_for_message(self, seconds: float) -> None:
        """Sleep, but return early if this daemon posts a message. Other daemons' are found by polling."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._posted.wait()

    async def route_notices(self) -> None:
        """Post each notice that is meant for an agent to that agent's address. This runs for ever."""
        await consume(self._store, NOTICES, _GROUP, self._runtime.site, self._post_all)

    async def escalate_untaken(self) -> None:
        """Escalate the notices that no agent took in time, and drop old messages. This runs for ever."""
        wait, redis = self._settings.take_within, self._runtime.settings.redis
        # Nobody could take a notice while the daemon or its store was down, so agents get time to reconnect.
        await asyncio.sleep(min(_GRACE_SECONDS, wait))
        while True:
            for address, _ in (expired := await self._store.due(_TIMER, time.time())):
                await self._expire(address)
            overdue = []
            if not (redis.url and redis.guest):  # On a team, the team's `take_within` holds.
                overdue = await self._store.due(_UNTAKEN_TIMER, await self._store.now() - wait)
            await asyncio.gather(*(self._escalate(timer) for timer, _ in overdue))
            await asyncio.sleep(0 if expired or overdue else min(20.0, wait / 4))

    async def publish_schedules(self) -> None:
        """Store each schedule's folder: the daemon that routes its notices may not have the schedule."""
        while schedules := self._runtime.settings.schedules:
            for name, schedule in schedules.items():
                await self._folders.put(name, _ScheduleFolder(str(schedule.path.resolve())))
            await asyncio.sleep(_WEEK / 7)

    async def _post_all(self, entries: Sequence[Entry]) -> None:
        timers = Transaction()
        for entry in entries:
            if (notice := notice_in(entry)) is None:
                continue
            if notice.kind in FOR_AN_AGENT:
                timers.due[_UNTAKEN_TIMER, f"{notice.id} {notice.loop}"] = entry.arrived
            if time.time() - entry.arrived >= self._settings.expect_for:
                continue
            for each in filter(None, [notice if notice.rule != NOTE else None, _note_in(notice)]):
                if message := await self._message_for(each):
                    await self._change(message.address, partial(_add, message))
                    self._posted.set()
                    self._posted = asyncio.Event()
        if timers.due:
            timers.even_if_full = True
            await self._store.commit(timers)
        await acknowledge(self._store, [Receipt(NOTICES, _GROUP, entry.id) for entry in entries])

    async def _message_for(self, notice: Notice) -> Message | None:
        address, folder = await self._address_for(notice), await self._folder_of(notice.loop)
        if notice.loop.startswith(SCHEDULE_PREFIX):
            address = _SCHEDULES if folder else None
        if address is None or notice.rule == UNATTENDED or notice.repeats or notice.sink:
            return None
        # A halted agent has ended its turn, so a note must wait until a person starts it again.
        now, wait = (
            time.time(),
            self._settings.expect_for if notice.rule == NOTE else self._settings.take_within,
        )
        return Message(notice=notice, address=address, folder=folder, posted=now, due=now + wait)

    async def _address_for(self, notice: Notice) -> str | None:
        """An agent's remote may still have a former name of the repository."""
        if (name := forge_name(notice.loop)) is None:
            return _address_of(notice)
        names = reversed(await self._runtime.reader.repository_names(name.repository))
        renamed = (replace(notice, loop=str(name._replace(repository=each))) for each in names)
        addresses = [without_case(address) for each in renamed if (address := _address_of(each))]
        expected = (await self._store.load([EXPECTED_PREFIX + each for each in addresses])).documents
        return min(addresses, key=lambda each: EXPECTED_PREFIX + each not in expected, default=None)

    async def _folder_of(self, loop: str) -> str | None:
        """Return the folder in which a schedule runs, or None for any other loop."""
        if (name := loop.removeprefix(SCHEDULE_PREFIX)) == loop:
            return None
        if schedule := self._runtime.settings.schedules.get(name):
            return str(schedule.path.resolve())
        published = await self._folders.get(name)
        return published.path if published else None

    async def _escalate(self, timer: str) -> None:
        """The engine decides, so a notice is escalated once however many daemons find it overdue."""
        notice_id, _, name = timer.partition(" ")
        if await self._awaits_an_agent(name, notice_id):
            overdue = Tick(loop=name, id=f"untaken:{notice_id}", notice=notice_id, actor="clock")
            await self._runtime.engine.submit(overdue)
        await self._store.commit(Transaction(due={(_UNTAKEN_TIMER, timer): None}))

    async def _expire(self, address: str) -> None:
        """Drop the messages that are due, but keep those that an agent still has to come back for."""
        now = time.time()
        body = (await self._store.load([_PREFIX + address])).body_of(_PREFIX + address)
        due = [message.notice for message in _decode(body).messages if message.due <= now] if body else []
        kept = {notice.id: await self._awaits_an_agent(notice.loop, notice.id) for notice in due}

        def expire(box: _Box) -> None:
            box.messages = [message for message in box.messages if kept.get(message.notice.id, True)]
            for message in box.messages:
                if message.notice.id in kept:
                    message.due = now + self._settings.take_within

        await self._change(address, expire)

    async def _awaits_an_agent(self, name: str, notice_id: str) -> bool:
        """True if nobody has taken the notice, it still asks for work, and an agent is expected to do it."""
        loop = await self._runtime.reader.loop(name)
        untaken = next((each for each in loop.untaken if each.id == notice_id), None) if loop else None
        if untaken is None:
            return False
        if untaken.overdue or untaken.without_hooks:
            return True
        notice = await self._runtime.reader.untaken_notice(notice_id)
        places: list[object] = [(notice and await self._address_for(notice)) or name]
        if folder := await self._folder_of(name):
            places = [folder, *Path(folder).parents]
        return bool((await self._store.load([f"{EXPECTED_PREFIX}{place}" for place in places])).documents)

    async def _change(self, address: str, change: Callable[[_Box], None]) -> None:
        """Commit the changed box and its timer in one transaction."""
        key = _PREFIX + address
        while True:
            loaded = await self._store.load([key])
            box = _decode(old) if (old := loaded.body_of(key)) else _Box()
            commit = Transaction(versions={key: loaded.version_of(key)})
            change(box)
            body = msgspec.json.encode(box) if box.messages else None
            commit.writes[key] = Write(body, self._settings.take_within + _WEEK)
            commit.due[_TIMER, address] = min((message.due for message in box.messages), default=None)
            with suppress(Conflict):
                return await self._store.commit(commit)


class Waker:
    """Wakes an idle agent when a notice asks for work, and serves agents that wait for the next notice.

    A wake-up carries no notice. The prompt hook that follows delivers it, so a notice counts as taken only if
    the agent really woke.
    """

    def __init__(self, runtime: Runtime, sessions: Sessions, mailbox: Mailbox) -> None:
        self._runtime = runtime
        self._sessions = sessions
        self._mailbox = mailbox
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
            await self._pause(_POLL_SECONDS)
        return ""

    async def wake_by_command(self) -> None:
        """Wake the sessions whose client is woken by running a command. This runs for ever."""
        try:
            while True:
                for session in list(self._sessions.live.values()):
                    if session.wake_command and await self._has_work(session):
                        await self._run(session)
                await self._mailbox.wait_for_message(2 * _POLL_SECONDS)
        except asyncio.CancelledError:
            self._closed = True
            raise

    async def next_notices(
        self, location: Location, loop: str, seconds: float, listening: Callable[[], bool]
    ) -> list[Notice]:
        """Take the notices that this folder's agent has not had, waiting up to ``seconds`` for the first."""
        deadline = time.monotonic() + seconds
        state = await self._runtime.reader.loop(loop)
        first_notice = state.notice if state else None
        while listening():
            session = await self._agent_in(location, loop)
            addresses = addresses_of(location)
            here = replace(session.record, loop=loop, root=str(location.root), addresses=addresses)
            messages = await self._mailbox.waiting_for(here)
            notices = [message.notice for message in messages]
            state = await self._runtime.reader.loop(loop)
            if state and state.notice and (state.standing.verdict.severity or state.notice != first_notice):
                notices.insert(0, standing_notice(state))
            if listening() and (new := self._sessions.deliver(session, notices)):
                await self._mailbox.take(messages)
                return new
            if (left := deadline - time.monotonic()) <= 0:
                break
            await self._pause(min(left, _POLL_SECONDS / 2))
        return []

    async def _agent_in(self, location: Location, loop: str) -> Session:
        """Assume that the caller is the latest session there, so that its hooks do not repeat the notice."""
        live = reversed(self._sessions.live.values())
        there = (each for each in live if each.record.loop == loop and not (each.record.child or each.ended))
        if (session := next(there, None)) is None or session.record.client == UNHOOKED:
            session = await self._sessions.get(UNHOOKED, loop[-200:])
            self._sessions.note_activity(session, location, loop)
        return session

    async def _has_work(self, session: Session) -> bool:
        settings = self._runtime.settings.agents
        expected = time.time() - session.record.last_active < settings.expect_for
        if not (settings.wake and expected and session.idle) or session.ended:
            return False
        messages = await self._mailbox.waiting_for(session.record)
        new = {message.notice.id for message in messages if message.asks_for_work} - session.woken_for
        if not new:
            return False
        loop = await self._runtime.reader.loop(session.record.loop)
        if loop is not None and loop.standing.verdict is Verdict.ESCALATE:
            return False
        session.woken_for = {message.notice.id for message in messages}
        return True

    async def _run(self, session: Session) -> None:
        done = await run_command(session.wake_command, cwd="/", timeout=15)
        if done.exit_code:
            log.warning("cannot wake %s: %s", session.name, done.output.strip()[-300:])

    async def _pause(self, seconds: float) -> None:
        await self._mailbox.wait_for_message(seconds)
        if self._closed:
            raise Unreachable("the daemon is stopping, or reloading its settings; ask again")


def _address_of(notice: Notice) -> str | None:
    if (name := forge_name(notice.loop)) is None:
        # Hooks read a local loop's verdicts from the loop itself, so only feedback needs the mailbox.
        return notice.loop if notice.kind is Kind.FEEDBACK else None
    if not (branch := name.branch or notice.branch):
        return None
    owner, _, branch = branch.rpartition(":")
    host, *_, repository = name.repository.split("/")
    # A fork's branch is spelt OWNER:BRANCH, and belongs to the worktrees of the fork.
    return f"{host}/{owner}/{repository}@{branch}" if owner else f"{name.repository}@{branch}"


def _note_in(notice: Notice) -> Notice | None:
    """A person's note is a message of its own, since it is their instruction and no quotation."""
    if not notice.note or notice.repeats:
        return None
    words = f"A person says: {one_line(notice.note, 2000)}"
    own = {"id": f"{notice.id}:{NOTE}", "kind": Kind.FEEDBACK, "rule": NOTE, "next": words}
    return replace(notice, **own, summary="", evidence=[], report=None, url=None, note=msgspec.UNSET)


def _add(new: Message, box: _Box) -> None:
    if any(message.notice.id == new.notice.id for message in box.messages):
        return
    outdated = [message for message in box.messages if _outdates(new.notice, message.notice)]
    box.messages = [message for message in box.messages if message not in outdated]
    remember(box.messages, [new], _MAX_MESSAGES)


def _outdates(new: Notice, old: Notice) -> bool:
    if new.loop != old.loop:
        return False
    if old.kind is Kind.FEEDBACK:
        return new.kind is Kind.DONE
    return new.kind in (old.kind, Kind.RESOLVED, Kind.DONE) or old.kind in (Kind.RESOLVED, Kind.DONE)


_decode = msgspec.json.Decoder(_Box).decode
