"""A head's failure against the best since the pull request was last green."""

from loopwarden.model.episode import Measure
from loopwarden.model.forge_state import Failure, Head, Streak
from loopwarden.rules.progress import Trend, compare


def gain(failure: Failure, best: Failure | None) -> int:
    """Above zero for better, below for worse, and zero for the same or merely different."""
    if best is None:
        return 0
    if bool(failure.signature) != bool(best.signature):
        return int(set(failure.jobs) < set(best.jobs))
    trend = compare(_measure(failure), _measure(best))
    if trend is Trend.SAME:
        return int(set(failure.jobs) < set(best.jobs))
    return 1 if trend is Trend.BETTER else -1


def _measure(failure: Failure) -> Measure:
    return Measure(failure.stage, failure.count if failure.signature else None, failure.passed, failure.score)


def is_progress(streak: Streak, head: Head, failure: Failure) -> bool:
    """Less red counts only if what was failing has run, and was not hidden."""
    return gain(failure, streak.best) > 0 and all_ran(streak, head) and not streak.tampering


def all_ran(streak: Streak, head: Head) -> bool:
    """Every job that failed last time has passed or failed on this head, for a reason of the code's."""
    for name in streak.last.jobs if streak.last else ():
        job = head.jobs.get(name)
        if job is None and head.crowded:
            continue
        if job is None or job.result not in ("pass", "fail") or (job.result == "fail" and job.outages):
            return False
    return True
