"""Dead letters: messages that a sink would not take, stored until a person retries or discards them."""

from collections.abc import Iterable
from datetime import datetime
from typing import Self

from msgspec import Struct

from loopwarden.engine.documents import Collection
from loopwarden.engine.runtime import Runtime
from loopwarden.model.notices import Notice
from loopwarden.model.outcomes import Outcome
from loopwarden.sinks import Message, id_of
from loopwarden.store.protocol import Entry, Transaction


class DeadLetter(Struct, kw_only=True):
    id: str
    sink: str
    group: str
    cause: str
    attempts: int
    published: datetime
    entry: str
    """The message's id on the stream, by which dead letters are ordered."""
    notice: Notice | None = None
    outcome: Outcome | None = None

    @classmethod
    def of(cls, sink: str, group: str, entry: Entry, message: Message, cause: str, attempts: int) -> Self:
        return cls(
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

    @property
    def message(self) -> Message:
        message = self.notice or self.outcome
        assert message is not None
        return message

    @property
    def key(self) -> str:
        return f"{self.group}:{self.id}"


def dead_letters(runtime: Runtime) -> Collection[DeadLetter]:
    return Collection(runtime.store, "undelivered", DeadLetter, runtime.settings.retention.loops)


async def store_dead_letters(runtime: Runtime, letters: Iterable[DeadLetter]) -> None:
    writes = dead_letters(runtime).writes({each.key: each for each in letters})
    await runtime.store.commit(Transaction(writes=writes))
