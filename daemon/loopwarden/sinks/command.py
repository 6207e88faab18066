"""Runs a command for each message, and passes the message only on standard input."""

from loopwarden.evidence.secrets import mask_secrets
from loopwarden.settings.sinks import CommandSinkSettings
from loopwarden.sinks import Message, NotDelivered, Sink, as_json, disarm_markup, text_of
from loopwarden.workspace.commands import run_command


class CommandSink(Sink[CommandSinkSettings]):
    async def send(self, message: Message) -> None:
        settings = self.settings
        content = as_json(message) if settings.format == "json" else disarm_markup(text_of(message)).encode()
        finished = await run_command(settings.command, cwd=settings.path, timeout=None, stdin=content + b"\n")
        if finished.exit_code:
            cause = mask_secrets(finished.output.strip().rpartition("\n")[2][:2000])[:200]
            raise NotDelivered(f"the command exited {finished.exit_code}" + (f": {cause}" if cause else ""))
