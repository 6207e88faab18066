"""The base of the transcript readers.

A reader rebuilds the hook calls that a past session would have made.
"""

from abc import ABC, abstractmethod
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, ClassVar, NamedTuple

from loopwarden.agents.calls import HookCall, Usage
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.clients.formats import LooseJson, Transcript

UNDATED = datetime(2000, 1, 1, tzinfo=UTC)
MOST_OPEN_CALLS = 128
_MAX_IDS = 100_000


class SessionHeader(NamedTuple):
    """What the start of a transcript says about the agent that wrote it."""

    id: str
    folder: str
    """The session's folder. It is empty if the transcript does not say."""
    started: datetime
    parent: str = ""
    """For a subagent: the id of the agent that started it."""
    scripted: bool = False
    """True if a program started the session, and no person typed in it."""


class TranscriptEntry(NamedTuple):
    """One rebuilt hook call, and what the agent spent since the entry before."""

    time: datetime
    call: HookCall | None = None
    """The call is None if the entry only reports tokens."""
    calls: int = 0
    tokens: int = 0
    model: str = ""
    subagent: str = ""
    attended: bool = False
    """True if a person typed this prompt."""
    content: str | None = None
    """The file's whole content after the edit, if the transcript has it."""


class SeenIds:
    """A bounded set of recent record ids, for skipping the records that a resumed session repeats."""

    def __init__(self) -> None:
        self.scope = ""
        """Ids are compared only within one scope."""
        self._newer: set[int] = set()
        self._older: set[int] = set()

    def repeats(self, *identity: str | bytes) -> bool:
        """Remember the id, and say whether it was seen before."""
        key = hash((self.scope, *identity))
        if key in self._newer or key in self._older:
            return True
        if len(self._newer) >= _MAX_IDS:
            self._newer, self._older = set(), self._newer
        self._newer.add(key)
        return False


class Reader(ABC):
    """Takes the records of one agent's transcript in order, and adds to ``entries``."""

    client: ClassVar[AgentClient]

    def __init__(self, header: SessionHeader, seen: SeenIds) -> None:
        self.header = header
        self.seen = seen
        self.folder = header.folder or "/"
        self.subagent = header.id if header.parent else ""
        self.time = header.started
        """The time of the latest record that had one."""
        self.model = ""
        self.entries: list[TranscriptEntry] = []
        self.calls = 0
        """The tool calls that no entry has reported yet."""
        self.transcript = Transcript("")

    @staticmethod
    @abstractmethod
    def header_in(record: LooseJson) -> SessionHeader | None:
        """Return the session's header if the record shows that the transcript is this client's."""

    @abstractmethod
    def take(self, record: LooseJson) -> None: ...

    def end_turn(self) -> None:  # noqa: B027
        """Add the finish that was held back to see whether a tool call would follow."""

    def close(self) -> None:
        self.end_turn()
        if self.calls or self.transcript.usage.tokens:
            self.add(None)

    def translate(self, event: str, /, **fields: Any) -> HookCall:
        """Build a hook payload with these fields, and have the client translate it."""
        envelope = {"session_id": self.header.id or "unnamed", "cwd": self.folder}
        call = self.client.read(LooseJson({"hook_event_name": event, **envelope, **fields}))
        assert call is not None, event
        call.subagent = self.subagent
        return call

    def add(
        self, call: HookCall | None, turn: str = "", time: datetime | None = None, content: str | None = None
    ) -> None:
        usage = self.transcript.usage
        if call is not None:
            call.turn = turn
            call.usage = Usage(tokens=usage.tokens, context=usage.context, window=usage.window)
        attended = not (self.header.scripted or self.subagent or (call and call.from_timer))
        usage_since = self.calls, usage.tokens, self.model
        self.entries.append(
            TranscriptEntry(time or self.time, call, *usage_since, self.subagent, attended, content)
        )
        self.calls = usage.tokens = 0

    def use_model(self, model: str) -> None:
        """Set the model before noting a response's tokens, so that each model is charged its own."""
        if self.model and model and model != self.model and self.transcript.usage.tokens:
            self.add(None)
        self.model = model or self.model


def time_of(value: object) -> datetime | None:
    """Read an RFC 3339 time, or milliseconds since the epoch."""
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(value, str):
            time = datetime.fromisoformat(value)
            time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
        elif isinstance(value, int):
            time = datetime.fromtimestamp(value / 1000, UTC)
        else:
            return None
        return time if UNDATED.year <= time.year < 3000 else None
    return None


def folder_of(text: str) -> str:
    """Return the text if it is an absolute path, and otherwise an empty string."""
    return text if text.startswith("/") else ""


def text_of(content: object) -> str:
    """Return the text of a message or a result, which is a string or a list of parts."""
    if isinstance(content, list):
        return "\n".join(filter(None, (LooseJson(part).text("text") for part in content)))
    return content if isinstance(content, str) else ""
