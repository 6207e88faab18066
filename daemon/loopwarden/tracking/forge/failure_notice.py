"""Publishes the one notice of a red head, which says what fails and whose fault it is."""

from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import Head, HeadFailure
from loopwarden.model.notices import Kind
from loopwarden.tracking.forge.blame import (
    FailedJob,
    FailureCause,
    evidence_of,
    own_failure,
    with_first_cause,
)
from loopwarden.tracking.forge.context import ForgeContext, digest

_NAMED_JOBS = 3
_DESCRIPTIONS = {
    FailureCause.INFRASTRUCTURE: "an infrastructure failure, not the code's",
    FailureCause.FLAKY: "a flaky failure, which has passed on a re-run before",
    FailureCause.SHARED: "several other pull requests fail in the same way",
    FailureCause.INHERITED: "inherited from the base branch, which fails in the same way",
}
_ADVICE = {
    FailureCause.OWN: "Reproduce the failure, and fix its cause before the next push.",
    FailureCause.INFRASTRUCTURE: "Do not change the code for this: re-run the job.",
    FailureCause.FLAKY: "Re-run the job before you change anything.",
    FailureCause.SHARED: "It does not count against this pull request. A person has been told.",
    FailureCause.INHERITED: "It does not count against this pull request. Update it once the base is mended.",
}


def due(context: ForgeContext, head: Head, failed: list[FailedJob]) -> float | None:
    """Say when the notice goes out: at once if the logs have arrived, or else when the wait for them ends."""
    if head.announced or head.red_since is None or not failed or failed[0].cause is FailureCause.KNOWN:
        return None
    if head.excuse and not head.settled:
        return None  # Another job may still fail by the head's own fault.
    # If only a summary has failed, the job that made it fail has yet to be reported.
    unread = any(each.job.unread is not None or each.job.sums_up for each in failed)
    return head.red_since + context.limits.forge.log_seconds if unread else context.now


def publish(context: ForgeContext, head: Head, failed: list[FailedJob]) -> None:
    moment = due(context, head, failed)
    if moment is None or moment > context.now:
        return
    state, cause, main = context.state, failed[0].cause, with_first_cause(failed)
    if head.excuse:
        # This is said once for all heads, and does not use up this head's notice.
        inherited = digest(sorted({each.keys[0] for each in main}))
        if state.inherited == inherited:
            return
        state.inherited = inherited
    else:
        head.announced = True
    summary = f"{_job_names(main)} failed on {head.sha[:7]}: {_describe(state.streak.last, head, failed)}"
    if others := {other for each in failed for other in (each.cause, *each.failures)} - {cause}:
        summary += f" (other failures are {' or '.join(sorted(others))})"
    excerpts = [each.evidence.excerpt for each in main if each.evidence.excerpt]
    evidence = (*evidence_of(failed), *excerpts[:1], *_missing_log(context, head, main))
    url = next((origin.url for each in main if (origin := head.origins.get(each.slot)) and origin.url), None)
    reruns = (
        context.limits.forge.reruns
        and state.queue
        and cause in (FailureCause.INFRASTRUCTURE, FailureCause.FLAKY)
    )
    advice = "loopwarden is re-running the job." if reruns else _ADVICE[cause]
    context.notify(context.loop, Kind.FAILURE, Finding(summary=summary, evidence=evidence, next=advice), url)


def _describe(last: HeadFailure | None, head: Head, failed: list[FailedJob]) -> str:
    if (failure := own_failure(failed)) is None:
        return _DESCRIPTIONS[failed[0].cause]
    if failure.signature is None:
        return "no log says why"
    if last and failure.signature == last.signature:
        return "the same failure as last time"
    if last and failure.tests and set(failure.tests) <= set(last.tests):
        # Once its other jobs have reported, the head may turn out to fail just as the last one did.
        return "it also failed last time" + (", though not in quite this way" if head.settled else "")
    return "a new failure"


def _job_names(failed: list[FailedJob]) -> str:
    names = list(dict.fromkeys(" ".join(each.job.name.split()) for each in failed))
    more = len(names) - _NAMED_JOBS
    return ", ".join(names[:_NAMED_JOBS]) + (f" and {more} more jobs" if more > 0 else "")


def _missing_log(context: ForgeContext, head: Head, failed: list[FailedJob]) -> list[str]:
    for each in failed:
        origin = head.origins.get(each.slot)
        if origin and origin.missing:
            return [f"There is no log of {each.job.name}: {origin.missing}"]
        if each.job.unread is not None:
            return [f"No log of {each.job.name} came within {context.limits.forge.log_seconds:g} seconds."]
    return []
