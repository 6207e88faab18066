"""Notices from elsewhere wait here for their agent, on any machine. Untaken, they go to a person."""

import asyncio
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from loopwarden.agents.sessions import EXPECTED_PREFIX, StoredSessionState
from loopwarden.engine.consumers import acknowledge, consume
from loopwarden.engine.documents import Collection, notice_in
from loopwarden.engine.publish import add_notice, notice_id
from loopwarden.engine.runtime import Runtime
from loopwarden.model.names import SCHEDULE_PREFIX, forge_name
from loopwarden.model.notices import SEEN_BEFORE, Kind, Notice
from loopwarden.store.protocol import ABSENT, NOTICES, Commit, Conflict, Entry, Receipt, Write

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
