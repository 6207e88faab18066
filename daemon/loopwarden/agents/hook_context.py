"""One hook call, with all that is known of where it happens and who makes it."""

import os
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path
from typing import TypedDict

from loopwarden.agents.calls import HookCall, HookProcess
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.sessions import Session
from loopwarden.workspace.places import Location, Places


class Stamp(TypedDict):
    loop: str
    id: str
    actor: str
    source: str
    came_from: str


@dataclass(slots=True)
class HookContext:
    """One hook call, with its client, its session and its worktree."""

    client: AgentClient
    call: HookCall
    caller: HookProcess
    session: Session
    places: Places
    home: Location
    """The worktree of the session's folder."""
    attended: bool = False
    """True if the call is a prompt that a person typed."""
    turn: str = ""
    """The model's response that made the tool call, if that is known."""
    came_from: dict[str, str] = field(default_factory=dict)
    """The previous loop, for each loop whose worktree changed branch since the session's last event."""

    @property
    def by_subagent(self) -> bool:
        return bool(self.call.subagent) or self.session.record.child

    @property
    def actor(self) -> str:
        return f"{self.session.name}/{self.call.subagent[:200]}" if self.call.subagent else self.session.name

    @property
    def named_loop(self) -> str | None:
        """The loop that ``loopwarden run`` named in the agent's environment."""
        return self.caller.environment.get("LOOPWARDEN_LOOP") or None

    def loop_at(self, location: Location) -> str:
        missed = self.caller.missed
        then = missed.loop if missed and location.root == self.home.root else None
        return self.named_loop or then or location.loop

    def absolute(self, path: str, folder: Path | None = None) -> Path:
        first, slash, rest = path.replace("\0", "").partition("/")
        if first in ("~", "$HOME", "${HOME}"):
            first = self.caller.environment.get("HOME") or str(Path.home())
        return Path(os.path.normpath((folder or Path(self.call.folder)) / (first + slash + rest)))

    def location_of(self, path: Path) -> Location | None:
        """Return the path's worktree, or None for a scratch file such as a plan in the home folder."""
        found = self.places.locate(path, self.home.root)
        if found.git is None:
            return self.home if found.root.is_relative_to(self.home.root) else None
        return self.home if self.named_loop else found

    def stamp(self, loop: str, *what: object) -> Stamp:
        """Return the fields that every event has. A repeated hook call gets the same event id."""
        identity = "\n".join(map(str, (self.actor, self.call.id, *what)))
        digest = blake2b(identity.encode(errors="replace"), digest_size=10).hexdigest()
        source = f"hook:{self.client.name}"
        return Stamp(
            loop=loop, id=digest, actor=self.actor, source=source, came_from=self.came_from.get(loop, "")
        )
