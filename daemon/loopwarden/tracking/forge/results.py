"""Writes a job's result or log into a head, with the evidence of its failure."""

import math
import re

from msgspec.structs import replace

from loopwarden.model.checks import VAGUE_IDS
from loopwarden.model.events import Check, Log
from loopwarden.model.forge_state import CiJob, Head, JobLocation
from loopwarden.model.jobs import FetchLog, QueuedJob, forge_queue
from loopwarden.model.outcomes import Status
from loopwarden.model.triage import Triage
from loopwarden.tracking.context import EventResult, RuleContext, counted, ignored
from loopwarden.tracking.forge import jobs
from loopwarden.tracking.forge.context import compact, digest, shorten, stored_size
from loopwarden.tracking.forge.jobs import MOST_JOBS, Novelty, name_in, slot_of

_MOST_ORIGINS = 6
_ROOM_FOR_ONE = 4000
_ROOM_FOR_ALL = 9000


_SUMMARY_NAME = re.compile(
    r"""(?ix) (?:^|/\ )
    (?: (?:alls?|everything) [-_\ ]? (?:\w+[-_\ ])? (?:green|good|done|ok|jobs|checks|passed|success)
      | (?:ci|checks?|tests?|build|merge|pr|final|status|workflow|pipeline) [-_\ ]?
        (?:ok|green|done|complete|pass|passed|success|status|results?|gate|gatekeeper|summary|required)
      | required (?:[-_\ ](?:checks?|jobs))? | conclusion | summary | roll-?up | gate )
    (?:[-_\ ](?:pass|passed|succeeded|green|check))? (?:\ \(\w+\))? $"""
)
_SUMMARY_TEXT = re.compile(
    r"""(?imx)
    # It speaks of several jobs, or of those that it depends on.
      \b(?:one\ or\ more|some|not\ all|at\ least\ one|required|dependent|upstream|needed|previous)\b
        [\w\ ()-]{0,40} \b(?:jobs?|checks)\b [\w\ ()-]{0,24} \b(?:fail|succe|pass|cancel)
    | \b(?:jobs|job\(s\)|dependency\ of\ this\ job) [\w\ ]{0,12} \ (?:fail|not\ succe|not\ pass)
    | \b(?:failed|failing|unsuccessful)\ jobs?\b
    # It shows or tests the result of another job, which GitHub spells "failure".
    | \bneeds\.[\w*-]+\.result | \b(?:result|conclusion)\b .{0,30} \bfailure\b | \bfailure["']?\ [!=]?=
    | ^[^\w\n]{0,4} [\w-]{1,40} \ ?[:=]\ ? failure$
    | Run\ exit\ 1$"""
)
_FAILED_JOB = re.compile(r"""(?im)(?!^Job ')\bjob:? ['"`]?([\w-]{1,60})['"`]? (?:has )?failed\W*$""")
"""This skips the line ``Job 'ID' failed``, with which Gitea's runner ends the log of any failed job."""


def sums_up(name: str, triage: Triage) -> bool:
    """True for a job that only reports whether the others passed. A failure that a tool names is its own."""
    if triage.tool is not None or triage.category == "infrastructure":
        return False
    blames_another = any(other.lower() not in name.lower() for other in _FAILED_JOB.findall(triage.excerpt))
    return blames_another or bool(_SUMMARY_NAME.search(name[:200]) or _SUMMARY_TEXT.search(triage.excerpt))


def record(context: RuleContext, head: Head, event: Check | Log) -> EventResult:
    """The head need not belong to a loop yet."""
    return (
        _record_check(context, head, event) if isinstance(event, Check) else _record_log(context, head, event)
    )


def _record_check(context: RuleContext, head: Head, check: Check) -> EventResult:
    slot = slot_of(check.name, check.suite, check.summary)
    job = _job(head, slot, check)
    if (job is None or not (job.result or job.pending)) and name_in(slot) in head.expected:
        head.expected.remove(name_in(slot))
    if job is None:
        head.last_result = context.now
        return ignored(f"the head has over {MOST_JOBS} jobs, and only failed ones are kept")
    failed_before = bool(job.failed)
    novelty = jobs.update(head, job, check, int(context.now))
    if novelty is Novelty.FRESH:
        head.last_result = context.now
    if check.result in ("fail", "partial"):
        _record_failure(context, head, check, job, novelty, failed_before)
    if novelty is Novelty.REPEAT:
        return EventResult(Status.DUPLICATE, f"this result of {job.name} was already reported")
    if novelty is Novelty.OUTDATED:
        return ignored(f"{job.name} has since reported a newer state")
    if check.result == "cancelled":
        return ignored(f"{job.name} was cancelled or skipped, which is no verdict")
    verb = {"pass": "passed", "pending": "is pending"}.get(check.result, "failed")
    return counted(f"{job.name} {verb} on {head.sha[:7]}")


def _record_log(context: RuleContext, head: Head, log: Log) -> EventResult:
    slot = _slot_of_log(head, log)
    job = _job(head, slot, log)
    if job is None:
        return ignored("the log is of a job that is not known")
    if log.missing is not None:
        if origin := head.origins.get(slot):
            origin.missing = shorten(log.missing, 200)
        job.unread = None
        return counted(f"there is no log of {job.name}: {log.missing[:200]}")
    if triage := context.facts.triage:
        _attach_evidence(head, job, triage, _names_cause(triage))
    if origin := head.origins.get(slot):
        origin.missing = None
    job.unread = None
    return counted(f"the log of {job.name} was read")


