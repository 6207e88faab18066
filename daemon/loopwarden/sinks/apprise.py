"""Sends each message to chat, mail or the desktop, through Apprise."""

import json
import sys
from contextlib import suppress

from msgspec import Struct

from loopwarden.engine.collection import Collection
from loopwarden.engine.runtime import Runtime
from loopwarden.settings.sinks import AppriseSinkSettings
from loopwarden.sinks import apprise_process
from loopwarden.sinks.protocol import Message, NotDelivered, Sink
from loopwarden.sinks.wording import ending_of, id_of, inert, kind_of, text_of, title_of
from loopwarden.store.protocol import StoreDown
from loopwarden.workspace.commands import run_command

_TYPES = {
    "warn": "warning",
    "health": "warning",
    "stop": "failure",
    "escalate": "failure",
    "failure": "failure",
    "resolved": "success",
    "done": "success",
}


def _type_of(message: Message) -> str:
    return "success" if message.rule == "recovered" else _TYPES.get(kind_of(message), "info")


class _Reached(Struct):
    """Hashes of the recipients who have a message that others still lack."""

    recipients: set[str]


class AppriseSink(Sink[AppriseSinkSettings]):
    """One URL can name many recipients. A further attempt goes only to those who lack the message."""

    grace = 10.0

    def __init__(self, name: str, settings: AppriseSinkSettings, runtime: Runtime) -> None:
        super().__init__(name, settings, runtime)
        ttl = settings.retry_for + runtime.settings.retention.loops
        self._stored = Collection(runtime.store, f"reached:{name}", _Reached, ttl)
        self._unstored: dict[str, set[str]] = {}
        """The same in memory, since the notice that the store is down is sent without it."""

    async def send(self, message: Message) -> None:
        reached = await self._recall(message)
        ending = ending_of(message)
        request = {
            "url": self.settings.url.get_secret_value(),
            "title": inert(title_of(message)),
            "body": inert(text_of(message).removesuffix(ending).rstrip()),
            "ending": inert(ending),
            "type": _type_of(message),
            "reached": sorted(reached),
        }
        program, timeout = [sys.executable, "-P", "-m", apprise_process.__name__], self.settings.timeout
        finished = await run_command(program, cwd="/", timeout=timeout, stdin=json.dumps(request).encode())
        if not finished.exit_code:
            return
        cause = "Apprise ended without a word"
        for line in filter(None, finished.output.splitlines()):
            if line.startswith(apprise_process.REACHED):
                reached.add(line.removeprefix(apprise_process.REACHED))
            else:
                cause = line[:300]
        if finished.timed_out:
            cause = f"no answer in {timeout:g} s"
        if reached:
            await self._remember(id_of(message), reached)
            raise NotDelivered(f"only some recipients took it: {cause}", partial=True)
        unavailable = finished.timed_out or finished.exit_code == apprise_process.BAD_URL
        raise NotDelivered(cause, retry_after=0 if unavailable else None)

    async def _recall(self, message: Message) -> set[str]:
        message_id = id_of(message)
        reached = set(self._unstored.get(message_id, ()))
        try:
            stored = await self._stored.get(message_id)
        except StoreDown:
            if kind_of(message) != "health":
                raise
            return reached
        return reached | stored.recipients if stored else reached

    async def _remember(self, message_id: str, reached: set[str]) -> None:
        self._unstored[message_id] = reached
        with suppress(StoreDown):
            await self._stored.put(message_id, _Reached(reached))
            self._unstored.pop(message_id, None)
