"""Puts the hooks into a client's settings, and takes them out again.

This module holds the hooks' command lines, and edits the ``hooks`` table that most clients share.
"""

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from loopwarden import locations
from loopwarden.agents.install.draft import Table, WrongShape, table_in

SHIM = Path(__file__).absolute().parents[1] / "shim.py"
HOOK_GONE_MESSAGE = (
    "loopwarden is not guarding this agent: its hook cannot run. "
    "Install loopwarden again, or remove its hooks from the settings of this client."
)
_SIGNATURE = "loopwarden/agents/shim.py"
_PINNED = (locations.CONFIG_VARIABLE, "LOOPWARDEN_STATE_DIR", "XDG_CONFIG_HOME", "XDG_STATE_HOME")

Handlers = Mapping[str, list[Table]]
"""The commands to run for each of a client's events."""


class Shim(Struct, frozen=True):
    """The arguments with which a client's hooks find the same daemon as commands run from this shell."""

    client: str
    origin: str
    socket: str
    pins: dict[str, str]
    """The environment variables that select that daemon."""

    @classmethod
    def here(cls, client: str, origin: str) -> "Shim":
        """``origin`` names the installation: ``user``, ``project`` or ``run``."""
        paths = {name: Path(value) for name in _PINNED if (value := os.environ.get(name))}
        pins = {name: str(locations.anchored(path, Path.cwd())) for name, path in paths.items()}
        return cls(client, origin, str(locations.socket_path(locations.state_dir())), pins)

    def arguments(self) -> list[str]:
        pins = (f"{name}={value}" for name, value in self.pins.items())
        return [self.client, self.origin, self.socket, *pins]

    def command(self) -> list[str]:
        return [sys.executable, "-IS", str(SHIM), *self.arguments()]

    def line(self, at_start: bool = False, otherwise: str = "") -> str:
        """Return the shell line. It exits 0 even if Python is gone, since other codes can mean a denial.

        In that case it prints ``otherwise``, or ``at_start`` a warning.
        """
        reply = f'{{"systemMessage": "{HOOK_GONE_MESSAGE}"}}' if at_start else otherwise
        fallback = shlex.join(["echo", reply]) if reply else "true"
        return f"{shlex.join(self.command())} 2>/dev/null || {fallback}"

    def mcp_server(self) -> Table:
        program, *arguments = locations.program()
        return {"command": program, "args": [*arguments, "mcp"], **({"env": self.pins} if self.pins else {})}


def is_ours(handler: object) -> bool:
    return isinstance(handler, dict) and _SIGNATURE in str(handler.get("command") or handler.get("bash"))


def our_handlers(settings: Table) -> list[tuple[str, int, int, Table]]:
    """Return our handlers, each with its event, its group's index and its own index."""
    return [found for found in all_handlers(settings) if is_ours(found[3])]


def all_handlers(settings: Table) -> list[tuple[str, int, int, Table]]:
    hooks = settings.get("hooks")
    return [
        (event, group_number, number, handler)
        for event, groups in (hooks.items() if isinstance(hooks, dict) else ())
        for group_number, group in enumerate(groups if isinstance(groups, list) else ())
        for number, handler in enumerate(_handlers_in(group))
    ]


def add_hooks(settings: Table, handlers: Handlers, grouped: bool = True) -> None:
    """Append our hooks or replace them in place, because Codex trusts other hooks by their position."""
    remove_hooks(settings, but=set(handlers))
    hooks = table_in(settings, "hooks")
    for event, ours in handlers.items():
        if not isinstance(groups := hooks.setdefault(event, []), list):
            raise WrongShape(f"`hooks.{event}` is not a list")
        own = [group for group in groups if (held := _handlers_in(group)) and all(map(is_ours, held))]
        _strip(groups, keep=own[0] if own else None)
        entry: Table = {"hooks": ours} if grouped else ours[0]
        if own:
            own[0].clear()
            own[0].update(entry)
        else:
            groups.append(entry)


def remove_hooks(settings: Table, but: frozenset[str] | set[str] = frozenset()) -> None:
    events = {event for event, *_ in our_handlers(settings)} - but
    for event in events:
        _strip(settings["hooks"][event])
        if not settings["hooks"][event]:
            del settings["hooks"][event]
    if events and not settings["hooks"]:
        del settings["hooks"]


def _strip(groups: list[Any], keep: object = None) -> None:
    for index, group in reversed(list(enumerate(groups))):
        if group is not keep and any(map(is_ours, _handlers_in(group))):
            group["hooks"] = [handler for handler in _handlers_in(group) if not is_ours(handler)]
            if not group["hooks"]:
                del groups[index]


def _handlers_in(group: object) -> list[Any]:
    """In a file without groups, each handler counts as a group of one."""
    handlers = group.get("hooks", [group]) if isinstance(group, dict) else None
    return handlers if isinstance(handlers, list) else []
