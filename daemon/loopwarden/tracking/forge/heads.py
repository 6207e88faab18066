"""Assesses the current head: whether it has settled, its colour, and the records for the rules."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import CiJob, Head, HeadFailure
from loopwarden.model.jobs import Rerun
from loopwarden.model.triage import STAGES, Triage
from loopwarden.tracking.forge import failure_notice, streaks
from loopwarden.tracking.forge.blame import (
    FailedJob,
    FailureCause,
    evidence_of,
    failed_jobs,
    own_failure,
    recovered_jobs,
    with_first_cause,
)
from loopwarden.tracking.forge.context import CUT_MARK, ForgeContext, compact, digest, unchecked
from loopwarden.tracking.forge.jobs import by_name, name_in
from loopwarden.tracking.forge.selection import matches
from loopwarden.tracking.progress import Trend
from loopwarden.tracking.records import (
    FailedIteration,
    Outage,
    PendingChecks,
    RedStreak,
    SharedFailure,
    TimeOnFailure,
)

_EXCUSES: dict[FailureCause, Literal["inherited", "known"]] = {
    FailureCause.SHARED: "inherited",
    FailureCause.INHERITED: "inherited",
    FailureCause.KNOWN: "known",
}
_ROOM_FOR_FAILURE = 2500


class HeadResults(NamedTuple):
    failed: list[FailedJob]
    own: HeadFailure | None
    """What fails by the head's own fault."""


def assess(context: ForgeContext, head: Head) -> HeadResults:
    state = context.state
    if context.is_off(Finding(rule="tamper")):
        state.streak.tampering = []
    failed = failed_jobs(context, head)
    results = HeadResults(failed, own_failure(failed))
    was_green = head.colour == "green" and head.passes
    _set_colour(context, head, failed)
    if head.settled:
        if context.is_pull:
            outages = {each.keys[-1] for each in failed if each.cause is FailureCause.INFRASTRUCTURE}
            context.pull.outage = digest(sorted(outages)) if outages else None
        if head.diff_asked is not None:
            head.diff_missing = f"it did not come within {context.limits.forge.log_seconds:g} seconds"
        no_fault = not head.is_at_fault and _has_passed(context, head, failed)
        head.passes = no_fault and _is_true_pass(context, head, failed)
        turned_green = head.passes and not head.excuse and not was_green
        if turned_green and (state.was_red or state.event_finding.rule == "waiting"):
            state.event_finding = Finding()
        if head.is_at_fault and not head.predates_recovery:
            _note_red_head(context, head, results)
        _request_reruns(context, head, failed)
        if context.is_pull:
            context.pull.failed = (context.pull.failed or context.now) if results.own else None
            context.pull.signature = results.own.signature if results.own else None
    return results


def green_summary(head: Head) -> str:
    green = f"CI is green on {head.sha[:7]}"
    return f"{green}, but the push is {unchecked(head.diff_missing)}" if head.diff_missing else green


def note_pending_jobs(context: ForgeContext, head: Head) -> None:
    if since := _pending_since(context, head):
        context.note(PendingChecks(since))


def next_deadline(context: ForgeContext, head: Head, failed: list[FailedJob]) -> float | None:
    moments = [
        *_give_up_times(context, head, failed),
        *(since + context.limits.waiting_minutes * 60 for since in _pending_since(context, head).values()),
        failure_notice.due(context, head, failed) or 0,
    ]
    return min((moment for moment in moments if moment > context.now), default=None)


def _note_red_head(context: ForgeContext, head: Head, results: HeadResults) -> None:
    streak, failure, evidence = context.state.streak, results.own, evidence_of(results.failed)
    if not context.is_pull:
        context.note(RedStreak(streak.red + 1, evidence))
        return
    if failure is None:
        if not _is_escalated_elsewhere(context):
            context.note(Outage(streaks.count_outages(streak, results.failed), evidence))
        return
    streaks.drop_harmless_tampering(streak, failure)
    if head.by_person:
        return
    trend = streaks.trend_of(streak, head, failure)
    iteration = FailedIteration("head", streak.red + 1, streaks.max_heads(context), evidence, trend=trend)
    if trend is not Trend.BETTER:
        iteration = iteration._replace(
            failure=failure.signature,
            earlier=streak.signatures,
            result=streaks.measure_of(failure),
            best=streaks.measure_of(streak.best or failure),
            files_touched=[*streak.files, head.files or 0],
        )
        context.note(TimeOnFailure(streak.seconds, evidence))
    context.note(iteration)
    if failure.signature and context.state.author:
        earlier = [
            number
            for number, pull in context.repository.pulls.items()
            if number < (context.name.number or 0)
            and (pull.author, pull.signature) == (context.state.author, failure.signature)
            and pull.chain
            and context.remembers(pull.failed)
        ]
        context.note(SharedFailure(sorted(earlier), evidence))


def _is_escalated_elsewhere(context: ForgeContext) -> bool:
    """True if a person has been called to another open pull request because of the same outage."""
    others = [
        context.sibling(number).loop
        for number, pull in context.repository.pulls.items()
        if pull.outage and pull.outage == context.pull.outage and not pull.closed
    ]
    escalated = [loop for loop in others if loop.standing.rule == "infrastructure"]
    return any(loop is not context.loop and context.remembers(loop.since) for loop in escalated)


