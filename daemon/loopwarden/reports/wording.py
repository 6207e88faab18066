"""Parts of a package in plain words. What they give is not yet quoted."""

from datetime import datetime

from loopwarden.evidence.quoting import listed
from loopwarden.evidence.text import one_line
from loopwarden.model.names import short
from loopwarden.model.report import Report, ReportAttempt, ReportFailure, Solution
from loopwarden.reports.runs import REVIEW

_TRENDS = {"better": "best so far", "same": "no better", "worse": "worse than the best"}
_NAMED = 8


def clock(time: datetime) -> str:
    try:
        return time.astimezone().strftime("%a %Y-%m-%d %H:%M %Z")
    except (OverflowError, ValueError):
        return time.isoformat()


def result_of(attempt: ReportAttempt) -> str:
    """``2 failing, 10 passing (no better)``."""
    if attempt.result is None:
        return "not checked"
    if attempt.failure and attempt.failure.category == "infrastructure":
        return "an infrastructure failure"
    words = [{"pass": "passes", "fail": "fails", "partial": "partly works"}[attempt.result]]
    if attempt.failure and attempt.failure.tool == REVIEW:
        return "changes requested"
    if attempt.failure and attempt.failure.refused:
        return "passes, but that was refused"
    if attempt.failing:
        built = attempt.failure is None or attempt.failure.stage in ("test", None)
        words = [f"{attempt.failing} failing" + ("" if built else " before any test ran")]
        words += [f"{attempt.passed} passing"] if attempt.passed else []
    words += [] if attempt.score is None else [f"score {attempt.score:g}"]
    if attempt.tampering:
        return f"{', '.join(words)} (with a weakened check)"
    trend = f" ({_TRENDS[attempt.trend]})" if attempt.trend and attempt.result != "pass" else ""
    return ", ".join(words) + trend


def change_of(attempt: ReportAttempt) -> str:
    if attempt.files:
        return listed(attempt.files, 3)
    return f"commit {attempt.sha[:7]}" if attempt.sha and not attempt.account else "none seen"


def failure_lines(failure: ReportFailure, most: int = _NAMED) -> str:
    if failure.tool is None:
        lines = [each.message or each.id for each in failure.failures[:most]]
    else:
        lines = [f"{each.id}: {each.message}".removesuffix(": ") for each in failure.failures[:most]]
    lines = [one_line(line, 300) for line in lines]
    more = max(len(failure.failures), (failure.count or 0) * (failure.stage == "test")) - len(lines)
    return "\n".join([*lines, f"and {more} more"] if lines and more > 0 else lines)


def beyond(evidence: list[str], failure: ReportFailure | None) -> list[str]:
    """The passages that do not merely repeat the failure."""
    if failure is None:
        return evidence
    names = tuple(each.id[:100] for each in failure.failures)
    return [each for each in evidence if not each.startswith(names) and each[:100] not in failure.excerpt]


def solution_lines(solution: Solution) -> str:
    parts = {
        "Solution": solution.text,
        "Why earlier attempts failed": solution.why,
        "Prevention": solution.prevention,
    }
    return "\n".join(f"{label}: {text}" for label, text in parts.items() if text)


def hints_in(package: Report) -> list[str]:
    answers = [f"{each.collaborator} advised: {each.answer}" for each in package.consultations if each.answer]
    earlier = [f"For {each.likeness}:\n{solution_lines(each.solution)}" for each in package.seen_before]
    return [*answers[-1:], *earlier]


def origin_of(solution: Solution) -> str:
    state = "with the check passing" if solution.confirmed else "not confirmed by a check"
    by = f" by {solution.by}" if solution.by else ""
    return f"recorded{by} for {short(solution.loop)} on {solution.time:%Y-%m-%d}, {state}"
