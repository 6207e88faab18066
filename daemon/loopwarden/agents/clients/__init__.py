"""The table of agent clients. To add one, write a module in this package and list its class here."""

from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.clients.claude_code import ClaudeCode
from loopwarden.agents.clients.codex import Codex
from loopwarden.agents.clients.copilot_cli import CopilotCli
from loopwarden.agents.clients.cursor import Cursor
from loopwarden.agents.clients.gemini_cli import GeminiCli
from loopwarden.agents.clients.opencode import Opencode
from loopwarden.errors import UsageError

_ALL: tuple[AgentClient, ...] = (ClaudeCode(), Codex(), GeminiCli(), Opencode(), CopilotCli(), Cursor())
CLIENTS = {client.name: client for client in _ALL}


def client_named(name: str) -> AgentClient:
    """Find a client by its name, or by the name of its program."""
    for client in _ALL:
        if name in (client.name, client.program):
            return client
    raise UsageError(f"{name!r} is no client that loopwarden knows; choose one of {', '.join(CLIENTS)}")
