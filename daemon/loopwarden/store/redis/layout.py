"""Where everything lives in Redis, and who removes the keys that do not expire."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from loopwarden.store.protocol import EVENTS, NOTICES, OUTCOMES, WEBHOOKS, Entry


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


PUBLIC_STREAMS = (EVENTS, WEBHOOKS, OUTCOMES, NOTICES)

OWNERS = {
    "store": "one key, with the format and the identity",
    "documents": "the index of documents: commits and sweep remove its members",
    **dict.fromkeys(PUBLIC_STREAMS, "entries go when acknowledged, or by trim"),
    "stream:*": "entries go when acknowledged, or by trim",
    "timer:*": "members go when a commit clears them",
}
"""Every key that has no expiry, less the prefix. A document written with no ttl needs a `doc:` line."""


class Keys:
    """The plural attributes are what the keys of one kind start with."""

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
    """A pattern for SCAN: the text as it is, then the glob, then anything."""
    return re.sub(r"([\\*?\[\]])", r"\\\1", text) + glob + "*"
