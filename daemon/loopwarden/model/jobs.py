"""Work that a decision asks for. It is stored with the decision, and done at least once."""

from typing import NamedTuple

from msgspec import Struct

from loopwarden.model.notices import Notice


class WriteReport(Struct, tag="write-report"):
    notice: Notice


class FetchLog(Struct, tag="fetch-log", kw_only=True):
    """Answered with a ``log`` event, also when the log cannot be had."""

    loop: str
    sha: str
    name: str
    job: str | None = None
    run: str | None = None
    url: str | None = None
    suite: int | None = None


class FetchDiff(Struct, tag="fetch-diff", kw_only=True):
    """Answered with a ``commit`` event for the same head that carries the diff."""

    loop: str
    sha: str
    previous: str | None = None


class Rerun(Struct, tag="rerun", kw_only=True):
    loop: str
    sha: str
    name: str
    job: str | None = None
    run: str | None = None
    suite: int | None = None


Task = WriteReport | FetchLog | FetchDiff | Rerun


class QueuedJob(NamedTuple):
    queue: str
    task: Task


def report_queue(site: str) -> str:
    return f"reports:{site}"


def forge_queue(source: str) -> str | None:
    """Name the queue of the forge that an event came from (``webhook:NAME`` or ``poll:NAME``), if any."""
    kind, _, name = source.partition(":")
    return f"forge:{name}" if kind in ("webhook", "poll") and name else None
