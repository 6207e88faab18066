"""A hook call and its reply, in a form that is the same for every client."""

from enum import Enum, auto
from typing import Any, Literal

from msgspec import Struct, field

MESSAGE_PREFIX = "[loopwarden]"
"""The start of every text for a model. It identifies our own text when that comes back as a prompt."""
QUOTE_MARGIN = "  | "
"""The start of each line that a model must take as data."""
WAKE_UP = f"{MESSAGE_PREFIX} A notice about your work has arrived."


class Moment(Enum):
    START = auto()
    PROMPT = auto()
    BEFORE = auto()
    """A tool is about to run."""
    AFTER = auto()
    DRAFT = auto()
    """The model wrote text that may be its last. opencode can refuse a finish only at this moment."""
    MESSAGE = auto()
    """The model wrote text. It counts as the last words if a finish follows that has none."""
    FINISH = auto()
    TURN_END = auto()
    """A turn ends but the work goes on: a subagent has finished, or the agent waits for one."""
    END = auto()


class FileEdit(Struct, frozen=True):
    path: str
    """The path as the agent wrote it."""
    old: str | None = None
    new: str | None = None
    whole: bool = False
    """True if ``new`` is the file's whole content."""
    deletes: bool = False
    pieces: tuple[tuple[str, str], ...] = ()
    """The pairs of old and new text, when ``old`` and ``new`` join several replacements."""


class JobUpdate(Struct, frozen=True, kw_only=True):
    """What a poll or a notification says about a command that runs in the background."""

    job: str
    output: str | None = None
    """None if the update shows no output."""
    is_increment: bool = False
    """True if the output continues what earlier polls showed."""
    output_file: str = ""
    ended: bool = False
    exit_code: int | None = None
    killed: bool = False
    """True if the job was stopped early, and so has no result."""


class ToolUse(Struct, kw_only=True):
    id: str
    """The id is the same in the hooks before and after the tool."""
    name: str
    input: Any = None
    kind: Literal["command", "edit", "read", "other"] = "other"
    command: str = ""
    folder: str = ""
    """Where the command runs, if not in the session's folder."""
    changes: list[FileEdit] = []
    plan: str | None = None
    """A plan that this call puts to the person. No result follows unless they approve it."""
    output: str = ""
    exit_code: int | None = None
    ok: bool = True
    cancelled: bool = False
    """True if the client cancelled the call, or the person interrupted or rejected it."""
    delegates: bool = False
    """True if the call starts a subagent whose calls look the same as its parent's."""
    output_file: str = ""
    """Where the client keeps the whole output, if ``output`` is only a part."""
    job: str = ""
    """The client's id for the command, if it goes on in the background."""
    job_updates: list[JobUpdate] = []
    """What the call's result says about background commands."""
    reported_twice: bool = False
    """True if two of the client's events may each report this result."""

    def mark_as_edit(self, *changes: FileEdit) -> None:
        self.kind, self.changes = "edit", list(changes)

    @property
    def is_ours(self) -> bool:
        """True for a tool of loopwarden's MCP server. Every client prefixes those with the server's name."""
        return self.name.removeprefix("mcp").lstrip("_").startswith(("loopwarden_", "loopwarden-"))


class Usage(Struct, kw_only=True):
    tokens: int = 0
    """The input and output tokens, without input that was read from a cache."""
    cost: float = 0.0
    context: int = 0
    """The tokens in the model's context."""
    window: int = 0
    model: str = ""
    output_tokens: int = 0
    """How many of ``tokens`` are output."""
    cached_tokens: int = 0
    """The input that was read from a cache."""

    def clear(self) -> None:
        """Forget what was spent, once it is reported. The model and its context stay."""
        self.tokens, self.cost, self.output_tokens, self.cached_tokens = 0, 0.0, 0, 0


class HookCall(Struct, kw_only=True):
    moment: Moment
    event: str
    """The client's own name for the moment."""
    session: str
    folder: str
    id: str = ""
    """Together with the tool's id, this identifies the call within its session."""
    subagent: str = ""
    """The calling subagent, for clients whose subagents share their parent's session."""
    child: bool = False
    """True if the whole session belongs to a subagent."""
    text: str | None = None
    """The prompt or the final message. None if the client wrote the prompt, or a draft carried the text."""
    tools: list[ToolUse] = []
    turn: str = ""
    """The model's response that made the tool call, if the payload names it."""
    ends_turn: bool = False
    """True if the next tool call will come from a new response of the model."""
    job_updates: list[JobUpdate] = []
    """What a notification says about background commands."""
    from_timer: bool = False
    """True if a timer sent this prompt."""
    timers: list[str] | None = None
    """The prompts that the session's timers will send, if the payload lists them."""
    may_be_aborted: bool = False
    """True if the client also reports this finish when the turn was aborted."""
    transcript: str = ""
    usage: Usage = field(default_factory=Usage)
    reaches_model: bool = True
    """True if the client shows the model a reply that denies nothing."""
    transcript_time: int = 0
    """If set, the call needs a transcript that is written up to this time, in the client's own unit."""
    asks_permission: bool = False
    """True for Copilot CLI's request for permission, which follows an allowed hook before a tool."""


class MissedCallInfo(Struct, kw_only=True):
    """What a hook notes about an unanswered call, because the daemon cannot find it out later."""

    time: float
    loop: str | None = None
    """The loop of the session's worktree at that time. The branch may have changed since."""
    attended: bool = False
    checksum: int | None = None
    """The checksum of the unmasked payload. It identifies a call that also reached the daemon."""


class HookProcess(Struct, kw_only=True):
    """What the shim knows of the process that ran it."""

    origin: str = ""
    """The installation that the hook belongs to. A client runs both the user's and the project's hooks."""
    pid: int = 0
    environment: dict[str, str] = {}
    missed: MissedCallInfo | None = None
    """Set if the call is recorded late. The files on disk may have changed since, so they are not read."""
    has_backlog: bool = field(default=False, name="behind")
    """True if earlier calls of the session are still waiting to be recorded."""


class Action(Enum):
    CONTINUE = auto()
    DENY = auto()
    """Skip the tool, or refuse the finish."""
    HALT = auto()


class Reply(Struct, frozen=True):
    action: Action = Action.CONTINUE
    text: str = ""
    """The text for the model."""
    for_person: str = ""
