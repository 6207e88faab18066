"""What became of an event. Every event gets exactly one outcome."""

from datetime import datetime
from enum import StrEnum

from msgspec import UNSET, Struct, UnsetType

__all__ = ["Dismissal", "Outcome", "Status", "Verdict"]


class Status(StrEnum):
    COUNTED = "counted"
    DUPLICATE = "duplicate"
    ECHO = "echo"
    STALE = "stale"
    IGNORED = "ignored"
    REJECTED = "rejected"


class Verdict(StrEnum):
    OK = "ok"
    WARN = "warn"
    STOP = "stop"
    ESCALATE = "escalate"
    DONE = "done"

    @property
    def severity(self) -> int:
        return _SEVERITY[self]

    @property
    def halts(self) -> bool:
        return self is Verdict.STOP or self is Verdict.ESCALATE


_SEVERITY = {Verdict.DONE: 0, Verdict.OK: 0, Verdict.WARN: 1, Verdict.STOP: 2, Verdict.ESCALATE: 3}


class Outcome(Struct, kw_only=True):
    event: str
    loop: str | None
    status: Status
    verdict: Verdict = Verdict.OK
    rule: str | None = None
    reason: str = ""
    deny: bool = False
    notice: str | None = None
    type: str | None = None
    time: datetime
    receipt: str | None = None
    """For a ``claim``: how things stand, for the person, unless all is well or they were told already."""
    short_reason: str | UnsetType = UNSET
    """For a denial whose reason quotes the verdict: the rest of the reason, to show beside the notice."""
    owner: str | UnsetType = UNSET
    """The loop's owner, if it has one."""
    unjudged: str | UnsetType = UNSET
    """The event's commit, if it is a merge queue's or an ignored pull request's. Its status must pass."""


class Dismissal(Struct, kw_only=True):
    """Something that arrived and that its source already knows no rule should see.

    It goes through the engine all the same, so that it gets its outcome.
    """

    status: Status
    reason: str
    id: str = ""
    loop: str | None = None
    type: str | None = None
    time: datetime | None = None
