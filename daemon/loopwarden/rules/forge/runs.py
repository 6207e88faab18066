"""One job's state from reports that come in any order, and more than once. Its newest run decides."""

import re
from enum import Enum
from typing import Literal

from loopwarden.model.events import Check
from loopwarden.model.forge_state import CheckState, Head
from loopwarden.rules.forge.bounds import key

_NUMBERED = re.compile(r"[A-Za-z #_-]{0,12}([0-9]{1,15})(?:[^0-9]{1,12}([0-9]{1,3}))?")
_LARGEST = 2**62
_MOST_UNORDERED = 60
_MOST_FAILED = 4

Result = Literal["pass", "fail"]


class News(Enum):
    FRESH = "fresh"
    REPEAT = "repeat"
    OUTDATED = "outdated"


def run_number(head: Head, run: str | int | None) -> int | None:
    """``7``, ``"7"``, ``"run-7"`` and ``"7.2"`` give an order; other names are ordered as they come."""
    if run is None or run == "":
        return None
    if isinstance(run, int) or (run.isascii() and run.isdigit() and len(run) < 19):
        return min(max(int(run), 0), _LARGEST)
    if match := _NUMBERED.fullmatch(run):
        return int(match[1]) * 1000 + int(match[2] or 0)
    if key(run) not in head.runs:
        if len(head.runs) == _MOST_UNORDERED:
            return None
        head.runs.append(key(run))
    return head.runs.index(key(run))


def take(job: CheckState, check: Check, run: int | None, now: int) -> News:
    # A commit status does not say which run it means, so a job that reports for itself outranks it.
    shadows_a_job = run is None and job.newest is not None and check.source.startswith("webhook:")
    if shadows_a_job and (job.result in ("pass", "fail") or check.result == "pending"):
        return News.REPEAT
    if check.result == "pending":
        return _start(job, run, now)
    ended = _end(job, run)
    if check.result == "cancelled":
        job.result = job.result or "cancelled"
        return News.FRESH
    return _conclude(job, "pass" if check.result == "pass" else "fail", run, now, ended)


def _start(job: CheckState, run: int | None, now: int) -> News:
    if run is None:
        if now < job.at:
            return News.OUTDATED
        if job.pending is not None:
            return News.REPEAT
    elif job.newest is not None and run <= job.newest:
        return News.REPEAT if run == job.newest and job.pending is not None else News.OUTDATED
    else:
        job.newest = run
    job.pending = job.pending or now
    return News.FRESH


def _end(job: CheckState, run: int | None) -> bool:
    """Whether this ends a run that was pending."""
    if run is not None:
        if job.newest is not None and run < job.newest:
            return False
        job.newest = run
    was_pending, job.pending = job.pending is not None, None
    return was_pending


def _conclude(job: CheckState, result: Result, run: int | None, now: int, ended: bool) -> News:
    if run is not None and job.run is not None and run != job.run:
        older, repeat = run < job.run, False
    else:
        older, repeat = now < job.at, result == job.result and not (ended and run is None)
    if repeat:
        if run is not None and job.run is None:
            job.run = run
            if result == "fail":
                job.failed[-1] = run
        return News.REPEAT
    if result == "fail":
        if older and run in job.failed:
            return News.REPEAT
        if run not in job.failed:
            job.failed = [*job.failed, -1 if run is None else run][-_MOST_FAILED:]
    if older:
        return News.OUTDATED
    job.result, job.at = result, now
    job.run = job.run if run is None else run
    return News.FRESH
