"""Sends each message to chat, mail or the desktop, through Apprise."""

import json
import sys

from loopwarden.settings.sinks import AppriseSinkSettings
from loopwarden.sinks import apprise_process
from loopwarden.sinks.protocol import Message, NotDelivered, Sink
from loopwarden.sinks.wording import inert, kind_of, text_of, title_of
from loopwarden.workspace.commands import run_command

_TYPES = {
    "warn": "warning",
    "stop": "failure",
    "escalate": "failure",
    "failure": "failure",
    "resolved": "success",
    "done": "success",
}


class AppriseSink(Sink[AppriseSinkSettings]):
    async def send(self, message: Message) -> None:
        request = {
            "url": self.settings.url.get_secret_value(),
            "title": inert(title_of(message)),
            "body": inert(text_of(message)),
            "type": _TYPES.get(kind_of(message), "info"),
        }
        program = [sys.executable, "-P", "-m", apprise_process.__name__]
        finished = await run_command(program, cwd="/", timeout=None, stdin=json.dumps(request).encode())
        if finished.exit_code:
            cause = finished.output.strip().rpartition("\n")[2][:300] or "Apprise ended without a word"
            raise NotDelivered(
                cause, retry_after=0 if finished.exit_code == apprise_process.BAD_URL else None
            )
