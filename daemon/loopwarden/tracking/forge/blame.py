"""Finds the cause of each failed job: the pull request, its base, a flaky test or the infrastructure."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from loopwarden.model.bounded import touch
from loopwarden.model.forge_state import BaseFailure, CiJob, Head, HeadFailure, RepositoryState
from loopwarden.model.triage import STAGES, Failed, Triage
from loopwarden.tracking.forge.context import ForgeContext, as_evidence, digest, shorten_id
from loopwarden.tracking.forge.jobs import name_in
from loopwarden.tracking.progress import UNFINISHED, is_known
from loopwarden.tracking.records import Evidence

KEPT_TESTS = 12
_MOST_INHERITED = 200
_MOST_FLAKY = 200
MOST_FLAKY_AT_ONCE = 5
"""If more tests than this recover together, the cause lay outside the tests."""
_FAILURES_OF_A_BROKEN_TEST = 3
"""A test that fails this many runs of a job in a row is broken, even if it was once flaky."""
_NO_EVIDENCE = Triage()


class FailureCause(StrEnum):
    """A notice speaks of the causes in this order."""

    OWN = "own"
    INFRASTRUCTURE = "infrastructure"
    FLAKY = "flaky"
    SHARED = "shared"
    INHERITED = "inherited"
    KNOWN = "known"


@dataclass(slots=True)
class FailedJob:
    slot: str
    job: CiJob
    evidence: Triage
    cause: FailureCause = FailureCause.OWN
    failures: dict[FailureCause, list[Failed]] = field(default_factory=dict)

    @property
    def own(self) -> list[Failed]:
        return self.failures.get(FailureCause.OWN, [])

    @property
    def main_failures(self) -> list[Failed]:
        return self.failures.get(self.cause) or self.evidence.failures

    @property
    def exact_keys(self) -> list[str]:
        """The keys that match only a failure with the same message."""
        return list(map(_exact_key, self.evidence.failures))

    @property
    def keys(self) -> list[str]:
        """The keys by which another head's failures are matched with these."""
        named = [_failure_key(self.evidence, failure) for failure in self.evidence.failures]
        return [*named, self.evidence.fingerprint or name_in(self.slot)]


def failed_jobs(context: ForgeContext, head: Head) -> list[FailedJob]:
    """List them by cause and then by name. A summary counts only if no other job failed or is pending."""
    jobs = [job for job in head.jobs.values() if not job.summary and job.aside in (None, "replaced")]
    jobs_explain_it = any(job.failed or (job.pending is not None and not job.aside) for job in jobs)
    others = [job for job in head.current.values() if not (job.summary or job.sums_up)]
    others_explain_it = any(job.result == "fail" or job.pending is not None for job in others)
    found = [
        _blame(context, head, slot)
        for slot, job in head.current.items()
        if job.result == "fail"
        and not (jobs_explain_it if job.summary else job.sums_up and others_explain_it)
    ]
    return sorted(found, key=lambda each: (list(FailureCause).index(each.cause), each.job.name))


def recovered_jobs(context: ForgeContext, head: Head) -> list[FailedJob]:
    """List the jobs that failed and then passed or were replaced, and remember the flaky tests among them."""
    recovered = [
        _blame(context, head, slot)
        for slot, job in head.jobs.items()
        if job.failed
        and not (job.summary or job.sums_up)
        and (job.result == "pass" or job.aside == "replaced")
    ]
    for each in recovered:
        # Only a re-run proves a flake. A new suite may have had another base, or belong to another workflow.
        was_rerun = each.job.result == "pass" and each.cause is not FailureCause.INFRASTRUCTURE
        if was_rerun and len(each.evidence.failures) <= MOST_FLAKY_AT_ONCE:
            tests = [failure.id for failure in each.evidence.failures if is_test(each.evidence, failure)]
            remember_flaky(context, tests, each.job.at)
    return recovered


