"""Remembers what failed on each head and in each run of a schedule, for `flaky` and `failures`.

The records go on small pages, which are documents of their own. A page is loaded only when one of its records
changes, and it is committed with the event, so each result is remembered exactly once.
"""

from collections.abc import Iterable, Iterator

from loopwarden.model.bounded import remember, touch
from loopwarden.model.events import Check, Log
from loopwarden.model.forge_state import Head, PageCursor
from loopwarden.model.history import PASSED, RESULTS_PREFIX, JobFailure, ResultPage, ResultRecord
from loopwarden.model.triage import STAGES, Failed, Triage
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.forge import blame
from loopwarden.tracking.forge.context import ForgeContext, commit_key, compact, digest, shorten, shorten_id
from loopwarden.tracking.forge.jobs import MOST_FAILED, name_in, slot_of

_RECORDS_ON_A_PAGE = 16
_MOST_FAILURES_OF_A_JOB = 10
_MOST_FAILURES = 40
_MOST_RUNS = 50
_MOST_RED_HEADS = 5
_USUAL_BASES = ("main", "master", "trunk", "develop")


def record_head(context: ForgeContext) -> None:
    """Bring the head's record up to date. A head that is green after a green head needs none."""
    state, head = context.state, context.state.head
    if head is None:
        return
    if isinstance(event := context.event, Check) and event.result == "pass":
        _record_late_pass(context, head, event)
    retried = _retried_on_head(context, head)
    if not (retried or state.red_jobs or head.page or any(job.failed for job in head.jobs.values())):
        return
    failures, reached = _read_head(context, head)
    summary = digest(failures, reached)
    if not retried and (summary == head.recorded or not (failures or reached or head.page)):
        return
    head.recorded = summary
    head.page = head.page or _next_page(context, context.repository.results)
    key = digest(context.loop.name, head.sha)
    record = _record(context, context.name.repository, head.page, key)
    if failures:
        touch(state.red_records, commit_key(head.sha), (head.page, key), _MOST_RED_HEADS)
    _place(context, record)
    record.sha = head.sha
    passed = {job for job, stage in record.reached.items() if stage == PASSED}
    record.reached = dict.fromkeys(sorted(passed - {each.job for each in failures}), PASSED) | reached
    # A job that was allowed to fail, or that only sums up others, turns out to be no cause.
    no_cause = {job.name for job in head.jobs.values() if job.failed} - {each.job for each in failures}
    _merge(record, failures + retried, no_cause, context.now)
    failing = {digest(each.job) for each in record.failures if each.runs and not each.ended}
    passing = {digest(job) for job, stage in reached.items() if stage == PASSED}
    state.red_jobs = [job for job in state.red_jobs if job not in passing | failing]
    remember(state.red_jobs, sorted(failing), _MOST_FAILURES)


def record_close(context: ForgeContext) -> None:
    """What still fails on a closed pull request or a deleted branch no longer waits for a fix."""
    if context.state.red_jobs:
        page = _next_page(context, context.repository.results)
        record = _record(context, context.name.repository, page, digest(context.loop.name, context.event.id))
        _place(context, record)
        record.closed = True


def record_run(context: RuleContext, check: Check, result: Triage) -> None:
    """Record a schedule's run. Call this while the loop still holds the failure of the run before."""
    loop, job, run = context.loop, shorten(check.name, 60), digest(check.id)
    failures = list(_retried(job, result, context.now))
    if result.result != "pass":
        evidence = compact(result, 4000)
        failures += _failures_in(job, evidence, run, context.now)
        stage = _stage_reached(evidence)
    elif failures or loop.failure:
        stage = PASSED
    else:
        return
    loop.results = loop.results or PageCursor()
    record = _record(context, loop.name, _next_page(context, loop.results), run)
    record.sha, record.on_base = check.sha and shorten(check.sha, 80), True
    record.failures, record.reached = failures, {} if stage is None else {job: stage}


