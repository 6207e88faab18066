"""Keeps the history of the red heads since the last green one, and compares a head with it."""

from collections.abc import Iterable

from msgspec.structs import replace

from loopwarden.model.bounded import remember
from loopwarden.model.checks import Measure
from loopwarden.model.finding import Finding, gravest
from loopwarden.model.forge_state import Head, HeadFailure, HeadHistory
from loopwarden.model.outcomes import Verdict
from loopwarden.model.triage import Tampering
from loopwarden.tracking.forge.blame import KEPT_TESTS, FailedJob, FailureCause, failed_jobs, own_failure
from loopwarden.tracking.forge.context import ForgeContext, as_evidence, digest, shorten
from loopwarden.tracking.forge.jobs import MOST_JOBS, by_name, passed_jobs
from loopwarden.tracking.progress import Trend, compare
from loopwarden.tracking.records import FailedIteration, Tampered

_MOST_COMPARED = 16
_MOST_FLAKY = 30
_MOST_TAMPERING = 4


def max_heads(context: ForgeContext) -> int:
    return max(context.state.max or 0, context.limits.max_quality_gate)


def measure_of(failure: HeadFailure) -> Measure:
    return Measure(failure.stage, failure.count if failure.signature else None, failure.passed, failure.score)


def trend_of(streak: HeadHistory, head: Head, failure: HeadFailure) -> Trend:
    """Compare a head with the best one. It is better only if the failing jobs ran and were not weakened."""
    if (best := streak.best) is None:
        return Trend.SAME
    # If the failing jobs pass and no passing job broke, CI has reached a failure that was hidden before.
    if passed_jobs(head).issuperset(best.jobs) and not set(failure.jobs).intersection(streak.passed):
        trend = Trend.BETTER
    else:
        comparable = bool(failure.signature) == bool(best.signature)
        trend = compare(measure_of(failure), measure_of(best)) if comparable else Trend.SAME
        if trend is Trend.SAME and set(failure.jobs) < set(best.jobs):
            trend = Trend.BETTER
    unproven = streak.tampering or not failing_jobs_ran(streak, head)
    return Trend.SAME if trend is Trend.BETTER and unproven else trend


def failing_jobs_ran(streak: HeadHistory, head: Head) -> bool:
    """True if every job that failed last time has passed on this head, or failed because of the code."""
    named = by_name(head)
    for name in streak.last.jobs if streak.last else ():
        if name not in named and head.overflowed:
            continue
        ran = [job for job in named.get(name, ()) if job.result in ("pass", "fail")]
        if not ran or any(job.result == "fail" and job.outages for job in ran):
            return False
    return True


def count_outages(streak: HeadHistory, failed: list[FailedJob]) -> int:
    """Count the infrastructure failures in a row, over heads and re-runs, including these."""
    here = [max(each.job.outages, 1) for each in failed if each.cause is FailureCause.INFRASTRUCTURE]
    return streak.outages + max(here) if here else 0


def standing_of_checks(context: ForgeContext, head: Head, failure: HeadFailure | None) -> Finding:
    """Join the findings on this head and on earlier ones. A true pass lifts all, and progress a warning."""
    carried, streak = context.state.earlier_finding, context.state.streak
    if head.excuse == "inherited":
        return context.gravest(head.finding, carried)
    if head.passes and not streak.tampering:
        return Finding()
    improved = head.settled and failure is not None and trend_of(streak, head, failure) is Trend.BETTER
    undone = carried.rule == "tamper" and not streak.tampering
    if carried.verdict is Verdict.WARN and (improved or undone or head.passes):
        carried = Finding()
    return context.gravest(head.finding, carried)


def retire(context: ForgeContext, head: Head) -> None:
    """Add a head that is being replaced to the history. Its findings can no longer be revised."""
    state, streak, standing = context.state, context.state.streak, context.loop.standing
    failed = failed_jobs(context, head)
    failure = own_failure(failed)
    tampered = standing if standing.rule == "tamper" and streak.tampering else Finding()
    state.earlier_finding = gravest(tampered, standing_of_checks(context, head, failure))
    if head.passes and not streak.tampering:
        state.streak = HeadHistory()
        return
    if failure is None and _is_mended(streak, head) and (context.is_pull or not failed):
        streak = state.streak = HeadHistory(outages=streak.outages)
        if not state.earlier_finding.verdict.halts:
            state.earlier_finding = Finding()
    if context.is_pull:
        if not state.strict:
            state.earlier_finding = Finding()
        if failed and not head.predates_recovery:
            streak.outages = 0 if failure else count_outages(streak, failed)
        flaky = (each for job in failed for each in job.failures.get(FailureCause.FLAKY, ()))
        remember(streak.flaky, (digest(each.id) for each in flaky), _MOST_FLAKY)
        if failure is not None:
            _add_red_head(context, head, failure)
    else:
        streak.red += head.is_at_fault and not head.predates_recovery
        streak.last = failure or streak.last
    # Only pushes count as active time, because slow CI is not the agent's fault.
    if (
        streak.last
        and not head.by_person
        and 0 < (gap := context.now - head.since) <= context.limits.gap_minutes * 60
    ):
        streak.seconds += gap


