"""What all readers share. A reader rebuilds the hook calls that a past session would have made."""

from abc import ABC, abstractmethod
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, ClassVar, NamedTuple

from loopwarden.agents.calls import HookCall, Usage
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.loose_json import LooseJson
from loopwarden.agents.transcripts.following import Transcript

UNDATED = datetime(2000, 1, 1, tzinfo=UTC)
MOST_OPEN_CALLS = 128
_MOST_IDS = 100_000


class Heading(NamedTuple):
    """What the start of a transcript says about the agent that wrote it."""

    id: str
    folder: str
    """Empty if the transcript does not say."""
    started: datetime
    parent: str = ""
    """For a subagent: the id of the agent that started it."""
    scripted: bool = False
    """A program started the session, and no person typed in it."""


class TranscriptEntry(NamedTuple):
    """One rebuilt hook call, and what the agent spent since the entry before."""

    time: datetime
    call: HookCall | None = None
    """None if the entry only reports what was spent."""
    calls: int = 0
    tokens: int = 0
    model: str = ""
    subagent: str = ""
    attended: bool = False
    """A person typed this prompt."""
    content: str | None = None
    """All that the edited file held afterwards, if the transcript tells."""


class SeenIds:
    """The latest ids, in bounded space. A resumed session repeats earlier records."""

    def __init__(self) -> None:
        self.scope = ""
        """An id repeats only one that was seen in the same scope."""
        self._newer: set[int] = set()
        self._older: set[int] = set()

    def repeats(self, *identity: str | bytes) -> bool:
        """Remember the id, and say whether it was seen before."""
        key = hash((self.scope, *identity))
        if key in self._newer or key in self._older:
            return True
        if len(self._newer) >= _MOST_IDS:
            self._newer, self._older = set(), self._newer
        self._newer.add(key)
        return False


class Reader(ABC):
    """Takes the records of one agent's transcript in order, and adds to ``entries``."""

    client: ClassVar[AgentClient]

    def __init__(self, heading: Heading, seen: SeenIds) -> None:
        self.heading = heading
        self.seen = seen
        self.folder = heading.folder or "/"
        self.subagent = heading.id if heading.parent else ""
        self.time = heading.started
        """The time of the latest record that had one."""
        self.model = ""
        self.entries: list[TranscriptEntry] = []
        self.calls = 0
        """The tool calls that no entry has reported yet."""
        self.spending = Transcript("")

    @staticmethod
    @abstractmethod
    def heading_in(record: LooseJson) -> Heading | None:
        """None unless the record shows that the transcript is this client's."""

    @abstractmethod
    def take(self, record: LooseJson) -> None: ...

    def end_turn(self) -> None:  # noqa: B027
        """Add the finish that was held back to see whether a tool call would follow."""

    def close(self) -> None:
        self.end_turn()
        if self.calls or self.spending.usage.tokens:
            self.add(None)

    def translate(self, event: str, /, **fields: Any) -> HookCall:
        """What the client's own translation makes of a hook payload with these fields."""
        envelope = {"session_id": self.heading.id or "unnamed", "cwd": self.folder}
        call = self.client.read(LooseJson({"hook_event_name": event, **envelope, **fields}))
        assert call is not None, event
        call.subagent = self.subagent
        return call

    def add(
        self, call: HookCall | None, turn: str = "", time: datetime | None = None, content: str | None = None
    ) -> None:
        usage = self.spending.usage
        if call is not None:
            call.turn = turn
            call.usage = Usage(tokens=usage.tokens, context=usage.context, window=usage.window)
        attended = not (self.heading.scripted or self.subagent or (call and call.from_timer))
        self.entries.append(
            TranscriptEntry(
                time or self.time,
                call,
                self.calls,
                usage.tokens,
                self.model,
                self.subagent,
                attended,
                content,
            )
        )
        self.calls = usage.tokens = 0

    def use_model(self, model: str) -> None:
        """Call it before noting what a response spent, so that each model is charged its own tokens."""
        if self.model and model and model != self.model and self.spending.usage.tokens:
            self.add(None)
        self.model = model or self.model


def time_of(value: object) -> datetime | None:
    """Reads RFC 3339, or milliseconds since the epoch."""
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
    """The folder as hooks spell it, or nothing if the text is no absolute path."""
    return text if text.startswith("/") else ""


def text_of(content: object) -> str:
    """The words of a message or a result, which is a string or a list of parts."""
    if isinstance(content, list):
        return "\n".join(filter(None, (LooseJson(part).text("text") for part in content)))
    return content if isinstance(content, str) else ""
