"""Wakes an idle agent for a notice, and serves those who wait for the next one.

A wake-up only rings the bell. The notice goes with the prompt hook that follows, so it counts as taken only
if the agent really woke.
"""

import asyncio
import logging
import time
from collections.abc import Callable

from loopwarden.agents.calls import WAKE_UP, HookProcess
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.loose_json import LooseJson
from loopwarden.agents.mail import Mail
from loopwarden.agents.sessions import Session, Sessions, StoredSessionState, addresses_of
from loopwarden.agents.wording import standing_notice
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import Unreachable
from loopwarden.model.notices import Notice
from loopwarden.model.outcomes import Verdict
from loopwarden.workspace.commands import run_command
from loopwarden.workspace.places import Location

log = logging.getLogger(__name__)

_LOOK_EVERY_SECONDS = 2.0
UNHOOKED = "mcp"
"""The client name of an agent that has no hooks, and asks for its notices over MCP."""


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
