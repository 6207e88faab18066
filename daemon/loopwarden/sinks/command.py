"""Runs a command for each message, which it gets on standard input and nowhere else."""

from loopwarden.evidence.secrets import mask_secrets
from loopwarden.settings.sinks import CommandSinkSettings
from loopwarden.sinks.protocol import Message, NotDelivered, Sink
from loopwarden.sinks.wording import as_json, inert, text_of
from loopwarden.workspace.commands import run_command


class CommandSink(Sink[CommandSinkSettings]):
    async def send(self, message: Message) -> None:
        settings = self.settings
        content = as_json(message) if settings.format == "json" else inert(text_of(message)).encode()
        finished = await run_command(settings.command, cwd=settings.path, timeout=None, stdin=content + b"\n")
        if finished.exit_code:
            said = mask_secrets(finished.output.strip().rpartition("\n")[2][:2000])[:200]
            raise NotDelivered(f"the command exited {finished.exit_code}" + (f": {said}" if said else ""))
