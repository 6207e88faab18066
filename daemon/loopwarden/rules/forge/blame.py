"""Whose fault each failed job of a head is."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from loopwarden.model.forge_state import CheckState, Head, HeadFailure
from loopwarden.model.repository import BaseFailure
from loopwarden.model.triage import STAGES, Failed, Triage
from loopwarden.rules.forge.bounds import clip_id, key
from loopwarden.rules.forge.case import ForgeContext
from loopwarden.rules.forge.suites import name_in
from loopwarden.tracking.progress import UNFINISHED, is_known

KEPT_TESTS = 12
_MOST_INHERITED = 200
_NO_EVIDENCE = Triage()


class FailureCause(StrEnum):
    """In the order in which a notice speaks of them."""

    OWN = "own"
    INFRASTRUCTURE = "infrastructure"
    FLAKY = "flaky"
    INHERITED = "inherited"
    KNOWN = "known"


@dataclass(slots=True)
class Blamed:
    key: str
    job: CheckState
    evidence: Triage
    cause: FailureCause = FailureCause.OWN
    failures: dict[FailureCause, list[Failed]] = field(default_factory=dict)

    @property
    def own(self) -> list[Failed]:
        return self.failures.get(FailureCause.OWN, [])


def failed_jobs(case: ForgeContext, head: Head) -> list[Blamed]:
    """By cause, then by name. A summary speaks only where no job has failed or may yet fail."""
    jobs = [job for job in head.jobs.values() if not job.summary and job.aside != "forgiven"]
    spoken_for = any(job.failed or (job.pending is not None and not job.aside) for job in jobs)
    found = [
        blame(case, head, name)
        for name, job in head.current.items()
        if job.result == "fail" and not (job.summary and spoken_for)
    ]
    return sorted(found, key=lambda each: (list(FailureCause).index(each.cause), each.job.name))


def blame(case: ForgeContext, head: Head, name: str) -> Blamed:
    job = head.jobs[name]
    evidence = head.evidence.get(job.evidence or "", _NO_EVIDENCE)
    blamed = Blamed(name, job, evidence)
    base = case.repository.failing.get(case.state.base or "") or BaseFailure()
    if evidence.category == "infrastructure":
        blamed.cause = FailureCause.INFRASTRUCTURE
    elif not evidence.failures:
        if _inherits(head, base, evidence.fingerprint or name_in(name)):
            blamed.cause = FailureCause.INHERITED
    else:
        known = [clip_id(test) for test in case.loop.known]
        for failure in evidence.failures:
            if is_known(failure.id, known):
                cause = FailureCause.KNOWN
            elif _inherits(head, base, mark(evidence, failure)) or _exactly(failure) in head.inherited:
                cause = FailureCause.INHERITED
            else:
                cause = FailureCause.FLAKY if _is_flaky(case, job, evidence, failure) else FailureCause.OWN
            blamed.failures.setdefault(cause, []).append(failure)
        if (
            FailureCause.KNOWN in blamed.failures
            and FailureCause.OWN not in blamed.failures
            and _may_hide_more(evidence)
        ):
            blamed.failures[FailureCause.OWN] = [UNFINISHED]
        unseen_are_new = evidence.truncated and (evidence.failed or 0) > max(base.count, len(known))
        blamed.cause = (
            FailureCause.OWN
            if unseen_are_new
            else next(cause for cause in FailureCause if cause in blamed.failures)
        )
    return blamed


def _may_hide_more(evidence: Triage) -> bool:
    unnamed = evidence.stage == "test" and (evidence.failed or 0) > len(evidence.failures)
    return evidence.cut_short or evidence.truncated or unnamed


def mark(evidence: Triage, failure: Failed) -> str:
    """A test is known by its id; anything else needs its message too."""
    return key(failure.id) if is_test(evidence, failure) else _exactly(failure)


def still_inherited(failed: Iterable[Blamed]) -> list[str]:
    """What the next head inherits though the base be mended: the branch may not have the mend yet."""
    exact = {
        _exactly(failure) for each in failed for failure in each.failures.get(FailureCause.INHERITED, ())
    }
    return sorted(exact)[: _MOST_INHERITED // 2]


def _exactly(failure: Failed) -> str:
    return key(failure.id, failure.message)


def marks(blamed: Blamed) -> list[str]:
    evidence = blamed.evidence
    named = [mark(evidence, failure) for failure in evidence.failures]
    return [*named, evidence.fingerprint or name_in(blamed.key)]


def is_test(evidence: Triage, failure: Failed) -> bool:
    return evidence.stage in ("test", None) and failure.id not in ("error", evidence.tool)


def own_failure(blamed: Iterable[Blamed]) -> HeadFailure | None:
    """Cells of a matrix that fail alike are one failure."""
    own = [each for each in blamed if each.cause is FailureCause.OWN]
    if not own:
        return None
    said = {(failure.id, failure.message) for each in own for failure in each.own}
    cut = {each.evidence.fingerprint or "": each.evidence for each in own if each.evidence.truncated}
    unseen = sum((evidence.failed or 0) - len(evidence.failures) for evidence in cut.values())
    tests = sorted({test for test, _ in said})
    stages = [each.evidence.stage for each in own if each.evidence.stage]
    passed = [each.job.passed for each in own if each.job.passed is not None]
    scores = [each.job.score for each in own if each.job.score is not None]
    proven = all(each.evidence.fingerprint for each in own)
    return HeadFailure(
        signature=key(sorted(said), sorted(cut)) if proven else None,
        stage=min(stages, key=STAGES.index, default=None),
        count=max((len(tests) + unseen, *(_counted(each) for each in own))),
        passed=max(passed, default=None),
        score=min(scores, default=None),
        jobs=sorted({name_in(each.key) for each in own}),
        tests=tests[:KEPT_TESTS],
    )


def _counted(blamed: Blamed) -> int:
    """Diagnostics of one kind share an id, so the tool's own count can say more."""
    return (blamed.evidence.failed or 0) - (len(blamed.evidence.failures) - len(blamed.own))


def _inherits(head: Head, base: BaseFailure, sign: str) -> bool:
    if sign in head.inherited:
        return True
    if sign in base.marks and len(head.inherited) < _MOST_INHERITED:
        head.inherited.append(sign)
    return sign in base.marks


def _is_flaky(case: ForgeContext, job: CheckState, evidence: Triage, failure: Failed) -> bool:
    """A flaky test can break for good: the excuse holds for one failure, and not for a second in a row."""
    last = case.state.streak.flaky
    if len(job.failed) > 1 or key(failure.id) in last:
        return False
    return evidence.category == "flaky" or case.remembers(case.repository.flaky.get(failure.id))
