"""How the store's data is laid out in Redis: the names of keys, and the form of entries and times."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from loopwarden.store.protocol import EVENTS, NOTICES, OUTCOMES, WEBHOOKS, Entry

_LONGEST_MILLISECONDS = 2**53
PUBLIC_STREAMS = (EVENTS, WEBHOOKS, OUTCOMES, NOTICES)

OWNERS = {
    "store": "one key, with the format and the identity",
    "documents": "the index of documents: commits and sweep remove its members",
    **dict.fromkeys(PUBLIC_STREAMS, "entries go when acknowledged, or by trim"),
    "stream:*": "entries go when acknowledged, or by trim",
    "timer:*": "members go when a commit clears them",
}
"""What bounds each key that never expires. A document that is written with no ttl needs a `doc:` line."""


class Keys:
    """An attribute whose value ends in a colon is the prefix of one kind of key."""

    def __init__(self, prefix: str) -> None:
        self.root = f"{prefix}:"
        self.store = f"{prefix}:store"
        self.index = f"{prefix}:documents"
        self.hold = f"{prefix}:hold"
        self.documents = f"{prefix}:doc:"
        self.marks = f"{prefix}:mark:"
        self.histories = f"{prefix}:history:"
        self.timers = f"{prefix}:timer:"
        self.leases = f"{prefix}:lease:"
        self.commits = f"{prefix}:commit:"
        self.imports = f"{prefix}:import:"
        self.private_streams = f"{prefix}:stream:"

    def stream(self, name: str) -> str:
        return (self.root if name in PUBLIC_STREAMS else self.private_streams) + name

    def has_owner(self, key: str) -> bool:
        name = key.removeprefix(self.root)
        return key.startswith(self.root) and any(fnmatchcase(name, family) for family in OWNERS)


def starting_with(text: str, glob: str = "") -> str:
    """Returns a pattern for SCAN that matches the literal text, then the glob, then anything."""
    return re.sub(r"([\\*?\[\]])", r"\\\1", text) + glob + "*"


def pairs(flat: Sequence[Any]) -> list[tuple[Any, Any]]:
    return list(zip(flat[::2], flat[1::2], strict=True))


def to_entries(rows: Sequence[Any]) -> list[Entry]:
    # Any program may have written the entry, so a field's name need not be UTF-8.
    return [
        Entry(
            entry_id.decode(),
            {flat[0].decode(errors="replace"): flat[1]}
            if len(flat) == 2
            else {name.decode(errors="replace"): value for name, value in pairs(flat)},
        )
        for entry_id, flat in rows
    ]


def milliseconds(seconds: float) -> int:
    """Converts a duration or an instant, and limits it to the range that Redis accepts."""
    return max(1, round(min(seconds * 1000, _LONGEST_MILLISECONDS)))


def flatten(fields: Mapping[str, bytes]) -> list[str | bytes]:
    return [part for field in fields.items() for part in field]
