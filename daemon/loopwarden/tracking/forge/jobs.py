"""Keeps each CI job's state, from reports that arrive in any order and more than once.

The newest run of a job decides. Jobs of one name in different suites (workflow runs or pipelines) each have a
slot of their own in the head. From one head to the next, a job is known by its name alone.
"""

import re
from collections import defaultdict
from enum import Enum
from typing import Literal

from loopwarden.model.bounded import remember, touch
from loopwarden.model.events import Check, Sender
from loopwarden.model.forge_state import CiJob, Head, SuiteKey
from loopwarden.tracking.forge.context import digest

MOST_JOBS = 100
_MOST_SUITES = 50
_MOST_UNORDERED = 60
MOST_FAILED = 4
_LARGEST_RUN = 2**62
_NUMBERED = re.compile(r"[A-Za-z #_-]{0,12}([0-9]{1,15})(?:[^0-9]{1,12}([0-9]{1,3}))?")


class Novelty(Enum):
    """How a report compares with what is already known of its job."""

    FRESH = "fresh"
    REPEAT = "repeat"
    OUTDATED = "outdated"


def slot_of(name: str, suite: int | None, summary: bool = False) -> str:
    return digest(name, summary) + ("" if suite is None else f":{digest(suite)}")


def name_in(slot: str) -> str:
    return slot.partition(":")[0]


def by_name(head: Head) -> dict[str, list[CiJob]]:
    named = defaultdict(list)
    for slot, job in head.current.items():
        named[name_in(slot)].append(job)
    return dict(named)


def passed_jobs(head: Head) -> set[str]:
    """Give the names under which a job passed, and no other job failed or is still running."""
    results = {name: {job.result for job in jobs} for name, jobs in by_name(head).items()}
    return {name for name, seen in results.items() if seen - {"cancelled"} == {"pass"}}


def update(head: Head, job: CiJob, check: Check, now: int) -> Novelty:
    novelty = _update_job(job, check, _run_number(head, check.run), now)
    job.blocked |= check.blocked
    job.chore |= check.chore
    if check.suite is not None and (check.workflow or check.trigger):
        known = head.suites.get(check.suite, SuiteKey())
        workflow, trigger = (text and digest(text) for text in (check.workflow, check.trigger))
        # A job may know its workflow only by the name of the run, so the suite's own report outranks it.
        workflow = (workflow or known.workflow) if check.summary else (known.workflow or workflow)
        touch(head.suites, check.suite, SuiteKey(workflow, known.trigger or trigger), _MOST_SUITES)
    _set_aside_jobs(head)
    return novelty


def _set_aside_jobs(head: Head) -> None:
    """Decide afresh which jobs count, because a suite's workflow may be named only after its jobs report."""
    passed = {job.suite for job in head.jobs.values() if job.summary and job.result == "pass"} - {None}
    for job in head.jobs.values():
        job.aside = "forgiven" if job.result == "fail" and job.suite in passed else None
    for namesakes in by_name(head).values():
        for job in namesakes:
            if any(_replaces(head, other, job) for other in namesakes):
                job.aside = "replaced"
    summaries = [job for job in head.jobs.values() if job.summary and _suite_of(head, job).workflow]
    for job in summaries:
        # Each run of a workflow may have a name of its own.
        if any(_replaces(head, other, job) for other in summaries):
            job.aside = "replaced"
    chores = {job.suite for job in head.jobs.values() if job.chore} - {None}
    for job in head.jobs.values():
        if job.suite in chores:
            job.aside = "chore"


def _suite_of(head: Head, job: CiJob) -> SuiteKey:
    return head.suites.get(job.suite or 0, SuiteKey())


def _replaces(head: Head, other: CiJob, job: CiJob) -> bool:
    """Two suites count as runs of one workflow unless they are known to differ."""
    if other.result not in ("pass", "fail") or (other.suite or 0) <= (job.suite or 0):
        return False
    one, two = _suite_of(head, other), _suite_of(head, job)
    pairs = (one.workflow, two.workflow), (one.trigger, two.trigger)
    return not any(this and that and this != that for this, that in pairs)


def _run_number(head: Head, run: str | int | None) -> int | None:
    """``7``, ``"7"``, ``"run-7"`` and ``"7.2"`` give an order. Other names are ordered as they arrive."""
    if run is None or run == "":
        return None
    if isinstance(run, int) or (run.isascii() and run.isdigit() and len(run) < 19):
        return min(max(int(run), 0), _LARGEST_RUN)
    if match := _NUMBERED.fullmatch(run):
        return int(match[1]) * 1000 + int(match[2] or 0)
    if digest(run) not in head.runs:
        if len(head.runs) == _MOST_UNORDERED:
            return None
        head.runs.append(digest(run))
    return head.runs.index(digest(run))


def _update_job(job: CiJob, check: Check, run: int | None, now: int) -> Novelty:
    # A commit status does not say which run it means, so the job's own report outranks it.
    shadows_a_job = run is None and job.newest is not None and check.sender is Sender.WEBHOOK
    if shadows_a_job and (job.result in ("pass", "fail") or check.result == "pending"):
        return Novelty.REPEAT
    if check.result == "pending":
        return _start_run(job, run, now)
    was_pending = _end_run(job, run)
    if check.result == "cancelled":
        job.result = job.result or "cancelled"
        return Novelty.FRESH
    return _set_result(job, "pass" if check.result == "pass" else "fail", run, now, was_pending)


def _start_run(job: CiJob, run: int | None, now: int) -> Novelty:
    if run is None:
        if now < job.at:
            return Novelty.OUTDATED
        if job.pending is not None:
            return Novelty.REPEAT
    elif job.newest is not None and run <= job.newest:
        return Novelty.REPEAT if run == job.newest and job.pending is not None else Novelty.OUTDATED
    else:
        job.newest = run
    job.pending = job.pending or now
    return Novelty.FRESH


def _end_run(job: CiJob, run: int | None) -> bool:
    """Give True if this ends a run that was pending."""
    if run is not None:
        if job.newest is not None and run < job.newest:
            return False
        job.newest = run
    was_pending, job.pending = job.pending is not None, None
    return was_pending


def _set_result(
    job: CiJob, result: Literal["pass", "fail"], run: int | None, now: int, was_pending: bool
) -> Novelty:
    if run is not None and job.run is not None and run != job.run:
        older, repeat = run < job.run, False
    else:
        older, repeat = now < job.at, result == job.result and not (was_pending and run is None)
    if repeat:
        if run is not None and job.run is None:
            job.run = run
            if result == "fail":
                job.failed[-1] = run
        return Novelty.REPEAT
    if result == "fail":
        if older and run in job.failed:
            return Novelty.REPEAT
        if run not in job.failed:
            remember(job.failed, [-1 if run is None else run], MOST_FAILED)
    if older:
        return Novelty.OUTDATED
    job.had_passed |= job.result == "pass" and result == "fail"
    job.result, job.at = result, now
    job.run = job.run if run is None else run
    return Novelty.FRESH
