"""What loopwarden tells agents and people."""

from datetime import datetime
from enum import StrEnum

from msgspec import UNSET, Struct, UnsetType

from loopwarden.model.names import short

__all__ = ["SEEN_BEFORE", "Kind", "Notice", "as_text"]

SEEN_BEFORE = "seen-before"
"""The rule of a notice that offers an earlier solution."""
UNATTENDED = "unattended"
"""The rule of an escalation about a notice that no agent took in time."""
NOTE = "note"
"""The rule of a message that brings an agent a person's note."""
NOTICE_PREFIX = "notice:"


class Kind(StrEnum):
    WARN = "warn"
    STOP = "stop"
    ESCALATE = "escalate"
    RESOLVED = "resolved"
    DONE = "done"
    FAILURE = "failure"
    FEEDBACK = "feedback"
    DIGEST = "digest"
    TEST = "test"
    HEALTH = "health"


FOR_AN_AGENT = (Kind.FAILURE, Kind.FEEDBACK, Kind.WARN, Kind.STOP)
"""The kinds that ask an agent for work. Good news can wait, and an escalation is a person's job."""


class Notice(Struct, kw_only=True):
    id: str
    time: datetime
    loop: str
    kind: Kind
    rule: str | None = None
    summary: str
    evidence: list[str] = []
    """Short passages of other people's text. Wherever they are shown, they are quoted as data."""
    next: str = ""
    report: str | None = None
    branch: str | None = None
    """For a forge loop: the branch whose agents should hear of it."""
    sha: str | None = None
    url: str | None = None
    sink: str | None = None
    """The only sink that gets this notice, whatever that sink's filters say."""
    repeats: str | None = None
    """For a reminder: the id of the escalation that nobody took up."""
    part: str | UnsetType = UNSET
    """Only in a ``health`` notice: the part of the daemon that it is about, such as ``sink:team``."""
    owner: str | None = None
    """The person whose loop it is about."""
    note: str | UnsetType = UNSET
    """What a person said with their answer. The loop's agent is told it."""


class NoticeRecord(Struct, kw_only=True, omit_defaults=True):
    """What is stored under a notice's id, so that an ``ack`` needs nothing but that id."""

    loop: str = ""
    kind: Kind | None = None
    repeats: str | None = None
    takers: list[int] = []
    """A hash of each actor that was given the notice, or has acknowledged it."""
    notice: Notice | None = None
    """The whole notice, if a person gets it when no agent takes it."""

    @classmethod
    def of(cls, notice: Notice) -> "NoticeRecord":
        return cls(loop=notice.loop, kind=notice.kind, repeats=notice.repeats)


def as_text(notice: Notice) -> str:
    """The notice for a terminal, a chat message or a model."""
    lines = [f"{notice.kind.upper()}  {short(notice.loop)}  {notice.summary}"]
    lines += [f"  | {line}" for passage in notice.evidence for line in passage.splitlines()]
    if notice.owner:
        lines.append(f"Owner: {notice.owner}")
    if notice.url:
        lines.append(f"See {notice.url}")
    if notice.next:
        lines.append(notice.next)
    if notice.report:
        lines.append(f"Report: {notice.report}")
    return "\n".join(lines)
