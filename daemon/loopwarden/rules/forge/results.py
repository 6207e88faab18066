"""Writes a job's result or log into its head, which need not belong to a loop yet."""

import math

from msgspec.structs import replace

from loopwarden.model.events import Check, Log
from loopwarden.model.forge_state import CheckState, Head, Origin
from loopwarden.model.jobs import FetchLog, QueuedJob, forge_queue
from loopwarden.model.outcomes import Status
from loopwarden.model.triage import Triage
from loopwarden.rules.forge import runs, suites
from loopwarden.rules.forge.bounds import clip, compact, key, size
from loopwarden.rules.forge.runs import News
from loopwarden.tracking.context import EventResult, RuleContext

MOST_JOBS = 100
_MOST_ORIGINS = 6
_ROOM_FOR_ONE = 4000
_ROOM_FOR_ALL = 10_000
_SAYS_NOTHING = {"output", "exit"}
"""The ids of a failure of which no more is known than its last lines or its exit code."""


def take_check(step: RuleContext, head: Head, check: Check) -> EventResult:
    slot = suites.slot_of(check.name, check.suite, check.summary)
    job = _job(head, slot, check)
    if (job is None or not (job.result or job.pending)) and suites.name_in(slot) in head.expected:
        head.expected.remove(suites.name_in(slot))
    if job is None:
        head.heard = step.now
        return EventResult(
            Status.IGNORED, f"the head has over {MOST_JOBS} jobs, and only failed ones are kept"
        )
    failed_before = bool(job.failed)
    news = runs.take(job, check, runs.run_number(head, check.run), int(step.now))
    suites.note(head, check)
    suites.sort_out(head)
    if news is News.FRESH:
        head.heard = step.now
    if check.result in ("fail", "partial"):
        _take_failure(step, head, check, job, news, failed_before)
    if news is News.REPEAT:
        return EventResult(Status.DUPLICATE, f"this result of {job.name} was already reported")
    if news is News.OUTDATED:
        return EventResult(Status.IGNORED, f"{job.name} has since reported a newer state")
    if check.result == "cancelled":
        return EventResult(Status.IGNORED, f"{job.name} was cancelled or skipped, which is no verdict")
    said = {"pass": "passed", "pending": "is pending"}.get(check.result, "failed")
    return EventResult(Status.COUNTED, f"{job.name} {said} on {head.sha[:7]}")


def take_log(step: RuleContext, head: Head, log: Log) -> EventResult:
    name = _slot_of_log(head, log)
    job = _job(head, name, log)
    if job is None:
        return EventResult(Status.IGNORED, "the log is of a job that is not known")
    if log.missing is not None:
        if origin := head.origins.get(name):
            origin.missing = clip(log.missing, 200)
        job.unread = None
        return EventResult(Status.COUNTED, f"there is no log of {job.name}: {log.missing[:200]}")
    if step.facts.triage:
        _attach(head, job, step.facts.triage, _is_telling(step.facts.triage))
    job.unread = None
    return EventResult(Status.COUNTED, f"the log of {job.name} was read")


def _slot_of_log(head: Head, log: Log) -> str:
    """One that names no suite goes to the job that waits for it."""
    for summary in (False, True):
        wanted = suites.slot_of(log.name, log.suite, summary)
        if slots := [slot for slot in head.jobs if slot.startswith(wanted)]:
            return max(slots, key=lambda slot: (head.jobs[slot].unread is not None, _fails(head, slot)))
    return suites.slot_of(log.name, log.suite)


def _take_failure(
    step: RuleContext, head: Head, check: Check, job: CheckState, news: News, again: bool
) -> None:
    queue, triage = forge_queue(check.source), step.facts.triage
    # What a forge sends with a result is a headline, unless a parser knows it.
    telling = bool(triage and _is_telling(triage) and (triage.tool or check.failures or not queue))
    if news is News.FRESH:
        job.unread = int(step.now) if again or job.evidence is None else None
        job.score = check.score if check.score is not None and math.isfinite(check.score) else None
    if triage and (job.evidence is None or (telling and news is News.FRESH) or (telling and job.unread)):
        _attach(head, job, triage, telling)
    elif news is News.OUTDATED and job.outages and triage and triage.category == "infrastructure":
        job.outages += 1
    if job.result != "fail" or news is News.OUTDATED:
        return
    run = None if check.run is None else str(check.run)
    _keep_origin(head, check, run, news)
    spoken_for = check.summary and any(not other.summary for other in head.jobs.values())
    if news is News.FRESH and job.unread is not None and queue and not spoken_for:
        task = FetchLog(
            loop=step.loop.name, sha=head.sha, name=check.name, job=check.job, run=run, url=check.url
        )
        step.jobs.append(QueuedJob(queue, replace(task, suite=check.suite)))


def _keep_origin(head: Head, check: Check, run: str | None, news: News) -> None:
    name = suites.slot_of(check.name, check.suite, check.summary)
    found = Origin(name=check.name, job=check.job, run=run, url=check.url)
    if (known := head.origins.get(name)) and news is News.REPEAT:
        found = replace(known, job=check.job or known.job, run=run or known.run, url=known.url or check.url)
    head.origins = {other: origin for other, origin in head.origins.items() if _fails(head, other)}
    if size(found) < 600 and (name in head.origins or len(head.origins) < _MOST_ORIGINS):
        head.origins[name] = found


def _fails(head: Head, name: str) -> bool:
    return name in head.jobs and head.jobs[name].result == "fail"


def _is_telling(triage: Triage) -> bool:
    named = any(failure.id not in _SAYS_NOTHING for failure in triage.failures)
    return triage.category == "infrastructure" or (triage.result == "fail" and named)


def _attach(head: Head, job: CheckState, triage: Triage, telling: bool) -> None:
    """Text that names no failure is shown, and proves nothing."""
    if telling:
        if job.unread is not None or job.evidence is None:
            job.outages = job.outages + 1 if triage.category == "infrastructure" else 0
        job.unread, job.passed = None, triage.passed
        name = key(triage.fingerprint, triage.category, triage.failures)
        triage = replace(triage, fingerprint=triage.fingerprint or name)
    elif job.evidence and head.evidence[job.evidence].fingerprint:
        return
    else:
        name, triage = "unread", Triage(excerpt=triage.excerpt)
    job.evidence = name
    used = {other.evidence for other in head.jobs.values()}
    head.evidence = {each: kept for each, kept in head.evidence.items() if each in used}
    if name not in head.evidence or not telling:
        kept = compact(triage, _ROOM_FOR_ONE)
        if size(head.evidence) + size(kept) > _ROOM_FOR_ALL:
            kept = compact(replace(triage, excerpt=""), 0)
        if size(head.evidence) + size(kept) > _ROOM_FOR_ALL + 2000:
            job.evidence = None
        else:
            head.evidence[name] = kept


def _job(head: Head, name: str, event: Check | Log) -> CheckState | None:
    """In a crowd, a failure takes the place of a job that never failed."""
    summary = isinstance(event, Check) and event.summary
    fails = isinstance(event, Check) and event.result in ("fail", "partial")
    if name not in head.jobs:
        if len(head.jobs) >= MOST_JOBS:
            head.crowded = True
            spare = next((other for other, job in head.jobs.items() if not job.failed), None)
            if spare is None or not fails:
                return None
            del head.jobs[spare]
        head.jobs[name] = CheckState(name=clip(event.name, 60), summary=summary, suite=event.suite)
    return head.jobs[name]
