"""Reads the JSON records of a transcript in bounded memory, and keeps count of what cannot be read."""

import gzip
import re
import sqlite3
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from io import BufferedIOBase
from pathlib import Path

from loopwarden.agents.clients.formats import LooseJson
from loopwarden.text import decode_chunks

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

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
        fault, self._faults = list(self._faults.values()), {}
        return fault


def records_in(file: Path, progress: ReadProgress) -> Iterator[NumberedRecord]:
    """Read JSON Lines, or one JSON document that spans lines. Raises one of ``READ_ERRORS``."""
    pieces = decode_chunks(_chunks(file, progress))
    text, number = _JsonText(_LONGEST_LINE), 0
    for piece in pieces:
        if not number and not text and piece.partition("\n")[0].strip() == "{":
            yield from _unless_faulty(file, 1, _whole(piece, pieces), progress)
            return
        *ends, rest = piece.split("\n")
        for end in ends:
            number += 1
            text.add(end)
            yield from _unless_faulty(file, number, text.parse(), progress)
        text.add(rest)
    yield from _unless_faulty(file, number + 1, text.parse(), progress)


def document_in(chunks: Iterable[bytes]) -> LooseJson | str:
    """Return the JSON object that the bytes hold, or a description of what is wrong with them."""
    return _whole("", decode_chunks(chunks))


def _whole(first: str, pieces: Iterator[str]) -> LooseJson | str:
    text = _JsonText(_LONGEST_DOCUMENT)
    text.add(first)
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
