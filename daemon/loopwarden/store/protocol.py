"""The interface that both stores implement, so that every feature is written only once."""

import math
import re
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple, Protocol
from uuid import uuid4

from msgspec import Meta, Struct

from loopwarden.errors import BadInput, LoopwardenError, Unreachable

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
    "Transaction",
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
TOKEN_TTL = 86400
"""For how many seconds a commit that is sent again is recognised."""
VERSION_LENGTH = 16

_MOST_FIELDS = 1000
_ENTRY_ID = re.compile(r"([0-9]{1,20})-([0-9]{1,20})")


class StoreDown(Unreachable):
    """The store is unreachable, or cannot write. A commit that raised this may have been applied."""

    def __init__(self, *message: object, mend: str = "") -> None:
        """``mend`` says what a person can do about this particular cause, if the store knows."""
        super().__init__(*message)
        self.mend = mend


class StoreDamaged(StoreDown):
    """The store is damaged or was taken away, so waiting does not help."""

    def __init__(self, cause: str, mend: str) -> None:
        super().__init__(f"{cause}. {mend}", mend=mend)
        self.cause = cause


class NewerFormat(LoopwardenError):
    exit_code = 78


class NotEmpty(BadInput):
    def __init__(self, where: str) -> None:
        super().__init__(
            f"{where} already holds data, and an import neither merges nor overwrites. Nothing was changed. "
            "Import into a new state folder, Redis database or prefix."
        )


class Conflict(Exception):
    """Something that a commit relied on has changed. Nothing was written."""

    def __init__(self, acknowledged: Sequence["Receipt"] = ()) -> None:
        super().__init__()
        self.acknowledged = acknowledged
        """The commit's receipts that someone else has already acknowledged."""


class Entry(NamedTuple):
    id: str
    """Ids rise, and have the form ``MILLISECONDS-SEQUENCE`` in both stores."""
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
    """True if acknowledging also removes the entry, because it holds raw text or has no other reader."""


class Document(NamedTuple):
    body: bytes
    version: str
    """An opaque value that is never used again for the same key."""


class Write(NamedTuple):
    body: bytes | None
    """None deletes the document."""
    ttl: float | None = None
    """The seconds until the document expires. Use None only if some code deletes the document."""


class Snapshot(NamedTuple):
    documents: dict[str, Document]
    marks: set[str]

    def body_of(self, key: str) -> bytes | None:
        return document.body if (document := self.documents.get(key)) else None

    def version_of(self, key: str) -> str:
        return document.version if (document := self.documents.get(key)) else ABSENT


@dataclass(slots=True)
class Transaction:
    """Changes that are applied whole or not at all. A commit that is sent twice is applied once."""

    versions: dict[str, str] = field(default_factory=dict)
    """Each document that was read must still have this version."""
    writes: dict[str, Write] = field(default_factory=dict)
    marks: list[str] = field(default_factory=list)
    """Expiring keys that record what was seen, to detect duplicates. None of them may exist yet."""
    mark_ttl: float = 7 * 86400
    entries: list[tuple[str, Mapping[str, bytes]]] = field(default_factory=list)
    """Entries to append, in order, each with the name of its stream."""
    history: dict[str, list[bytes]] = field(default_factory=dict)
    """Records to append to the named histories, each of which keeps its last ``history_length``."""
    history_length: int = 500
    history_ttl: float = 30 * 86400
    due: dict[tuple[str, str], float | None] = field(default_factory=dict)
    """The new due time of each (timer, key). None clears it."""
    receipts: list[Receipt] = field(default_factory=list)
    """The entries to acknowledge. Each must still be pending."""
    token: str = field(default_factory=lambda: uuid4().hex)
    even_if_full: bool = False
    """True if a backlog waits behind this commit. A full Redis then takes it, as it does with receipts."""


Commit = Transaction
"""The name under which release 0.1.0 offered it."""


# The records below hold a store's contents in a backup. Their times are seconds since 1970.
EntryId = Annotated[str, Meta(pattern=r"^[0-9]{1,20}-[0-9]{1,20}$")]


class SavedDocument(Struct, tag="document"):
    key: str
    expires: float | None
    body: bytes


class SavedMark(Struct, tag="mark"):
    key: str
    expires: float


class SavedHistory(Struct, tag="history"):
    key: str
    expires: float
    records: Annotated[list[bytes], Meta(min_length=1)]


class SavedTimer(Struct, tag="timer"):
    timer: str
    key: str
    due: float | None
    """None means never, since JSON has no infinity."""


class SavedEntry(Struct, tag="entry"):
    stream: str
    id: EntryId
    fields: Annotated[dict[str, bytes], Meta(min_length=1)]


class SavedGroup(Struct):
    name: str
    last_taken: EntryId
    pending: list[EntryId]


class SavedStream(Struct, tag="stream"):
    """This record follows the stream's entries, which are in order."""

    name: str
    last_id: EntryId
    groups: list[SavedGroup]


Record = SavedDocument | SavedMark | SavedHistory | SavedTimer | SavedEntry | SavedStream


