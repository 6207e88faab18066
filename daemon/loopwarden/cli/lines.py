"""Reads a file of events in batches: JSON Lines as they arrive, or one JSON document whole."""

import io
import json
from collections.abc import Iterable, Iterator
from itertools import chain

from loopwarden.errors import BadInput
from loopwarden.model.parsing import MAX_EVENT_BYTES, events_in, opens_document
from loopwarden.text import decode_lines

_CHUNK_BYTES = 1 << 20
_EVENTS_AT_ONCE = 500
_LONGEST_DOCUMENT = 4 * MAX_EVENT_BYTES


def batches(file: io.BufferedIOBase) -> Iterator[list[bytes]]:
    """Each event as one line of JSON. A slow writer of JSON Lines gets an answer for each line."""
    groups = decode_lines(iter(lambda: file.read1(_CHUNK_BYTES), b""), _LONGEST_DOCUMENT)
    first = next((lines for lines in groups if any(map(str.strip, lines))), [""])
    groups = chain([first], groups)
    if opens_document(next(filter(str.strip, first), "")):
        groups = iter([_events_of_document(groups)])
    for lines in groups:
        # An event past the limit is rejected for its size, so the rest of it need not be sent.
        events = [event[: MAX_EVENT_BYTES + 1] for line in lines if (event := line.encode().strip())]
        yield from _in_batches(events)


def _events_of_document(groups: Iterable[list[str]]) -> list[str]:
    document = bytearray()
    for lines in groups:
        document += "\n".join([*lines, ""]).encode()
        if len(document) > _LONGEST_DOCUMENT:
            limit = _LONGEST_DOCUMENT // 2**20
            raise BadInput(f"this JSON document is larger than {limit} MB; write one event on each line")
    events = [event.decode() for event in events_in(bytes(document))]
    if len(events) == 1 and (events[0].startswith("[") or "\n" in events[0]):
        try:
            json.loads(events[0])
        except (ValueError, RecursionError) as error:
            raise BadInput(f"the file is not valid JSON, so no event was read: {error}") from None
    return [event.replace("\n", " ") for event in events]


def _in_batches(events: list[bytes]) -> Iterator[list[bytes]]:
    """Batches that each fit in one request."""
    batch: list[bytes] = []
    size = 0
    for event in events:
        if batch and (len(batch) == _EVENTS_AT_ONCE or size + len(event) > MAX_EVENT_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(event)
        size += len(event)
    if batch:
        yield batch
