"""Writes and reads backup files. A file is JSON Lines: a header, one record a line, and a checksum."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import IO, Literal

import msgspec

from loopwarden.errors import BadInput
from loopwarden.store.protocol import Record, Store, StoreDown, check_format
from loopwarden.text import decode_lines


class _BackupHeader(msgspec.Struct):
    type: Literal["loopwarden-backup"]
    format: int


class _BackupEnd(msgspec.Struct, tag="end"):
    sha256: str
    """The checksum of the lines before this one, without their line endings."""


_DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_encode = msgspec.json.Encoder().encode
_decode_header = msgspec.json.Decoder(_BackupHeader).decode
_decode_line = msgspec.json.Decoder(Record | _BackupEnd).decode


async def export_store(store: Store, file: IO[bytes]) -> Counter[type[Record]]:
    """Writes the store as it was at one instant, and counts the records."""
    checksum = hashlib.sha256()
    counts: Counter[type[Record]] = Counter()

    def write(item: Record | _BackupHeader | _BackupEnd) -> None:
        line = _encode(item)
        checksum.update(line)
        file.write(line + b"\n")

    def save(record: Record) -> None:
        write(record)
        counts[type(record)] += 1

    # The backup takes the store's format, so that the release which wrote the store can import it.
    found = await store.format()
    write(_BackupHeader("loopwarden-backup", found))
    await store.dump(save)
    if await store.format() != found:
        raise StoreDown("A daemon upgraded the store during the export. Try again.")
    write(_BackupEnd(checksum.hexdigest()))
    return counts


async def import_store(store: Store, file: IO[bytes]) -> Counter[type[Record]]:
    """Reads the file twice, so that the store is not opened until the whole file has proved valid."""
    counts = Counter(type(record) for record in _records(file))
    file.seek(0)
    await store.restore(_records(file))
    return counts


def _records(file: IO[bytes]) -> Iterator[Record]:
    lines = _lines(file)
    _, header = next(lines, (0, b""))
    _check_header(header)
    checksum = hashlib.sha256(header)
    for number, line in lines:
        try:
            record = _decode_line(line)
        except _DECODE_ERRORS as error:
            raise _invalid(f"is damaged or cut short at line {number}: {error}") from error
        if isinstance(record, _BackupEnd):
            if record.sha256 != checksum.hexdigest():
                raise _invalid("is damaged: its lines do not match its checksum")
            if next(lines, None):
                raise _invalid(f"goes on after its end, at line {number}")
            return
        checksum.update(line)
        yield record
    raise _invalid("is cut short: its last line is missing")


def _lines(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    for number, text in enumerate(chain.from_iterable(decode_lines(file)), 1):
        if line := text.encode().strip():
            yield number, line


def _check_header(line: bytes) -> None:
    try:
        header = _decode_header(line)
    except _DECODE_ERRORS as error:
        raise BadInput("This is not a backup made by `loopwarden export`. Nothing was changed.") from error
    check_format(header.format, "The backup")


def _invalid(fault: str) -> BadInput:
    return BadInput(f"The backup {fault}. Nothing was changed.")
