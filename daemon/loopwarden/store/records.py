"""A store's contents in the form that a backup holds. Times are seconds since 1970."""

from typing import Annotated

from msgspec import Meta, Struct

from loopwarden.errors import BadInput

EntryId = Annotated[str, Meta(pattern=r"^[0-9]{1,20}-[0-9]{1,20}$")]


class NotEmpty(BadInput):
    def __init__(self, where: str) -> None:
        super().__init__(
            f"{where} already holds data, and an import neither merges nor overwrites. Nothing was changed. "
            "Import into a new state folder, Redis database or prefix."
        )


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