def _set_colour(context: ForgeContext, head: Head, failed: list[FailedJob]) -> None:
    """A head is red as soon as one job fails, but green only when it has settled."""
    loop, recovered = context.loop, recovered_jobs(context, head)
    running = not head.jobs or any(map(_is_running, head.current.values()))
    head.settled = not running and all(
        moment <= context.now for moment in _give_up_times(context, head, failed)
    )
    if failed and head.red_since is None:
        head.red_since = context.now
    head.excuse = _EXCUSES.get(failed[0].cause) if failed else None
    passed = head.settled and _has_passed(context, head, failed)
    head.colour = "red" if failed else "green" if passed else "pending"
    head.passes &= not head.is_at_fault
    causes = {each.cause for each in (*failed, *recovered)}
    is_iteration = not head.by_person and bool(causes & {FailureCause.OWN, FailureCause.FLAKY})
    loop.iterations += is_iteration - head.counted
    head.counted = is_iteration
    if head.colour != "pending":
        loop.failure = _as_triage(failed) if failed and head.excuse != "known" else None
    if head.is_at_fault or head.excuse == "inherited":
        context.state.was_red = context.state.was_red or head.announced or is_iteration or head.settled


def _has_passed(context: ForgeContext, head: Head, failed: list[FailedJob]) -> bool:
    """A head is not green if it has no checks, or if its whole run or the failing job was cancelled."""
    last, jobs = context.state.streak.last, head.current.values()
    cancelled = {
        name for name, each in by_name(head).items() if all(job.result == "cancelled" for job in each)
    }
    # A workflow that was skipped as a whole says nothing about the others.
    begun = {None, *(job.suite for job in jobs if job.result == "pass")}
    summaries = {
        job.result for job in jobs if job.summary and (job.result != "cancelled" or job.suite in begun)
    }
    if summaries == {"cancelled"} or (last and cancelled.intersection(last.jobs)):
        return False
    ran = bool(failed) or any(job.result == "pass" for job in jobs)
    return ran and not _missing_checks(context, head)


def _is_true_pass(context: ForgeContext, head: Head, failed: list[FailedJob]) -> bool:
    """A head can be green without a job that never started, but only the job that failed can lift a stop."""
    streak = context.state.streak
    if streak.last and streak.last.stage:
        reached = STAGES.index(streak.last.stage)
        stages = [each.evidence.stage for each in failed if name_in(each.slot) in streak.last.jobs]
        if any(stage and STAGES.index(stage) < reached for stage in stages):
            return False
    return streaks.failing_jobs_ran(streak, head) or not (
        context.is_pull and context.state.earlier_finding.verdict.halts
    )


def _is_running(job: CiJob) -> bool:
    """A summary can stay pending for ever, and a late event can look like a re-run, so neither counts."""
    is_awaited = job.blocked or not job.summary
    return job.pending is not None and is_awaited and (job.result is None or job.newest is not None)


def _missing_checks(context: ForgeContext, head: Head) -> list[str]:
    if head.overflowed or not context.is_pull:
        return []
    names = [job.name for job in head.jobs.values() if job.result or job.pending is not None]
    return [wanted for wanted in context.limits.forge.required_checks if not _has_reported(wanted, names)]


def _has_reported(wanted: str, names: list[str]) -> bool:
    """A long name is stored shortened, so only its start is compared."""
    cut = [name.partition(CUT_MARK)[0].lower() for name in names if CUT_MARK in name]
    start = wanted.lower().partition("*")[0]
    return matches((wanted,), *names) or any(start.startswith(name) or name.startswith(start) for name in cut)


def _give_up_times(context: ForgeContext, head: Head, failed: list[FailedJob]) -> Iterator[float]:
    """Yield the times at which the head stops waiting for a job, a log or its diff."""
    limits = context.limits.forge
    unsure = any(job.pending is not None for job in head.current.values())
    if head.jobs and (head.expected or head.overflowed or unsure or _missing_checks(context, head)):
        yield head.last_result + limits.quiet_minutes * 60
    if context.state.queue:
        yield from (each.job.unread + limits.log_seconds for each in failed if each.job.unread is not None)
    if head.diff_asked is not None:
        yield head.diff_asked + limits.log_seconds


def _pending_since(context: ForgeContext, head: Head) -> dict[str, float]:
    """Say since when each job has been awaited. A ``resume`` restarts the wait through ``head.since``."""
    if not context.state.strict:
        return {}
    running = (job for job in head.current.values() if _is_running(job))
    since = {job.name: max(float(job.pending or 0), head.since) for job in running}
    return since | dict.fromkeys(_missing_checks(context, head), head.since)


def _request_reruns(context: ForgeContext, head: Head, failed: list[FailedJob]) -> None:
    """Re-run each failed run once, unless the head has a fault of its own and needs a push anyway."""
    if failed and failed[0].cause is FailureCause.OWN:
        return
    for each in failed:
        job, origin = each.job, head.origins.get(each.slot)
        allowed = job.reruns < min(context.limits.forge.reruns, len(job.failed))
        if origin and allowed and each.cause in (FailureCause.INFRASTRUCTURE, FailureCause.FLAKY):
            task = Rerun(
                loop=context.loop.name,
                sha=head.sha,
                name=origin.name,
                job=origin.job,
                run=origin.run,
                suite=job.suite,
            )
            if context.request(task):
                job.reruns = len(job.failed)


def _as_triage(failed: list[FailedJob]) -> Triage:
    """Join the failures of the first cause, over all jobs, for the loop's status and report."""
    named = {failure.id: failure for each in with_first_cause(failed) for failure in each.main_failures}
    unnamed = max(
        (each.evidence.failed or 0) - len(each.evidence.failures) for each in with_first_cause(failed)
    )
    count = len(named) + max(0, unnamed)
    whole = replace(failed[0].evidence, result="fail", failures=list(named.values()), failed=count)
    if failed[0].cause is FailureCause.FLAKY:
        whole.category = "flaky"
    return compact(whole, _ROOM_FOR_FAILURE)
