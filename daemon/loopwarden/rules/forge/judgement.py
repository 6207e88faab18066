"""Where a forge loop stands, worked out afresh from its head and the heads before it.

Nothing about the head is final until another replaces it, so results may come in any order.
"""

from msgspec.structs import replace

from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import Head, HeadFailure
from loopwarden.model.notices import Kind
from loopwarden.model.outcomes import Verdict
from loopwarden.model.triage import STAGES, Triage
from loopwarden.rules.forge import (
    blast_radius,
    degradation,
    duration,
    failure_notice,
    flakes,
    infrastructure,
    max_iterations,
    oscillation,
    readiness,
    respawn,
    same_failure,
    still_red,
    tamper,
    waiting,
)
from loopwarden.rules.forge.advice import what_fails
from loopwarden.rules.forge.blame import Blamed, FailureCause, failed_jobs, own_failure
from loopwarden.rules.forge.bounds import compact
from loopwarden.rules.forge.case import ForgeContext
from loopwarden.rules.forge.progress import all_ran, is_progress, trend_of
from loopwarden.rules.forge.recovery import after_recoveries
from loopwarden.rules.forge.suites import by_name, name_in

_NOT_ITS_FAULT = (FailureCause.INHERITED, FailureCause.KNOWN)
_ROOM_FOR_FAILURE = 2500


def judge(case: ForgeContext) -> None:
    head = case.state.head
    case.loop.deadline = None
    if head is None:
        _stand(case, Finding())
        return
    if not case.heeds(tamper.RULE):
        case.state.streak.tampering = []
    failed = failed_jobs(case, head)
    failure = own_failure(failed)
    _observe(case, head, failed)
    passed_before = head.passes
    if head.settled:
        head.passes = head.colour == "green" and _is_a_pass(case, head, failed)
        head.finding = _finding(case, head, failed, failure)
        flakes.rerun(case, head, failed)
        if case.is_pull:
            respawn.note(case, failure)
    if head.passes and not passed_before and (case.state.was_red or case.state.raised.rule == waiting.RULE):
        case.state.raised = Finding()
    case.raise_to(waiting.judge(case, head))
    if failure and case.state.streak.best and case.loop is case.step.loop:
        case.step.update.trend = trend_of(case.state.streak, head, failure)
    failure_notice.publish(case, head, failed)
    _stand(case, standing_of_checks(case, head, failure))
    moments = [
        *readiness.waits(case, head, failed),
        *waiting.deadlines(case, head).values(),
        failure_notice.due(case, head, failed) or 0,
    ]
    case.loop.deadline = min((moment for moment in moments if moment > case.now), default=None)


def standing_of_checks(case: ForgeContext, head: Head, failure: HeadFailure | None) -> Finding:
    """A true pass lifts what earlier heads brought, and progress lifts a warning."""
    carried, streak = case.state.carried, case.state.streak
    if head.passes and not streak.tampering:
        return Finding()
    improved = head.settled and failure is not None and is_progress(streak, head, failure)
    undone = carried.rule == tamper.RULE and not streak.tampering
    if carried.verdict is Verdict.WARN and (improved or undone or head.passes):
        carried = Finding()
    return case.gravest(tamper.judge(case, passes=head.passes), head.finding, carried)


def _observe(case: ForgeContext, head: Head, failed: list[Blamed]) -> None:
    """What is plain without waiting for the whole head."""
    loop, overruled = case.loop, flakes.overruled(case, head)
    flakes.learn(case, overruled)
    head.settled = readiness.is_settled(case, head, failed)
    if failed and head.red_since is None:
        head.red_since = case.now
    if failed and failed[0].cause not in _NOT_ITS_FAULT:
        head.colour, head.passes = "red", False
    else:
        head.colour = "green" if head.settled and _has_passed(case, head, failed) else "pending"
    counted = any(each.cause in (FailureCause.OWN, FailureCause.FLAKY) for each in (*failed, *overruled))
    loop.iterations += counted - head.counted
    head.counted = counted
    if head.colour == "red":
        loop.failure = _as_triage(failed)
        case.state.was_red = case.state.was_red or head.told or counted or head.settled
    elif head.colour == "green":
        loop.failure = None


