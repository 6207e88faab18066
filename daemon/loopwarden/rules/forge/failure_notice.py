"""The one notice of a red head: what fails, and whose fault it is."""

from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import Head
from loopwarden.model.notices import Kind
from loopwarden.rules.forge.advice import what_fails
from loopwarden.rules.forge.blame import Blamed, FailureCause, marks, own_failure
from loopwarden.rules.forge.bounds import key
from loopwarden.rules.forge.case import ForgeContext

_NAMED_JOBS = 3
_KINDS = {
    FailureCause.INFRASTRUCTURE: "an infrastructure failure, not the code's",
    FailureCause.FLAKY: "a flaky failure, which has passed on a re-run before",
    FailureCause.INHERITED: "inherited from the base branch, which fails in the same way",
}
_ADVICE = {
    FailureCause.OWN: "Reproduce the failure, and fix its cause before the next push.",
    FailureCause.INFRASTRUCTURE: "Do not change the code for this: re-run the job.",
    FailureCause.FLAKY: "Re-run the job before you change anything.",
    FailureCause.INHERITED: "It does not count against this pull request. Update it once the base is mended.",
}


def due(case: ForgeContext, head: Head, failed: list[Blamed]) -> float | None:
    """When it goes out: at once if the logs are in, and else when they are given up."""
    if head.told or head.red_since is None or not failed or failed[0].cause is FailureCause.KNOWN:
        return None
    unread = any(each.job.unread is not None for each in failed)
    return head.red_since + case.limits.log_seconds if unread else case.now


def publish(case: ForgeContext, head: Head, failed: list[Blamed]) -> None:
    moment = due(case, head, failed)
    if moment is None or moment > case.now:
        return
    cause, streak = failed[0].cause, case.state.streak
    blamed = [each for each in failed if each.cause is cause]
    if cause is FailureCause.INHERITED:
        # Told once, and without using up the head's notice: a job may yet fail by its own fault.
        inherited = key(sorted({mark for each in blamed for mark in marks(each)[:1]}))
        if case.state.inherited == inherited:
            return
        case.state.inherited = inherited
    else:
        head.told = True
    failure = own_failure(failed)
    if failure is None:
        kind = _KINDS[cause]
    elif failure.signature is None:
        kind = "no log says why"
    elif streak.last and failure.signature == streak.last.signature:
        kind = "the same failure as last time"
    elif streak.last and failure.tests and set(failure.tests) <= set(streak.last.tests):
        kind = "it also failed last time, though not in quite this way"
    else:
        kind = "a new failure"
    summary = f"{_jobs(blamed)} failed on {head.sha[:7]}: {kind}{_besides(failed)}"
    evidence = (*what_fails(failed), *_excerpt(blamed), *_no_log(case, head, blamed))
    url = next((origin.url for each in blamed if (origin := head.origins.get(each.key)) and origin.url), None)
    advice = "loopwarden is re-running the job." if _is_rerun(case, cause) else _ADVICE[cause]
    case.step.notify(case.loop, Kind.FAILURE, Finding(summary=summary, evidence=evidence, next=advice), url)


def _jobs(blamed: list[Blamed]) -> str:
    names = list(dict.fromkeys(" ".join(each.job.name.split()) for each in blamed))
    more = len(names) - _NAMED_JOBS
    return ", ".join(names[:_NAMED_JOBS]) + (f" and {more} more jobs" if more > 0 else "")


def _besides(failed: list[Blamed]) -> str:
    causes = {cause for each in failed for cause in (each.cause, *each.failures)} - {failed[0].cause}
    return f" (other failures are {' or '.join(sorted(causes))})" if causes else ""


def _excerpt(blamed: list[Blamed]) -> list[str]:
    return [each.evidence.excerpt for each in blamed if each.evidence.excerpt][:1]


def _no_log(case: ForgeContext, head: Head, blamed: list[Blamed]) -> list[str]:
    for each in blamed:
        origin = head.origins.get(each.key)
        if origin and origin.missing:
            return [f"There is no log of {each.job.name}: {origin.missing}"]
        if each.job.unread is not None:
            return [f"No log of {each.job.name} came within {case.limits.log_seconds:g} seconds."]
    return []


def _is_rerun(case: ForgeContext, cause: FailureCause) -> bool:
    return bool(case.limits.reruns and case.state.queue) and cause in (
        FailureCause.INFRASTRUCTURE,
        FailureCause.FLAKY,
    )