def _slot_of_log(head: Head, log: Log) -> str:
    """A log that names no suite goes to the job that is waiting for it."""
    for summary in (False, True):
        wanted = slot_of(log.name, log.suite, summary)
        if slots := [slot for slot in head.jobs if slot.startswith(wanted)]:
            return max(slots, key=lambda slot: (head.jobs[slot].unread is not None, _fails(head, slot)))
    return slot_of(log.name, log.suite)


def _record_failure(
    context: RuleContext, head: Head, check: Check, job: CiJob, novelty: Novelty, failed_before: bool
) -> None:
    queue, triage, is_fresh = forge_queue(check.source), context.facts.triage, novelty is Novelty.FRESH
    # The text that a forge sends with a result is only a headline, unless a parser recognises it.
    names_cause = bool(triage and _names_cause(triage) and (triage.tool or check.failures or not queue))
    if is_fresh:
        job.unread = int(context.now) if failed_before or job.evidence is None else None
        job.score = check.merit if check.score is not None and math.isfinite(check.score) else None
        if job.score is not None:
            context.loop.lower_is_better = check.lower_is_better
    if triage and (job.evidence is None or (names_cause and (is_fresh or job.unread))):
        _attach_evidence(head, job, triage, names_cause)
    elif novelty is Novelty.OUTDATED and job.outages and triage and triage.category == "infrastructure":
        job.outages += 1
    if job.result != "fail" or novelty is Novelty.OUTDATED:
        return
    run = None if check.run is None else str(check.run)
    _keep_origin(head, check, run, novelty)
    has_own_jobs = check.summary and any(not other.summary for other in head.jobs.values())
    if is_fresh and job.unread is not None and queue and not has_own_jobs:
        task = FetchLog(
            loop=context.loop.name,
            sha=head.sha,
            name=check.name,
            job=check.job,
            run=run,
            url=check.url,
            suite=check.suite,
        )
        context.jobs.append(QueuedJob(queue, task))


def _keep_origin(head: Head, check: Check, run: str | None, novelty: Novelty) -> None:
    slot = slot_of(check.name, check.suite, check.summary)
    found = JobLocation(name=check.name, job=check.job, run=run, url=check.url)
    if (known := head.origins.get(slot)) and novelty is Novelty.REPEAT:
        found = replace(known, job=check.job or known.job, run=run or known.run, url=known.url or check.url)
    head.origins = {other: origin for other, origin in head.origins.items() if _fails(head, other)}
    if stored_size(found) < 600 and (slot in head.origins or len(head.origins) < _MOST_ORIGINS):
        head.origins[slot] = found


def _fails(head: Head, slot: str) -> bool:
    return slot in head.jobs and head.jobs[slot].result == "fail"


def _names_cause(triage: Triage) -> bool:
    named = any(failure.id not in VAGUE_IDS for failure in triage.failures)
    return triage.category == "infrastructure" or (triage.result == "fail" and named)


def _attach_evidence(head: Head, job: CiJob, triage: Triage, names_cause: bool) -> None:
    """Text that names no cause is kept to be shown, but failures are never compared by it."""
    if names_cause or not (job.evidence and head.evidence[job.evidence].fingerprint):
        job.sums_up = sums_up(job.name, triage)
    if names_cause:
        if job.unread is not None or job.evidence is None:
            job.outages = job.outages + 1 if triage.category == "infrastructure" else 0
        job.unread, job.passed = None, triage.passed
        key = digest(triage.fingerprint, triage.category, triage.failures)
        triage = replace(triage, fingerprint=triage.fingerprint or key)
    elif job.evidence and head.evidence[job.evidence].fingerprint:
        return
    else:
        key, triage = "unread", Triage(excerpt=triage.excerpt)
    job.evidence = key
    used = {other.evidence for other in head.jobs.values()}
    head.evidence = {each: kept for each, kept in head.evidence.items() if each in used}
    if key not in head.evidence or not names_cause:
        kept = compact(triage, _ROOM_FOR_ONE)
        if stored_size(head.evidence) + stored_size(kept) > _ROOM_FOR_ALL:
            kept = compact(replace(triage, excerpt=""), 0)
        if stored_size(head.evidence) + stored_size(kept) > _ROOM_FOR_ALL + 2000:
            job.evidence = None
        else:
            head.evidence[key] = kept


def _job(head: Head, slot: str, event: Check | Log) -> CiJob | None:
    """Find or add the job. When the head is full, a failing job replaces one that never failed."""
    summary = isinstance(event, Check) and event.summary
    fails = isinstance(event, Check) and event.result in ("fail", "partial")
    if slot not in head.jobs:
        if len(head.jobs) >= MOST_JOBS:
            head.overflowed = True
            spare = next((other for other, job in head.jobs.items() if not job.failed), None)
            if spare is None or not fails:
                return None
            del head.jobs[spare]
        head.jobs[slot] = CiJob(name=shorten(event.name, 60), summary=summary, suite=event.suite)
    return head.jobs[slot]
