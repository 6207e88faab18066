"""What all readers share. A reader rebuilds the hook calls that a past session would have made."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, ClassVar, NamedTuple

from loopwarden.agents.calls import Call, Usage
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.fields import Fields
from loopwarden.agents.transcripts.following import Transcript

MOST_OPEN_CALLS = 256
_MOST_IDS = 100_000


class Entry(NamedTuple):
    """One rebuilt hook call."""

    time: datetime
    call: Call
    turn: str = ""
    """The model's response that made the tool call."""
    attended: bool = False
    """A person typed this prompt."""
    background: bool = False
    """The command was only started."""


class SeenIds:
    """The latest ids, in bounded space. A resumed or forked session repeats earlier lines."""

    def __init__(self) -> None:
        self._newer: set[int] = set()
        self._older: set[int] = set()

    def repeats(self, identity: str) -> bool:
        """True if the id was seen before. An empty id never was."""
        key = hash(identity)
        if not identity or key in self._newer or key in self._older:
            return bool(identity)
        if len(self._newer) >= _MOST_IDS:
            self._newer, self._older = set(), self._newer
        self._newer.add(key)
        return False


@dataclass
class Reader(ABC):
    """Takes the records of one agent's transcript in order."""

    client: ClassVar[AgentClient]

    seen: SeenIds
    session: str = ""
    folder: str = ""
    subagent: str = ""
    time: datetime = datetime(2000, 1, 1, tzinfo=UTC)
    """Of the latest record that had one."""
    calls: int = 0
    """How many tool calls have been read."""
    _spending: Transcript = field(default_factory=lambda: Transcript(""))

    @staticmethod
    @abstractmethod
    def recognises(record: Fields) -> bool:
        """Whether only this client writes such a record."""

    @abstractmethod
    def take(self, record: Fields) -> Iterator[Entry]: ...

    def finish(self) -> Iterator[Entry]:
        """What was still held back when the transcript ended."""
        return iter(())

    def note_time(self, text: str) -> None:
        with suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(text)
            self.time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)

    def note_spending(self, record: Fields) -> None:
        self.client.note(record, self._spending)

    def hook(self, event: str, **fields: Any) -> Call:
        """The call that the client's own translation makes of this payload."""
        envelope = {"session_id": self.session or "unknown", "cwd": self.folder or "/"}
        payload = {"hook_event_name": event, "agent_id": self.subagent, **envelope, **fields}
        call = self.client.read(Fields(payload))
        assert call is not None
        spent = self._spending.usage
        call.usage = Usage(tokens=spent.tokens, context=spent.context, window=spent.window)
        spent.tokens = 0
        return call


def text_of(content: object) -> str:
    """The words of a message or a result, which is a string or a list of parts."""
    if isinstance(content, list):
        return "\n".join(filter(None, (Fields(part).text("text") for part in content)))
    return content if isinstance(content, str) else ""