def _has_passed(case: ForgeContext, head: Head, failed: list[Blamed]) -> bool:
    """No checks is not green, nor is a head whose whole run, or the job that was failing, got cancelled."""
    last = case.state.streak.last
    jobs = head.current.values()
    cancelled = {
        name for name, each in by_name(head).items() if all(job.result == "cancelled" for job in each)
    }
    # A workflow that was skipped whole says nothing of the others.
    begun = {None, *(job.suite for job in jobs if job.result == "pass")}
    summaries = {
        job.result for job in jobs if job.summary and (job.result != "cancelled" or job.suite in begun)
    }
    if summaries == {"cancelled"} or (last and cancelled.intersection(last.jobs)):
        return False
    ran = bool(failed) or any(job.result == "pass" for job in jobs)
    return ran and not readiness.missing_checks(case, head)


def _is_a_pass(case: ForgeContext, head: Head, failed: list[Blamed]) -> bool:
    """A job that never started is given up, but only the very job that was failing can lift a stop."""
    streak = case.state.streak
    if streak.last and streak.last.stage:
        reached = STAGES.index(streak.last.stage)
        stages = [each.evidence.stage for each in failed if name_in(each.key) in streak.last.jobs]
        if any(stage and STAGES.index(stage) < reached for stage in stages):
            return False
    return all_ran(streak, head) or not (case.is_pull and case.state.carried.verdict.halts)


def _finding(case: ForgeContext, head: Head, failed: list[Blamed], failure: HeadFailure | None) -> Finding:
    if head.colour != "red" or head.excused:
        return Finding()
    if not case.is_pull:
        finding = case.gravest(still_red.judge(case))
    elif failure is None:
        finding = case.gravest(infrastructure.judge(case, failed))
    else:
        streak = case.state.streak
        streak.tampering = tamper.hiding(streak, failure)
        stalls = None if is_progress(streak, head, failure) else _stall(case, head, failure)
        finding = case.gravest(
            max_iterations.judge(case, streak.red + 1), respawn.judge(case, failure), stalls
        )
    return replace(finding, evidence=what_fails(failed)) if finding.rule else finding


def _stall(case: ForgeContext, head: Head, failure: HeadFailure) -> Finding:
    finding = case.gravest(
        duration.judge(case),
        same_failure.judge(case, failure),
        oscillation.judge(case, failure),
        blast_radius.judge(case, head),
        degradation.judge(case, head, failure),
    )
    return after_recoveries(case, finding, case.state.streak.recoveries)


def _stand(case: ForgeContext, checks: Finding) -> None:
    loop, state, head = case.loop, case.state, case.state.head
    finding = (
        case.gravest(checks, state.reviews.finding, state.raised)
        if state.strict or not case.is_pull
        else Finding()
    )
    resolved = state.was_red and head is not None and head.passes and not state.streak.tampering
    if head and resolved:
        state.was_red = False
        green = Finding(summary=f"CI is green on {head.sha[:7]}")
        if finding.verdict is Verdict.OK:
            finding = green
        if finding.verdict is case.step.before[loop.name][1]:
            case.step.notify(loop, Kind.RESOLVED, green)
    elif finding.verdict is Verdict.OK:
        lifted = Finding(summary=f"the {loop.standing.rule} rule no longer applies")
        finding = lifted if loop.standing.rule else loop.standing
    loop.standing = finding


def _as_triage(failed: list[Blamed]) -> Triage:
    """The head's failure for those who read the loop: that of its first cause, over all jobs."""
    first = failed[0]
    same = [each for each in failed if each.cause is first.cause]
    named = {each.id: each for job in same for each in job.failures.get(first.cause) or job.evidence.failures}
    whole = replace(first.evidence, result="fail", failures=list(named.values()))
    if first.cause is FailureCause.FLAKY:
        whole.category = "flaky"
    return compact(whole, _ROOM_FOR_FAILURE)
