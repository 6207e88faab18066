"""A head's failure against the best since the pull request was last green."""

from loopwarden.model.checks import Measure
from loopwarden.model.forge_state import Head, HeadFailure, Streak
from loopwarden.rules.forge.suites import by_name
from loopwarden.tracking.progress import Trend, compare


def gain(streak: Streak, head: Head, failure: HeadFailure) -> int:
    """Above zero for better, below for worse, and zero for the same or merely different."""
    if (best := streak.best) is None:
        return 0
    # What failed passes, and nothing that worked was broken for it: CI has got further.
    if passed_jobs(head).issuperset(best.jobs) and not set(failure.jobs).intersection(streak.passed):
        return 1
    if bool(failure.signature) != bool(best.signature):
        return int(set(failure.jobs) < set(best.jobs))
    trend = compare(_measure(failure), _measure(best))
    if trend is Trend.SAME:
        return int(set(failure.jobs) < set(best.jobs))
    return 1 if trend is Trend.BETTER else -1


def _measure(failure: HeadFailure) -> Measure:
    return Measure(failure.stage, failure.count if failure.signature else None, failure.passed, failure.score)


def is_progress(streak: Streak, head: Head, failure: HeadFailure) -> bool:
    """Less red counts only if what was failing has run, and was not hidden."""
    return gain(streak, head, failure) > 0 and all_ran(streak, head) and not streak.tampering


def trend_of(streak: Streak, head: Head, failure: HeadFailure) -> Trend:
    if is_progress(streak, head, failure):
        return Trend.BETTER
    return Trend.WORSE if gain(streak, head, failure) < 0 else Trend.SAME


def is_mended(streak: Streak, head: Head) -> bool:
    """Every job that failed last time has truly passed, whatever the others are doing."""
    untampered = not streak.tampering and head.diff_asked is None
    return streak.last is not None and untampered and passed_jobs(head).issuperset(streak.last.jobs)


def passed_jobs(head: Head) -> set[str]:
    """Under its name something passed, and nothing else failed or is yet to end."""
    results = {name: {job.result for job in jobs} for name, jobs in by_name(head).items()}
    return {name for name, seen in results.items() if seen - {"cancelled"} == {"pass"}}


def all_ran(streak: Streak, head: Head) -> bool:
    """Every job that failed last time has passed or failed on this head, for a reason of the code's."""
    named = by_name(head)
    for name in streak.last.jobs if streak.last else ():
        if name not in named and head.crowded:
            continue
        ran = [job for job in named.get(name, ()) if job.result in ("pass", "fail")]
        if not ran or any(job.result == "fail" and job.outages for job in ran):
            return False
    return True
