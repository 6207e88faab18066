"""Looks after one approved card in the daemon: triggers leave wakes, and each wake gets one run in turn.

The run is a process of its own, so that git and agents hold up nothing in the daemon.
"""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from loopwarden import locations
from loopwarden.cards import triggers
from loopwarden.cards.approvals import Approval, Approvals
from loopwarden.cards.card import Trigger
from loopwarden.cards.reading import parse, read_card
from loopwarden.cards.wakes import ANSWER, WAKE_VARIABLE, Wake, Wakes
from loopwarden.engine.inbox import Inbox, InboxItem, item_id
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput, Unreachable
from loopwarden.evidence.quoting import last_words
from loopwarden.sources.firing import Recurrence
from loopwarden.workspace.commands import run_command
from loopwarden.workspace.places import Places

_LOOK_SECONDS = 3.0
_VERDICT_CODES = (0, 2, 3)
_INTERRUPTED = 130


class CardScheduler:
    def __init__(self, runtime: Runtime, approval: Approval, name: str) -> None:
        self._runtime = runtime
        self._approval = approval
        self._name = name
        self._approvals = Approvals(runtime.settings.state_dir)
        self._folder = self._approvals.folder(approval.path)
        self._wakes = Wakes(self._folder, self._note_damage)
        self._inbox = Inbox(runtime.store)
        self._woken = asyncio.Event()
        self._held_up: bool | None = None
        self._damage: list[str] = []

    async def keep(self) -> None:
        approval, runtime = self._approval, self._runtime
        trigger = parse(approval.text, approval.path).trigger
        works: list[Coroutine[Any, Any, None]] = [self._serve(trigger)]
        if timetable := trigger.timetable():
            # User and machine: daemons that have the very same folder share its firings.
            place = Places().locate(approval.path).loop.partition(":")[0]
            works.append(Recurrence(runtime, f"card:{place}:{approval.path}", timetable, self).keep_time())
        elif trigger.on == "file":
            works.append(
                triggers.follow_files(approval.path, trigger, self._folder, self.wake, self._note_damage)
            )
        elif trigger.on:
            works.append(
                triggers.follow_notices(
                    runtime, approval, trigger, self._folder, self.wake, self._note_damage
                )
            )
        tasks = [asyncio.create_task(work) for work in works]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def wake(self, wake: Wake) -> None:
        self._wakes.add(wake)
        self._woken.set()

    def obstacle(self) -> str | None:
        try:
            self._approvals.require(self._approval.path)
        except BadInput as error:
            return str(error)
        return None

    async def run(self, due: float) -> str:
        self.wake(Wake(cause="time", time=due))
        return "fired"

    async def cut_short(self, due: float) -> None:
        """Firing only leaves a wake, which outlasts the daemon."""

    async def _serve(self, trigger: Trigger) -> None:
        while True:
            self._woken.clear()
            if answered := await self._inbox.rung(self._folder.name):
                self._wakes.add(Wake(cause=ANSWER))
                await self._inbox.heard(self._folder.name, answered)
            if trigger.kind == "self-paced" and not self._wakes.take() and self._wakes.due() <= time.time():
                self._wakes.add(Wake(cause="self-paced"))
                # Set before the run, so that it also holds for one that hangs or names nothing.
                self._wakes.pace(time.time() + trigger.fallback)
            wake = self._wakes.take()
            await self._tell_of_damage()
            held_up = await self._is_held_up(matters=wake is not None or trigger.kind != "manual")
            if held_up or wake is None or not await self._start():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), _LOOK_SECONDS)

    def _note_damage(self, message: str) -> None:
        self._damage.append(message)
        self._woken.set()

    async def _tell_of_damage(self) -> None:
        while self._damage:
            message = self._damage.pop(0)
            once_a_day = item_id(self._approval.path, self._approval.time, time.time() // 86400, message)
            await self._tell(once_a_day, "had a damaged file, and goes on without it", message)

    async def _is_held_up(self, *, matters: bool) -> bool:
        """A card that has changed or gone stops firing, which nobody should find out by chance."""
        obstacle = self.obstacle() if matters else None
        if bool(obstacle) is not self._held_up:
            self._runtime.report(self._name, obstacle is None, obstacle or "", vital=False)
            identifier = held_up_id(self._approval.path, self._approval.time)
            if obstacle:
                await self._tell(identifier, "is no longer fired", obstacle)
            else:
                await self._inbox.withdraw(identifier)
            self._held_up = bool(obstacle)
        return bool(obstacle)

    async def _start(self) -> bool:
        """Whether the wake is dealt with."""
        approval = self._approval
        if self._is_at_work():
            return False
        ran = await run_command(
            [*locations.program(), "run", str(approval.path)],
            cwd=approval.path.parent,
            timeout=None,
            env={
                "LOOPWARDEN_STATE_DIR": str(self._runtime.settings.state_dir),
                "LOOPWARDEN_AUTOSTART": "false",
                WAKE_VARIABLE: str(self._wakes.current),
            },
        )
        with suppress(OSError):
            (self._folder / "last-run.log").write_text(ran.output)
        if ran.exit_code in (Unreachable.exit_code, _INTERRUPTED):
            return False
        if ran.exit_code not in _VERDICT_CODES:
            once_a_day = item_id(approval.path, approval.time, time.time() // 86400)
            cause = last_words(ran.output, 2000) or f"it ended with {ran.exit_code}"
            await self._tell(once_a_day, "was fired, and could not run", cause)
        self._wakes.finish()
        return True

    def _is_at_work(self) -> bool:
        with suppress(BadInput):
            return read_card(self._approval.path).is_at_work()
        return False

    async def _tell(self, identifier: str, what: str, cause: str) -> None:
        name = self._approval.name
        summary = f"the card {name} {what}"
        await self._inbox.add(
            InboxItem(id=identifier, kind="follow-up", loop=f"card:{name}", summary=summary, evidence=[cause])
        )


def held_up_id(path: Path, approved: float) -> str:
    return item_id(path, approved)