def _next_page(context: RuleContext, cursor: PageCursor) -> str:
    """Take the room for one more record."""
    if (day := int(context.now // 86400)) > cursor.day:
        cursor.day, cursor.records = day, 0
    cursor.records += 1
    return f"{cursor.day}.{(cursor.records - 1) // _RECORDS_ON_A_PAGE}"


def _records_on(context: RuleContext, source: str, page: str) -> dict[str, ResultRecord]:
    return context.documents.get(f"{RESULTS_PREFIX}{source}@{page}", ResultPage, ResultPage).records


def _record(context: RuleContext, source: str, page: str, key: str) -> ResultRecord:
    blank = ResultRecord(loop=context.loop.name, time=context.now)
    return _records_on(context, source, page).setdefault(key, blank)


def _record_late_pass(context: ForgeContext, head: Head, check: Check) -> None:
    """A re-run that passes after its head was replaced changes no verdict, but it still proves a flake."""
    commit = commit_key(check.sha or head.sha)
    if commit == commit_key(head.sha) or commit not in context.state.red_records:
        return
    page, key = context.state.red_records[commit]
    record = _records_on(context, context.name.repository, page).get(key)
    failures = record.failures if record else []
    slot = slot_of(check.name, check.suite, check.summary)
    runs = {digest(slot, count + 1) for count in range(MOST_FAILED)}
    for each in failures:
        if not each.flaked and runs & each.runs.keys() and could_flake(each, failures):
            each.flaked = context.now
            blame.remember_flaky(context, [each.id], context.now)


def _place(context: ForgeContext, record: ResultRecord) -> None:
    # A fork's branch can have the name of the base.
    branch = record.branch = None if context.loop.branch == context.state.base else context.loop.branch
    is_target = any(pull.base == branch for pull in context.repository.pulls.values())
    record.on_base = bool(branch) and (is_target or (branch in _USUAL_BASES and not context.is_pull))


def _retried_on_head(context: ForgeContext, head: Head) -> list[JobFailure]:
    event, triage = context.event, context.facts.triage
    if (
        triage
        and isinstance(event, Check | Log)
        and commit_key(event.sha or head.sha) == commit_key(head.sha)
    ):
        return list(_retried(shorten(event.name, 60), triage, context.now))
    return []


def _retried(job: str, result: Triage, now: float) -> Iterator[JobFailure]:
    """Yield the tests that the tool itself ran again until they passed."""
    for test in result.flaky[:_MOST_FAILURES_OF_A_JOB]:
        if test != result.tool:
            yield JobFailure(job, shorten_id(test), "", "flaky", STAGES.index("test"), {}, now, now)


def _read_head(context: ForgeContext, head: Head) -> tuple[list[JobFailure], dict[str, int]]:
    """Give the failures of each job's latest failed run, and how far the jobs have come."""
    failures: list[JobFailure] = []
    stages: dict[str, list[int | None]] = {}
    failed = {each.slot: each for each in blame.failed_jobs(context, head)}
    for slot, each in ({each.slot: each for each in blame.recovered_jobs(context, head)} | failed).items():
        job, fails = each.job, slot in failed
        # While the log of a re-run is awaited, the job still holds the evidence of the run before.
        evidence = each.evidence if job.unread is None else Triage()
        flaked = _gave_both_results(context, head, slot) and _may_be_flaky(evidence)
        for failure in _failures_in(job.name, evidence, digest(slot, len(job.failed)), job.at):
            failure.ended = None if fails else _latest_result(head, slot)
            if flaked and blame.is_test(evidence, Failed(failure.id)) and failure.id:
                failure.flaked = _latest_result(head, slot)
            failures.append(failure)
        if fails:
            stages.setdefault(job.name, []).append(_stage_reached(evidence))
    reached = {name: min(stage or 0 for stage in each) for name, each in stages.items() if None not in each}
    wanted = {*context.state.red_jobs, *(digest(each.job) for each in failures)}
    for job in head.current.values():
        if job.result == "pass" and job.name not in stages and digest(job.name) in wanted:
            reached[job.name] = PASSED
    return failures, reached


def _may_be_flaky(evidence: Triage) -> bool:
    return evidence.category != "infrastructure" and len(evidence.failures) <= blame.MOST_FLAKY_AT_ONCE


def _latest_result(head: Head, slot: str) -> int:
    return max(job.at for other, job in head.jobs.items() if name_in(other) == name_in(slot))


def _gave_both_results(context: ForgeContext, head: Head, slot: str) -> bool:
    """On a pull request only a re-run tests the same code, since a new suite may have had another base."""
    job = head.jobs[slot]
    if job.result == "pass" or job.had_passed:
        return True
    twins = (other for key, other in head.jobs.items() if name_in(key) == name_in(slot))
    return not context.is_pull and any(
        other.result == "pass" and "replaced" in (other.aside, job.aside) for other in twins
    )


def _failures_in(job: str, evidence: Triage, run: str, time: float) -> list[JobFailure]:
    stage = 0 if evidence.category == "infrastructure" else STAGES.index(evidence.stage or "test")
    return [
        JobFailure(job, each.id, each.message, evidence.category, stage, {run: time})
        for each in evidence.failures[:_MOST_FAILURES_OF_A_JOB]
    ] or [JobFailure(job, "", "", "unknown", PASSED, {run: time})]


def _stage_reached(evidence: Triage) -> int | None:
    """A failed run clears another failure only if it came as far, and all that fails in it is recorded."""
    is_whole = 0 < len(evidence.failures) <= _MOST_FAILURES_OF_A_JOB and not blame.may_hide_more(evidence)
    if is_whole and evidence.stage and evidence.category != "infrastructure":
        return STAGES.index(evidence.stage)
    return None


def _merge(record: ResultRecord, latest: list[JobFailure], dropped_jobs: set[str], now: float) -> None:
    """Add the latest failures to those of the head's earlier runs, which the head itself has forgotten."""
    known = {(each.job, each.id, each.message): each for each in record.failures}
    explained = {run for each in latest if each.id for run in each.runs}
    failing = {(each.job, each.id) for each in latest if not each.ended}
    for each in latest:
        kept = known.setdefault((each.job, each.id, each.message), each)
        kept.runs = dict(list((each.runs | kept.runs).items())[-_MOST_RUNS:])
        kept.flaked = max(kept.flaked or 0, each.flaked or 0) or None
        kept.ended = each.ended if (each.job, each.id) not in failing else None
    for each in list(known.values()):
        if not each.id:
            each.runs = {run: time for run, time in each.runs.items() if run not in explained}
        is_gone = (each.job, each.id) not in failing and record.reached.get(each.job, -1) >= each.stage
        if is_gone and not each.ended:
            each.ended = now
            if could_flake(each, known.values()):
                each.flaked = now
    left = [each for each in known.values() if each.flaked or (each.runs and each.job not in dropped_jobs)]
    if len(left) > _MOST_FAILURES:  # The cells of a matrix must not crowd out another job's failure.
        first_job = {(each.id, each.message): each.job for each in reversed(left)}
        left.sort(key=lambda each: each.job != first_job[each.id, each.message])
    record.failures = left[:_MOST_FAILURES]


def could_flake(failure: JobFailure, failures: Iterable[JobFailure]) -> bool:
    """True for a test that failed in runs in which few others did."""
    together = sum(not each.runs.keys().isdisjoint(failure.runs) for each in failures)
    is_test = failure.stage == STAGES.index("test") and failure.category == "code"
    return is_test and together <= blame.MOST_FLAKY_AT_ONCE
