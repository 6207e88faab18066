"""Hooks a client for a single run, without touching the user's settings or the project's."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.setup.hooks import Shim
from loopwarden.agents.setup.installer import inspect


class OneRun(Struct, frozen=True):
    client: str
    command: list[str]
    environment: dict[str, str]
    """The variables to add to the agent's environment."""
    measures: frozenset[str]
    """What the client's ``turn`` events report: ``tokens``, and perhaps ``cost``."""


def for_one_run(command: Sequence[str], folder: Path) -> OneRun | None:
    """Hook a single run without changing any settings. Return None unless the command is a known client.

    ``folder`` must be private and last as long as the run. Raises BadSettings if the client's own settings
    are needed and cannot be read.
    """
    program = Path(command[0]).name if command else ""
    if (client := next((each for each in CLIENTS.values() if each.program == program), None)) is None:
        return None
    found = inspect(client)
    arguments: list[str] = []
    environment: dict[str, str] = {}
    if not (found.current and found.trusted):
        arguments, environment = client.hook_one_run(Shim.here(client.name, "run"), folder)
    return OneRun(client.name, [command[0], *arguments, *command[1:]], environment, client.measures)
