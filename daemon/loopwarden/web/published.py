"""Outcomes and notices as they lie on their streams, to be passed on without being read in full."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from loopwarden.store.protocol import NOTICES, OUTCOMES, Entry

FIELDS = {OUTCOMES: "outcome", NOTICES: "notice"}


class _About(msgspec.Struct):
    loop: str | None = None


_ABOUT = msgspec.json.Decoder(_About)


class Published(NamedTuple):
    id: str
    loop: str | None
    body: bytes


def published(stream: str, entries: Iterable[Entry]) -> list[Published]:
    """Without the entries that were deleted, or in which some other program wrote no JSON object."""
    found = []
    for entry in entries:
        with suppress(KeyError, ValueError):
            body = entry.fields[FIELDS[stream]]
            found.append(Published(entry.id, _ABOUT.decode(body).loop, body))
    return found
