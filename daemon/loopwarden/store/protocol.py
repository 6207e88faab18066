"""The few primitives that every feature is written on, once, for both stores."""

import math
import re
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self
from uuid import uuid4

from loopwarden.errors import BadInput, LoopwardenError, Unreachable
from loopwarden.store.records import Record

__all__ = [
    "ABSENT",
    "BEGINNING",
    "EVENTS",
    "FORMAT",
    "NOTICES",
    "OUTCOMES",
    "WEBHOOKS",
    "Commit",
    "Conflict",
    "Document",
    "Entry",
    "NewerFormat",
    "Receipt",
    "Snapshot",
    "Store",
    "StoreDamaged",
    "StoreDown",
    "Write",
]

FORMAT = 2
"""Raise this when an earlier release would misread, or drop a part of, what this release stores.

A store takes the new number with this release's first write, and earlier releases refuse it from then on.
Nothing else is rewritten: `model/upgrade.py` converts an older document each time that it is read.
"""

EVENTS = "events"
WEBHOOKS = "webhooks"
OUTCOMES = "outcomes"
NOTICES = "notices"

ABSENT = ""
"""The version of a document that does not exist."""
BEGINNING = "0-0"
"""The id that comes before every entry of a stream."""


class StoreDown(Unreachable):
    """The store is unreachable, or cannot write. A commit that raised this may have been applied."""

    mend = ""
    """What a person can do about this particular cause, if the store knows."""

    def with_mend(self, mend: str) -> Self:
        self.mend = mend
        return self


class StoreDamaged(StoreDown):
    """The store is damaged or was taken away, so waiting does not help."""

    def __init__(self, cause: str, mend: str) -> None:
        super().__init__(f"{cause}. {mend}")
        self.cause = cause
        self.mend = mend


class NewerFormat(LoopwardenError):
    exit_code = 78


class Conflict(Exception):
    """Something that a commit relied on has changed. Nothing was written."""

    def __init__(self, acknowledged: Sequence["Receipt"] = ()) -> None:
        super().__init__()
        self.acknowledged = acknowledged
        """Those of the commit's receipts that someone else has settled."""


class Entry(NamedTuple):
    id: str
    """``MILLISECONDS-SEQUENCE``, rising, in both stores."""
    fields: Mapping[str, bytes]

    @property
    def arrived(self) -> float:
        return int(self.id.partition("-")[0]) / 1000


class Receipt(NamedTuple):
    """An entry that a group has taken, and has to acknowledge."""

    stream: str
    group: str
    id: str
    delete: bool = False
    """Acknowledging also removes the entry, because it holds raw text or has no other reader."""


class Document(NamedTuple):
    body: bytes
    version: str
    """Opaque, and never used again for the same key."""


class Write(NamedTuple):
    body: bytes | None
    """None deletes the document."""
    ttl: float | None = None
    """Seconds. None is only for a document whose owner deletes it."""


class Snapshot(NamedTuple):
    documents: dict[str, Document]
    marks: set[str]

    def body_of(self, key: str) -> bytes | None:
        return document.body if (document := self.documents.get(key)) else None

    def version_of(self, key: str) -> str:
        return document.version if (document := self.documents.get(key)) else ABSENT


@dataclass(slots=True)
class Commit:
    """Applied whole or not at all. Sending one commit twice applies it once, and succeeds twice."""

    versions: dict[str, str] = field(default_factory=dict)
    """Each document that was read must still have this version."""
    writes: dict[str, Write] = field(default_factory=dict)
    marks: list[str] = field(default_factory=list)
    """Expiring keys, for deduplication. None of them may exist yet."""
    mark_ttl: float = 7 * 86400
    entries: list[tuple[str, Mapping[str, bytes]]] = field(default_factory=list)
    """Appended to the named streams, in order."""
    history: dict[str, list[bytes]] = field(default_factory=dict)
    """Appended to the named histories, each of which keeps its last ``history_length`` records."""
    history_length: int = 500
    history_ttl: float = 30 * 86400
    due: dict[tuple[str, str], float | None] = field(default_factory=dict)
    """(timer, key) to its due time; None clears it."""
    receipts: list[Receipt] = field(default_factory=list)
    """Acknowledged with the rest. Each must still be pending."""
    token: str = field(default_factory=lambda: uuid4().hex)
    even_if_full: bool = False
    """A backlog waits behind this commit, so a full Redis takes it, as it takes any that has receipts."""