class Store(Protocol):
    """Any method raises StoreDown when the store cannot serve it, and works again once it can."""

    async def close(self) -> None: ...

    async def format(self) -> int:
        """Returns the store's format, which is below ``FORMAT`` until this release has written to it."""

    async def identity(self) -> str:
        """Returns an id that is the same for all users of the store. This also upgrades an older format."""

    async def check_writable(self) -> None:
        """Raises StoreDown unless the store takes new data. A full store still answers other calls."""

    async def now(self) -> float:
        """Returns the time by the store's clock, on which all its daemons agree."""

    async def load(self, documents: Sequence[str] = (), marks: Sequence[str] = ()) -> Snapshot:
        """Returns the named documents and marks that exist."""

    def scan(self, prefix: str) -> AsyncIterator[tuple[str, Document]]:
        """Yields every document whose key starts with the prefix, once, in no order."""

    def keys(self, prefix: str) -> AsyncIterator[str]:
        """Yields only the keys, which is far cheaper than ``scan``. Some may be of expired documents."""

    async def commit(self, commit: Transaction) -> None:
        """Returns once the commit is durable. Raises Conflict."""

    async def history(self, key: str) -> list[bytes]:
        """Returns the records, oldest first."""

    async def due(self, timer: str, until: float, count: int = 100) -> list[tuple[str, float]]:
        """Returns keys with their times, earliest first. They stay due until a commit changes them."""

    async def lease(self, name: str, holder: str, seconds: float) -> bool:
        """Takes or renews a lease. Returns False while another holder has it."""

    async def release(self, name: str, holder: str) -> None: ...

    async def append(self, stream: str, fields: Mapping[str, bytes]) -> str:
        """Returns the entry's id once the entry is durable."""

    async def read(self, stream: str, after: str, count: int = 500, block: float = 0) -> list[Entry]:
        """Returns the entries after that id, waiting up to ``block`` seconds for the first."""

    async def latest(self, stream: str, count: int = 1) -> list[Entry]:
        """Returns the newest entries, newest first."""

    async def join(self, stream: str, group: str, after: str = BEGINNING) -> None:
        """Creates a consumer group that will get the entries after that id, unless the group exists."""

    async def leave(self, stream: str, group: str) -> None:
        """Removes the group, so that it no longer holds back ``trim``."""

    async def groups(self, stream: str) -> list[str]: ...

    async def take(
        self, stream: str, group: str, consumer: str, count: int = 500, block: float = 0
    ) -> list[Entry]:
        """Returns entries that are new to the group. They are pending until a commit acknowledges them.

        A group that does not exist is created, and starts at the beginning.
        """

    async def reclaim(
        self, stream: str, group: str, consumer: str, idle: float, count: int = 500
    ) -> list[Entry]:
        """Takes over any consumer's pending entries that were untouched for ``idle`` seconds, oldest first.

        An entry that was deleted while it was pending comes with no fields.
        """

    async def oldest_pending(self, stream: str, group: str) -> str | None:
        """Returns the id of the oldest entry that was taken, by anyone, and is not yet acknowledged."""

    async def touch(self, stream: str, group: str, consumer: str, ids: Sequence[str]) -> None:
        """Says that these pending entries are still being worked on, so that nobody reclaims them."""

    async def backlog(self, stream: str, group: str) -> int:
        """Returns how many entries the group has yet to take or acknowledge."""

    async def trim(self, stream: str, keep: int, older_than: float) -> None:
        """Drops entries beyond the newest ``keep`` or from before that time, unless a group needs them."""

    async def sweep(self) -> None:
        """Frees the room of whatever has expired."""

    async def dump(self, save: Callable[[Record], None]) -> None:
        """Saves everything but leases and the identity, as of one instant, even while others write."""

    async def restore(self, records: Iterable[Record]) -> None:
        """Fills an empty store, whole or not at all. Raises NotEmpty."""


def new_version() -> str:
    # A counter would start again when a document expires, and so repeat an earlier version.
    return secrets.token_hex(VERSION_LENGTH // 2)


def split_id(entry_id: str) -> tuple[int, int]:
    """Returns the milliseconds and the sequence number, which sort as the entries do."""
    if match := _ENTRY_ID.fullmatch(entry_id):
        parts = int(match[1]), int(match[2])
        if max(parts) < 2**64:
            return parts
    raise BadInput(f"{entry_id[:50]!r} is not an entry's id, which looks like 1700000000000-0")


def check_fields(fields: Mapping[str, bytes]) -> None:
    if not 0 < len(fields) <= _MOST_FIELDS:
        raise ValueError(f"An entry has 1 to {_MOST_FIELDS} fields, not {len(fields)}")


def check_times(commit: Transaction) -> None:
    for (_, key), due in commit.due.items():
        if due is not None and math.isnan(due):
            raise ValueError(f"The due time of {key} is not a number")


def check_format(found: int, where: str) -> None:
    if found > FORMAT:
        raise NewerFormat(
            f"{where} was written by a newer loopwarden (format {found}; this one reads up to {FORMAT}). "
            "Nothing was changed. Upgrade loopwarden to use it."
        )
