"""Sends each message to chat, mail or the desktop, through Apprise."""

import json
import sys
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from loopwarden.engine.documents import Collection
from loopwarden.engine.runtime import Runtime
from loopwarden.model.notices import Kind, Notice
from loopwarden.settings.sinks import AppriseSinkSettings
from loopwarden.sinks import (
    Message,
    NotDelivered,
    Sink,
    apprise_process,
    disarm_markup,
    id_of,
    kind_of,
    text_of,
    title_of,
)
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


def _ending_of(message: Message) -> str:
    """The last lines of the message's text, which say where to look and what to do."""
    if not isinstance(message, Notice) or message.kind is Kind.DIGEST:
        return ""
    start = text_of(replace(message, url=None, next="", report=None))
    return text_of(message).removeprefix(start).removeprefix("\n")


class _PartialDelivery(Struct):
    """Hashes of the recipients who have a message that others still lack."""

    recipients: set[str]


class AppriseSink(Sink[AppriseSinkSettings]):
    """One URL can name many recipients. A retry goes only to the ones who lack the message."""

    grace = 10.0

    def __init__(self, name: str, settings: AppriseSinkSettings, runtime: Runtime) -> None:
        super().__init__(name, settings, runtime)
        ttl = settings.retry_for + runtime.settings.retention.loops
        self._stored = Collection(runtime.store, f"reached:{name}", _PartialDelivery, ttl)
        self._unstored: dict[str, set[str]] = {}
        """Holds the records in memory while the store is down, because health notices are still sent then."""

    async def send(self, message: Message) -> None:
        reached = await self._load_reached(message)
        ending = _ending_of(message)
        request = {
            "url": self.settings.url.get_secret_value(),
            "title": disarm_markup(title_of(message)),
            "body": disarm_markup(text_of(message).removesuffix(ending).rstrip()),
            "ending": disarm_markup(ending),
            "type": "success" if message.rule == "recovered" else _TYPES.get(kind_of(message), "info"),
            "reached": sorted(reached),
        }
        # The script is run by its path, because `-m` would import this package and with it the engine.
        program, timeout = [sys.executable, "-P", apprise_process.__file__], self.settings.timeout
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
            await self._save_reached(id_of(message), reached)
            raise NotDelivered(f"only some recipients took it: {cause}", partial=True)
        unavailable = finished.timed_out or finished.exit_code == apprise_process.BAD_URL
        raise NotDelivered(cause, retry_after=0 if unavailable else None)

    async def _load_reached(self, message: Message) -> set[str]:
        message_id = id_of(message)
        reached = set(self._unstored.get(message_id, ()))
        try:
            stored = await self._stored.get(message_id)
        except StoreDown:
            if kind_of(message) != "health":
                raise
            return reached
        return reached | stored.recipients if stored else reached

    async def _save_reached(self, message_id: str, reached: set[str]) -> None:
        self._unstored[message_id] = reached
        with suppress(StoreDown):
            await self._stored.put(message_id, _PartialDelivery(reached))
            self._unstored.pop(message_id, None)