class Store(Protocol):
    """Any method raises StoreDown when the store cannot serve it, and works again once it can."""

    async def close(self) -> None: ...

    async def format(self) -> int:
        """Returns the store's format, which is below ``FORMAT`` until this release has written to it."""

    async def identity(self) -> str:
        """Returns an id that is the same for all users of the store. This also upgrades an older format."""

    async def check_writable(self) -> None:
        """Raises StoreDown unless the store takes new data. One that is full still answers other calls."""

    async def now(self) -> float:
        """The time by the store's clock, on which all its daemons agree."""

    async def load(self, documents: Sequence[str] = (), marks: Sequence[str] = ()) -> Snapshot:
        """Those of the documents and marks that exist."""

    def scan(self, prefix: str) -> AsyncIterator[tuple[str, Document]]:
        """Every document whose key starts with the prefix, once, in no order."""

    def keys(self, prefix: str) -> AsyncIterator[str]:
        """The keys alone, which is far cheaper. Those of expired documents may be among them."""

    async def commit(self, commit: Commit) -> None:
        """Durable on return. Raises Conflict."""

    async def history(self, key: str) -> list[bytes]:
        """Oldest first."""

    async def due(self, timer: str, until: float, count: int = 100) -> list[tuple[str, float]]:
        """Keys and their times, earliest first. They stay until a commit moves or clears them."""

    async def lease(self, name: str, holder: str, seconds: float) -> bool:
        """Take or renew a lease; false while another holder has it."""

    async def release(self, name: str, holder: str) -> None: ...

    async def append(self, stream: str, fields: Mapping[str, bytes]) -> str:
        """Durable on return."""

    async def read(self, stream: str, after: str, count: int = 500, block: float = 0) -> list[Entry]:
        """Entries after that id, waiting up to ``block`` seconds for the first."""

    async def latest(self, stream: str, count: int = 1) -> list[Entry]:
        """The newest entries, newest first."""

    async def join(self, stream: str, group: str, after: str = BEGINNING) -> None:
        """Make the group, which will be given the entries after that id, unless it exists."""

    async def leave(self, stream: str, group: str) -> None:
        """Remove the group, so that it no longer holds back ``trim``."""

    async def groups(self, stream: str) -> list[str]: ...

    async def take(
        self, stream: str, group: str, consumer: str, count: int = 500, block: float = 0
    ) -> list[Entry]:
        """Entries that are new to the group; they are pending until a commit acknowledges them.

        A group that does not exist is made, from the beginning.
        """

    async def reclaim(
        self, stream: str, group: str, consumer: str, idle: float, count: int = 500
    ) -> list[Entry]:
        """Pending entries, anyone's, untouched for ``idle`` seconds; oldest first.

        An entry that was deleted while it was pending comes with no fields.
        """

    async def oldest_pending(self, stream: str, group: str) -> str | None:
        """The id of the oldest entry that was taken, by anyone, and is not yet acknowledged."""

    async def touch(self, stream: str, group: str, consumer: str, ids: Sequence[str]) -> None:
        """Say that these pending entries are still being worked on, so that nobody reclaims them."""

    async def backlog(self, stream: str, group: str) -> int:
        """How many entries the group has yet to take or acknowledge."""

    async def trim(self, stream: str, keep: int, older_than: float) -> None:
        """Drop entries beyond the newest ``keep`` or from before that time, unless a group needs them."""

    async def sweep(self) -> None:
        """Free the room of whatever has expired."""

    async def dump(self, save: Callable[[Record], None]) -> None:
        """Everything but leases and the identity, as of one instant, even while others write."""

    async def restore(self, records: Iterable[Record]) -> None:
        """Fill an empty store, whole or not at all. Raises NotEmpty."""


TOKEN_TTL = 86400
"""For how many seconds a commit that is sent again is recognised."""
VERSION_LENGTH = 16

_MOST_FIELDS = 1000
_ENTRY_ID = re.compile(r"([0-9]{1,20})-([0-9]{1,20})")


def new_version() -> str:
    # Random rather than counted, so that a document that expired and came back is still told apart.
    return secrets.token_hex(VERSION_LENGTH // 2)


def split_id(entry_id: str) -> tuple[int, int]:
    """Milliseconds and sequence, which sort as the entries do."""
    if match := _ENTRY_ID.fullmatch(entry_id):
        parts = int(match[1]), int(match[2])
        if max(parts) < 2**64:
            return parts
    raise BadInput(f"{entry_id[:50]!r} is not an entry's id, which looks like 1700000000000-0")


def check_fields(fields: Mapping[str, bytes]) -> None:
    if not 0 < len(fields) <= _MOST_FIELDS:
        raise ValueError(f"An entry has 1 to {_MOST_FIELDS} fields, not {len(fields)}")


def check_times(commit: Commit) -> None:
    for (_, key), due in commit.due.items():
        if due is not None and math.isnan(due):
            raise ValueError(f"The due time of {key} is not a number")


def check_format(found: int, where: str) -> None:
    if found > FORMAT:
        raise NewerFormat(
            f"{where} was written by a newer loopwarden (format {found}; this one reads up to {FORMAT}). "
            "Nothing was changed. Upgrade loopwarden to use it."
        )
