"""Reads JSON Lines as they arrive, however the file was saved."""

import codecs
import io
from collections.abc import Iterator
from itertools import chain

from loopwarden.model.parsing import MAX_EVENT_BYTES, event_lines

_CHUNK_BYTES = 1 << 20
_LINES_AT_ONCE = 500


def batches(file: io.BufferedIOBase) -> Iterator[list[bytes]]:
    """Whole lines, as many as are there: a slow writer gets an answer for each line."""
    unfinished = bytearray()
    for chunk in chain(_as_utf8(file), [b"\n"]):
        *lines, rest = chunk.replace(b"\r", b"\n").split(b"\n")
        if lines:
            lines[0] = bytes(unfinished + lines[0])
            unfinished.clear()
        # A line past the limit is rejected for its size, so the rest of it need not be kept.
        if len(unfinished) <= MAX_EVENT_BYTES:
            unfinished += rest
        lines = list(event_lines(lines))
        for start in range(0, len(lines), _LINES_AT_ONCE):
            yield lines[start : start + _LINES_AT_ONCE]


def _as_utf8(file: io.BufferedIOBase) -> Iterator[bytes]:
    first = file.read1(_CHUNK_BYTES)
    chunks = chain([first], iter(lambda: file.read1(_CHUNK_BYTES), b""))
    if not first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return chunks
    return (text.encode() for text in codecs.iterdecode(chunks, "utf-16", errors="replace"))