def remember_flaky(context: ForgeContext, tests: list[str], moment: float) -> None:
    for test in map(shorten_id, tests[:MOST_FLAKY_AT_ONCE]):
        if context.repository.flaky.get(test, 0) < moment:
            touch(context.repository.flaky, test, moment, _MOST_FLAKY)


def count_failing_runs(context: ForgeContext, head: Head, slot: str) -> None:
    """Count the runs in a row that a job's tests have failed, over all heads of the repository."""
    job, repository = head.jobs[slot], context.repository
    evidence = head.evidence.get(job.evidence or "", _NO_EVIDENCE)
    if job.result == "fail" and (job.unread is not None or evidence.category == "infrastructure"):
        return
    tests = [each.id for each in evidence.failures if job.result == "fail" and is_test(evidence, each)]
    keys = [_run_key(job.name, test) for test in sorted(tests, key=lambda test: test not in repository.flaky)]
    if job.result == "pass" or (tests and not may_hide_more(evidence)):
        passed = [
            key for key in repository.failing_runs if key.startswith(digest(job.name)) and key not in keys
        ]
        for key in passed:
            del repository.failing_runs[key]
    run = digest(head.sha, slot, len(job.failed))
    for key in keys[:MOST_FLAKY_AT_ONCE]:
        if run not in (runs := repository.failing_runs.get(key, [])):
            touch(repository.failing_runs, key, [*runs, run][-_FAILURES_OF_A_BROKEN_TEST:], _MOST_FLAKY // 2)


def fails_every_time(repository: RepositoryState, job: str, test: str) -> bool:
    return len(repository.failing_runs.get(_run_key(job, test), ())) >= _FAILURES_OF_A_BROKEN_TEST


def _run_key(job: str, test: str) -> str:
    return digest(job) + digest(test)


def with_first_cause(failed: list[FailedJob]) -> list[FailedJob]:
    return [each for each in failed if each.cause is failed[0].cause]


def evidence_of(failed: list[FailedJob]) -> Evidence:
    """List the failures of the first cause, one on each line."""
    lines: dict[str, None] = {}
    for each in with_first_cause(failed):
        named = [f"{failure.id}: {failure.message}".removesuffix(": ") for failure in each.main_failures]
        lines.update(dict.fromkeys(named or [f"job {each.job.name}"]))
    return as_evidence(list(lines))


def own_failure(failed: Iterable[FailedJob]) -> HeadFailure | None:
    """Sum up what fails by the head's own fault. Cells of a matrix that fail alike are one failure."""
    own = [each for each in failed if each.cause is FailureCause.OWN]
    if not own:
        return None
    failures = {(failure.id, failure.message) for each in own for failure in each.own}
    cut = {each.evidence.fingerprint or "": each.evidence for each in own if each.evidence.truncated}
    unlisted = sum((evidence.failed or 0) - len(evidence.failures) for evidence in cut.values())
    tests = sorted({test for test, _ in failures})
    # Diagnostics of one kind share an id, so a tool's own count can be higher than the number of ids.
    counts = [(each.evidence.failed or 0) - (len(each.evidence.failures) - len(each.own)) for each in own]
    return HeadFailure(
        signature=digest(sorted(failures), sorted(cut))
        if all(each.evidence.fingerprint and not each.job.sums_up for each in own)
        else None,
        stage=min(filter(None, (each.evidence.stage for each in own)), key=STAGES.index, default=None),
        count=max(len(tests) + unlisted, *counts),
        passed=max((each.job.passed for each in own if each.job.passed is not None), default=None),
        score=min((each.job.score for each in own if each.job.score is not None), default=None),
        jobs=sorted({name_in(each.slot) for each in own}),
        tests=tests[:KEPT_TESTS],
    )


def pass_on(failed: list[FailedJob], head: Head, successor: Head) -> None:
    """The next head inherits these failures even if the base is mended, because it may lack that fix."""
    inherited = (failure for each in failed for failure in each.failures.get(FailureCause.INHERITED, ()))
    successor.inherited = sorted(set(map(_exact_key, inherited)))[: _MOST_INHERITED // 2]
    tests = {key for each in failed for key in each.keys}.intersection(head.inherited)
    successor.failed_before = sorted(tests)[: _MOST_INHERITED // 4]


def _blame(context: ForgeContext, head: Head, slot: str) -> FailedJob:
    job = head.jobs[slot]
    evidence = head.evidence.get(job.evidence or "", _NO_EVIDENCE)
    failed = FailedJob(slot, job, evidence)
    base = context.repository.failing.get(context.state.base or "") or BaseFailure()
    if evidence.category == "infrastructure":
        failed.cause = FailureCause.INFRASTRUCTURE
    elif not evidence.failures:
        if _inherits(head, base, evidence.fingerprint or name_in(slot)):
            failed.cause = FailureCause.INHERITED
    else:
        known_on_base = context.repository.known.get(context.state.base or "", ())
        known = [shorten_id(test) for test in (*context.loop.known, *known_on_base)]
        shared = {key for each in context.breakages for key in each.keys}
        for failure in evidence.failures:
            if is_known(failure.id, known):
                cause = FailureCause.KNOWN
            elif _inherits_failure(head, base, _failure_key(evidence, failure), _exact_key(failure)):
                cause = FailureCause.INHERITED
            elif _exact_key(failure) in shared:
                cause = FailureCause.SHARED
            else:
                cause = FailureCause.FLAKY if _is_flaky(context, failed, failure) else FailureCause.OWN
            failed.failures.setdefault(cause, []).append(failure)
        if FailureCause.KNOWN in failed.failures and not failed.own and may_hide_more(evidence):
            failed.failures[FailureCause.OWN] = [UNFINISHED]
        in_common = [each.count for each in context.breakages if FailureCause.SHARED in failed.failures]
        excused = max(base.count, len(known), *in_common)
        unlisted_are_new = evidence.truncated and (evidence.failed or 0) > excused
        if not unlisted_are_new:
            failed.cause = next(cause for cause in FailureCause if cause in failed.failures)
    return failed


def may_hide_more(evidence: Triage) -> bool:
    unnamed = evidence.stage == "test" and (evidence.failed or 0) > len(evidence.failures)
    return evidence.cut_short or evidence.truncated or unnamed


def is_test(evidence: Triage, failure: Failed) -> bool:
    return evidence.stage in ("test", None) and failure.id not in ("error", evidence.tool)


def _failure_key(evidence: Triage, failure: Failed) -> str:
    """A test is identified by its id. Any other failure needs its message too."""
    return digest(failure.id) if is_test(evidence, failure) else _exact_key(failure)


def _exact_key(failure: Failed) -> str:
    return digest(failure.id, failure.message)


def _inherits(head: Head, base: BaseFailure, key: str) -> bool:
    if key in head.inherited:
        return True
    if key in base.keys and len(head.inherited) < _MOST_INHERITED:
        head.inherited.append(key)
    return key in base.keys


def _inherits_failure(head: Head, base: BaseFailure, key: str, exact_key: str) -> bool:
    """A test that fails on the base is inherited, unless this head has given it a message of its own."""
    fails_on_base = _inherits(head, base, key)
    return (
        exact_key in head.inherited
        or exact_key in base.keys
        or (fails_on_base and key not in head.failed_before)
    )


def _is_flaky(context: ForgeContext, failed: FailedJob, failure: Failed) -> bool:
    """A flaky test can break for good, so only its first failure in a row is excused."""
    if len(failed.job.failed) > 1 or digest(failure.id) in context.state.streak.flaky:
        return False
    if fails_every_time(context.repository, failed.job.name, failure.id):
        return False
    return failed.evidence.category == "flaky" or context.remembers(context.repository.flaky.get(failure.id))