def _is_mended(streak: HeadHistory, head: Head) -> bool:
    """True if every job that failed last time has truly passed, whatever the other jobs are doing."""
    untampered = not streak.tampering and head.diff_asked is None
    return streak.last is not None and untampered and passed_jobs(head).issuperset(streak.last.jobs)


def _add_red_head(context: ForgeContext, head: Head, failure: HeadFailure) -> None:
    streak = context.state.streak
    if head.by_person:
        if not (streak.last and streak.last.signature == failure.signature):
            # The person has changed the failure, so the agent's next head is compared with theirs.
            streak.best, streak.signatures, streak.files = failure, [], []
    elif not head.resumed:
        streak.red += 1
        # A head that is replaced before all its jobs have reported still uses an iteration.
        context.note(FailedIteration("head", streak.red, max_heads(context)))
    if head.settled and not head.by_person:
        if trend_of(streak, head, failure) is Trend.BETTER:
            streak.best, streak.signatures, streak.files, streak.attempts = failure, [], [], []
            streak.seconds, streak.recoveries, streak.false_claims = 0.0, 0, 0
        elif streak.best is None or (failure.signature and not streak.best.signature):
            streak.best = failure
        if failure.signature and not head.predates_recovery:
            remember(streak.signatures, [failure.signature], _MOST_COMPARED)
    remember(streak.files, [] if head.by_person else [head.files or 0], _MOST_COMPARED)
    streak.passed = sorted(passed_jobs(head).union(streak.passed))[:MOST_JOBS]
    streak.last = failure
    # If this head's diff was never read, the next one reaches back over it.
    if not streak.tampering and head.diff_asked is None and head.diff_missing is None:
        streak.untampered, streak.untampered_signature = head.sha, failure.signature


def add_tampering(streak: HeadHistory, found: Iterable[Tampering], *, whole: bool) -> None:
    """A ``whole`` diff reaches back to before any tampering, so tampering that it lacks has been undone."""
    if streak.last is None:
        return
    kept = [] if whole else streak.tampering
    for each in found:
        shortened = replace(each, path=shorten(each.path, 120), line=shorten(each.line, 120))
        shortened.test = each.test and shorten(each.test, 120)
        if len(kept) < _MOST_TAMPERING and shortened not in kept and _weakens(each, streak.last):
            kept.append(shortened)
    streak.tampering = kept


def drop_harmless_tampering(streak: HeadHistory, failure: HeadFailure) -> None:
    """A change hid nothing if its test still fails, or if the whole failure is as it was."""
    before = streak.untampered_signature or (streak.last and streak.last.signature)
    unchanged = bool(before) and failure.signature == before
    streak.tampering = [
        each
        for each in streak.tampering
        if not unchanged and not (each.test and any(each.test in test for test in failure.tests))
    ]


def note_tampering(context: ForgeContext, head: Head) -> None:
    if tampering := context.state.streak.tampering:
        evidence = as_evidence([f"{each.path} ({each.kind}): {each.line}" for each in tampering])
        context.note(Tampered(evidence, passes=head.passes))


def _weakens(found: Tampering, failure: HeadFailure) -> bool:
    """Tidying up another test is ordinary work. If the list of failures is vague or cut, assume the worst."""
    if not failure.tests or found.test is None:
        return True
    if failure.stage == "test":
        is_cut = failure.count > len(failure.tests) >= KEPT_TESTS
        return is_cut or any(found.test in test for test in failure.tests)
    files = [test.partition(":")[0].rpartition("/")[2] for test in failure.tests]
    names_files = len(failure.tests) < KEPT_TESTS and all("." in name for name in files)
    return not names_files or found.path.rpartition("/")[2] in files
