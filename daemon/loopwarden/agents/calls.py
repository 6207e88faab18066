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


class FileEdit(Struct, frozen=True):
    path: str
    """As the agent wrote it."""
    old: str | None = None
    new: str | None = None
    whole: bool = False
    """``new`` is all that the file holds afterwards."""
    deletes: bool = False
    pieces: tuple[tuple[str, str], ...] = ()
    """Each old text with its new one, where ``old`` and ``new`` join several replacements."""


class JobNews(Struct, frozen=True, kw_only=True):
    """What a poll or a notification says about a command that runs in the background."""

    job: str
    output: str | None = None
    """None if it shows none."""
    adds: bool = False
    """The output continues what earlier polls showed."""
    output_file: str = ""
    ended: bool = False
    exit_code: int | None = None
    killed: bool = False
    """It was stopped before its end, so it has no result."""


class ToolUse(Struct, kw_only=True):
    id: str
    """The same before the tool and after it."""
    name: str
    input: Any = None
    kind: Literal["command", "edit", "read", "other"] = "other"
    command: str = ""
    folder: str = ""
    """Where the command runs, if not in the session's folder."""
    changes: list[FileEdit] = []
    proposal: str | None = None
    """A plan that this call puts to the person. No result follows unless they approve it."""
    output: str = ""
    exit_code: int | None = None
    ok: bool = True
    cancelled: bool = False
    """The client cancelled the call, or the person interrupted or rejected it."""
    delegates: bool = False
    """It starts a subagent whose calls cannot be told from its parent's."""
    output_file: str = ""
    """Where the client keeps the whole output, if ``output`` is only a part."""
    job: str = ""
    """The client's id for the command, if it goes on in the background."""
    news: list[JobNews] = []
    """What the call's result says about background commands."""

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


class HookCall(Struct, kw_only=True):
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
    turn: str = ""
    """The model's response that made the tool call, if the payload names it."""
    ends_turn: bool = False
    """The next tool call will come from a new response of the model."""
    news: list[JobNews] = []
    """What a notification says about background commands."""
    from_timer: bool = False
    """A timer sent this prompt."""
    timers: list[str] | None = None
    """The prompts that the session's timers will send, if the payload lists them."""
    may_be_aborted: bool = False
    """The client reports this finish also when the turn was cut short."""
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


class HookProcess(Struct, kw_only=True):
    """What the shim knows of the process that ran it."""

    origin: str = ""
    """Which installation's hook this is: a client runs the user's and the project's alike."""
    pid: int = 0
    environment: dict[str, str] = {}
    missed: Missed | None = None
    """Set for a call that is recorded afterwards. The files on disk then say nothing about it."""
    behind: bool = False
    """Earlier calls of its session are still waiting to be recorded."""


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
