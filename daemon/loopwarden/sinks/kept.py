"""Messages that a sink would not take, set aside until a person sends them again."""

from datetime import datetime

import msgspec
from msgspec import Struct

from loopwarden.engine.collection import Collection
from loopwarden.engine.loop_reader import notice_in
from loopwarden.engine.runtime import Runtime
from loopwarden.model.notices import Notice
from loopwarden.model.outcomes import Outcome
from loopwarden.sinks.protocol import Message
from loopwarden.sinks.wording import id_of
from loopwarden.store.protocol import NOTICES, Entry, Write

_PREFIX = "undelivered"
_OUTCOME = msgspec.json.Decoder(Outcome)


class Kept(Struct, kw_only=True):
    id: str
    sink: str
    group: str
    cause: str
    attempts: int
    published: datetime
    entry: str
    """Its id on the stream, which gives the order."""
    notice: Notice | None = None
    outcome: Outcome | None = None

    @property
    def message(self) -> Message:
        message = self.notice or self.outcome
        assert message is not None
        return message

    @property
    def key(self) -> str:
        return f"{self.group}:{self.id}"


def message_in(stream: str, entry: Entry) -> Message | None:
    """None for an entry that was deleted, or that some other program wrote."""
    if stream == NOTICES:
        return notice_in(entry)
    try:
        return _OUTCOME.decode(entry.fields["outcome"])
    except (KeyError, ValueError, msgspec.MsgspecError):
        return None


def keep(sink: str, group: str, entry: Entry, message: Message, cause: str, attempts: int) -> Kept:
    return Kept(
        id=id_of(message),
        sink=sink,
        group=group,
        cause=cause,
        attempts=attempts,
        published=message.time,
        entry=entry.id,
        notice=message if isinstance(message, Notice) else None,
        outcome=message if isinstance(message, Outcome) else None,
    )


def kept_shelf(runtime: Runtime) -> Collection[Kept]:
    return Collection(runtime.store, _PREFIX, Kept, runtime.settings.retention.loops)


def kept_writes(runtime: Runtime, kept: list[Kept]) -> dict[str, Write]:
    """To shelve many in one commit."""
    ttl = runtime.settings.retention.loops
    return {f"{_PREFIX}:{each.key}": Write(msgspec.json.encode(each), ttl) for each in kept}
