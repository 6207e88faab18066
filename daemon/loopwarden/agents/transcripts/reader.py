"""The base of the transcript readers, which rebuild the hook calls that a past session would have made.

A transcript's JSON records are read in bounded memory, and what cannot be read is counted.
"""

import gzip
import re
import sqlite3
import sys
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from io import BufferedIOBase
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from loopwarden.agents.calls import HookCall, Usage
from loopwarden.agents.clients.base import AgentClient
from loopwarden.agents.clients.formats import LooseJson, Transcript
from loopwarden.text import decode_chunks

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

UNDATED = datetime(2000, 1, 1, tzinfo=UTC)
MOST_OPEN_CALLS = 128
_MAX_IDS = 100_000

CHUNK_BYTES = 256 * 1024
READ_ERRORS = (OSError, EOFError, zlib.error, zstd.ZstdError, sqlite3.Error)

NumberedRecord = tuple[int, LooseJson]
"""A record, with the number of its line or row."""

_MB = 1024 * 1024
_LONGEST_LINE = 2 * _MB
_LONGEST_DOCUMENT = 16 * _MB
_STRING_END_LENGTH = 32 * 1024
"""How many characters are kept at each end of a shortened string."""
_MAX_NAMED = 10
_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)("|\\?\Z)', re.DOTALL)
_BETWEEN_ESCAPES = re.compile(r"(?<=[^\\]{6})|(?<=[^\\])(?=\\)")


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


class AgentText(NamedTuple):
    time: datetime
    text: str
    response: str = ""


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
        self.latest_text: AgentText | None = None
        """The agent's latest message, kept until a tool call shows that it was not the final one."""

    @staticmethod
    @abstractmethod
    def header_in(record: LooseJson) -> SessionHeader | None:
        """Return the session's header if the record shows that the transcript is this client's."""

    @abstractmethod
    def take(self, record: LooseJson) -> None: ...

    def finish_with(self, message: AgentText) -> HookCall | None:
        """Build the call that a turn's final message causes, if the transcript has no record of its own."""
        return None

    def end_turn(self) -> None:
        """Add the finish that was held back to see whether a tool call would follow."""
        if self.latest_text and (finish := self.finish_with(self.latest_text)):
            self.add(finish, time=self.latest_text.time)
        self.latest_text = None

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
        time, spent = time or self.time, (self.calls, usage.tokens, self.model)
        self.entries.append(TranscriptEntry(time, call, *spent, self.subagent, attended, content))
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


@dataclass
class ReadFault:
    """A file that could not be read to its end, or the records of it that were skipped for one reason."""

    file: Path
    reason: str
    count: int = 0
    """The number of skipped records, or 0 if the whole file is unreadable."""
    lines: list[int] = field(default_factory=list)
    """The line numbers of the first few skipped records."""


class ReadProgress:
    """Collects the progress of reading, in bytes, and what could not be read."""

    def __init__(self, advance: Callable[[int], None] = lambda _: None) -> None:
        self.advance = advance
        self._faults: dict[tuple[Path, str], ReadFault] = {}

    def skip(self, file: Path, reason: str, line: int = 0) -> None:
        fault = self._faults.setdefault((file, reason), ReadFault(file, reason))
        if line:
            fault.count += 1
            fault.lines += [line][: _MAX_NAMED - len(fault.lines)]

    def fail(self, file: Path, error: Exception) -> None:
        self.skip(file, getattr(error, "strerror", None) or str(error))

    def collect(self) -> list[ReadFault]:
        """Return the faults since the last call."""
        faults, self._faults = list(self._faults.values()), {}
        return faults


def records_in(file: Path, progress: ReadProgress) -> Iterator[NumberedRecord]:
    """Read JSON Lines, or one JSON document that spans lines. Raises one of ``READ_ERRORS``."""
    pieces = decode_chunks(_chunks(file, progress))
    text, number = _JsonText(_LONGEST_LINE), 0
    for piece in pieces:
        if not number and not text and piece.partition("\n")[0].strip() == "{":
            yield from _unless_faulty(file, 1, document_in(chain([piece], pieces)), progress)
            return
        *ends, rest = piece.split("\n")
        for end in ends:
            number += 1
            text.add(end)
            yield from _unless_faulty(file, number, text.parse(), progress)
        text.add(rest)
    yield from _unless_faulty(file, number + 1, text.parse(), progress)


def document_in(pieces: Iterable[str]) -> LooseJson | str:
    """Return the JSON object that the text holds, or a description of what is wrong with it."""
    text = _JsonText(_LONGEST_DOCUMENT)
    for piece in pieces:
        text.add(piece)
    return text.parse()


def _unless_faulty(
    file: Path, line: int, record: LooseJson | str, progress: ReadProgress
) -> Iterator[NumberedRecord]:
    if isinstance(record, str):
        progress.skip(file, f"the record {record}", line)
    elif record:
        yield line, record


def _chunks(file: Path, progress: ReadProgress) -> Iterator[bytes]:
    with file.open("rb") as stored:
        stream: BufferedIOBase = stored
        if file.suffix in (".gz", ".zst"):
            stream = gzip.GzipFile(fileobj=stored) if file.suffix == ".gz" else zstd.ZstdFile(stored)
        position = 0
        while chunk := stream.read1(CHUNK_BYTES):
            progress.advance(stored.tell() - position)
            position = stored.tell()
            yield chunk


class _JsonText:
    """Gathers the text of one record.

    What makes a record huge is nearly always one string, such as an image or a command's output. In a long
    record the middle of such strings is dropped as they arrive, so the record can still be read.
    """

    def __init__(self, longest: int) -> None:
        self._longest = longest
        self._settled: list[bytes] = []
        self._size = 0
        self._open = ""
        """The text from the start of the first string that may still need shortening."""

    def __bool__(self) -> bool:
        return bool(self._size or self._open)

    def add(self, piece: str) -> None:
        if self._size > self._longest:
            return
        self._open += piece
        if len(self._open) > 2 * CHUNK_BYTES:
            text, self._open = self._open, ""
            settled = _STRING.sub(self._shorten, text).encode()
            self._settled.append(settled)
            self._size += len(settled)

    def parse(self) -> LooseJson | str:
        """Return the record or a description of its fault, and start a new record."""
        data = b"".join([*self._settled, self._open.encode()]).strip()
        is_too_long = self._size > self._longest
        self._settled, self._size, self._open = [], 0, ""
        if is_too_long:
            return f"is longer than {self._longest // _MB} MB, even with its long strings cut"
        record = LooseJson.parse(data)
        return record if record or data in (b"", b"{}") else "is not a JSON object"

    def _shorten(self, string: re.Match[str]) -> str:
        body, end = string.groups()
        if len(body) > 4 * _STRING_END_LENGTH:
            head = _BETWEEN_ESCAPES.search(body, _STRING_END_LENGTH)
            tail = _BETWEEN_ESCAPES.search(body, len(body) - _STRING_END_LENGTH)
            body = f"{body[: head.start() if head else 0]}\\n...\\n{body[tail.start() :] if tail else ''}"
        if end == '"':
            return f'"{body}"'
        self._open = f'"{body}{end}'
        return ""
