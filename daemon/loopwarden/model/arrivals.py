"""An event as the rules and the history hold it."""

from datetime import datetime

from msgspec import Struct

from loopwarden.model.events import Event
from loopwarden.model.facts import Facts
from loopwarden.model.history import AttemptRecord, CheckRecord
from loopwarden.model.outcomes import Outcome

__all__ = ["Arrival", "Record"]


class Arrival(Struct):
    event: Event
    """The event has an id. Its text is cut to excerpts, with secrets masked."""
    facts: Facts
    time: datetime


class Record(Struct, omit_defaults=True):
    """One line of a loop's history."""

    outcome: Outcome
    event: Event | None = None
    facts: Facts | None = None
    checks: list[CheckRecord] = []
    attempt: AttemptRecord | None = None
    """Every counted event has one, unless release 0.1.0 stored the record."""
