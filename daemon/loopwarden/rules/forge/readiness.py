"""Whether a head has said all that it is going to."""

from collections.abc import Iterator

from loopwarden.model.forge_state import CheckState, Head
from loopwarden.rules.forge.blame import Blamed
from loopwarden.rules.forge.case import ForgeContext
from loopwarden.rules.forge.selection import matches


def is_running(job: CheckState) -> bool:
    """Surely so. A summary can stay pending for ever, and a re-run with no number may be a late delivery."""
    return job.pending is not None and not job.summary and (job.result is None or job.newest is not None)


def missing_checks(case: ForgeContext, head: Head) -> list[str]:
    names = [job.name for job in head.jobs.values() if job.result or job.pending is not None]
    if head.crowded or not case.is_pull:
        return []
    return [wanted for wanted in case.limits.required_checks if not _reported(wanted, names)]


def is_settled(case: ForgeContext, head: Head, failed: list[Blamed]) -> bool:
    if not head.jobs or any(map(is_running, head.current.values())):
        return False
    return all(moment <= case.now for moment in waits(case, head, failed))


def waits(case: ForgeContext, head: Head, failed: list[Blamed]) -> Iterator[float]:
    """The moments at which it gives up on a job, a log or its diff."""
    unsure = any(job.pending is not None for job in head.current.values())
    if head.jobs and (head.expected or head.crowded or unsure or missing_checks(case, head)):
        yield head.heard + case.limits.quiet_minutes * 60
    if case.state.queue:
        yield from (
            each.job.unread + case.limits.log_seconds for each in failed if each.job.unread is not None
        )
    if head.diff_asked is not None:
        yield head.diff_asked + case.limits.log_seconds


def _reported(wanted: str, names: list[str]) -> bool:
    """A long name is kept cut, so it is compared as far as it goes."""
    cut = [name.partition("…#")[0].lower() for name in names if "…#" in name]
    start = wanted.lower().partition("*")[0]
    return matches((wanted,), *names) or any(start.startswith(name) or name.startswith(start) for name in cut)
