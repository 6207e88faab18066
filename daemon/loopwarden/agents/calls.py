"""A hook call and its reply, in words that belong to no one client."""

from enum import Enum, auto
from typing import Any, Literal

from msgspec import Struct

MARK = "[loopwarden]"
"""Starts every text for a model, so that it is known when it comes back as a prompt."""
WAKE_UP = f"{MARK} A notice about your work has arrived."


class Moment(Enum):
    START = auto()
    PROMPT = auto()
    BEFORE = auto()
    """A tool is about to run."""
    AFTER = auto()
    DRAFT = auto()
    """Words that may turn out to be the last, at the only time at which the client could be sent back."""
    FINISH = auto()
    REST = auto()
    """A turn ends, but not the work: a subagent is done, or is being waited for."""
    END = auto()


class Change(Struct, frozen=True):
    path: str
    """As the agent wrote it."""
    old: str | None = None
    new: str | None = None
    whole: bool = False
    """``new`` is all that the file holds afterwards."""
    deletes: bool = False


class ToolUse(Struct, kw_only=True):
    id: str
    """The same before the tool and after it."""
    name: str
    input: Any = None
    kind: Literal["command", "edit", "read", "other"] = "other"
    command: str = ""
    folder: str = ""
    """Where the command runs, if not in the session's folder."""
    changes: list[Change] = []
    proposal: str | None = None
    """A plan that this call puts to the person. No result follows unless they approve it."""
    output: str = ""
    exit_code: int | None = None
    ok: bool = True

    @property
    def is_ours(self) -> bool:
        """One of the MCP server's tools, whose name every client builds from the server's."""
        return self.name.removeprefix("mcp").lstrip("_").startswith("loopwarden_")


class Usage(Struct, kw_only=True):
    tokens: int = 0
    """Input and output, without the input that was read from a cache."""
    cost: float = 0.0
    context: int = 0
    """The tokens in the model's context."""
    window: int = 0


class Call(Struct, kw_only=True):
    moment: Moment
    event: str
    """The client's own name for the moment."""
    session: str
    folder: str
    id: str = ""
    """With the tool's id, it tells this call from the session's others."""
    subagent: str = ""
    """Who calls, where subagents share their parent's session."""
    child: bool = False
    """The whole session is a subagent's."""
    text: str | None = None
    """A prompt, or the last words. None for what is no instruction, and for words that came as a draft."""
    tools: list[ToolUse] = []
    transcript: str = ""
    usage: Usage | None = None
    reaches_model: bool = True
    """Whether a reply that denies nothing can still carry text."""


class Missed(Struct, kw_only=True):
    """What a hook that got no answer noted, because a daemon could no longer find it out."""

    time: float
    loop: str | None = None
    """Of the session's worktree, whose branch may change."""
    attended: bool = False
    checksum: int | None = None
    """Of the payload before its secrets were masked, to recognise a call that also reached the daemon."""


class Caller(Struct, kw_only=True):
    """What the shim knows of the process that ran it."""

    origin: str = ""
    """Which installation's hook this is: a client runs the user's and the project's alike."""
    pid: int = 0
    environment: dict[str, str] = {}
    missed: Missed | None = None
    """Set for a call that is recorded afterwards. The files on disk then say nothing about it."""


class Action(Enum):
    GO_ON = auto()
    DENY = auto()
    """Skip the tool, or refuse the finish."""
    HALT = auto()


class Reply(Struct, frozen=True):
    action: Action = Action.GO_ON
    text: str = ""
    """For the model."""
    for_person: str = ""
