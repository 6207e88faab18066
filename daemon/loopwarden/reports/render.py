"""Renders a report as Markdown for a person, and as a prompt for a model.

In the Markdown, all text that loopwarden did not write goes through ``fenced``, ``code`` or ``prose``. In the
prompt, such text stands only inside ``fenced`` blocks. The filters in this module do not quote their results.
"""

import re
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING

from msgspec.structs import asdict

from loopwarden.evidence.quoting import abridged, code, duration, fenced, listed, prose
from loopwarden.evidence.text import one_line, plural
from loopwarden.model.history import REVIEW
from loopwarden.model.names import short
from loopwarden.model.report import Report, ReportAttempt, ReportFailure, Solution

if TYPE_CHECKING:
    from jinja2 import Environment

_RESULTS = {"pass": "passes", "fail": "fails", "partial": "partly works"}
_TRENDS = {"better": "best so far", "same": "no better", "worse": "worse than the best"}
_FENCE_OR_BLANK_LINES = re.compile(r"^(`{3,})\w*\n.*?^\1$|\n{3,}", re.MULTILINE | re.DOTALL)


def as_markdown(report: Report) -> str:
    return markdown_and_prompt(report)[0]


def markdown_and_prompt(report: Report) -> tuple[str, str]:
    """The Markdown contains the prompt, so the prompt comes at no extra cost."""
    prompt = as_prompt(report)
    return _render("report.md.jinja", report, prompt=prompt), prompt


def as_prompt(report: Report) -> str:
    return _render("prompt.md.jinja", report)


def hints_in(report: Report) -> list[str]:
    """The latest advice of a collaborator, and the earlier solutions, for the prompt of a fresh agent."""
    answers = [f"{each.collaborator} advised: {each.answer}" for each in report.consultations if each.answer]
    earlier = [f"For {each.likeness}:\n{solution_lines(each.solution)}" for each in report.seen_before]
    return [*answers[-1:], *earlier]


def _render(template: str, report: Report, **more: str) -> str:
    text = _environment().get_template(template).render(asdict(report) | more)
    # A section that is left out leaves its blank lines behind. Blank lines inside a fence are quoted text.
    return _FENCE_OR_BLANK_LINES.sub(lambda found: found[0] if found[1] else "\n\n", text).strip() + "\n"


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("loopwarden.reports"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    text_filters = (abridged, code, duration, fenced, listed, local_time, plural, prose)
    attempt_filters = (change_of, with_remarks, result_of, trimming_note)
    failure_filters = (beyond_failure, failure_lines, origin_of, solution_lines)
    for function in (*text_filters, *attempt_filters, *failure_filters):
        environment.filters[function.__name__] = function
    return environment


def local_time(time: datetime) -> str:
    try:
        return time.astimezone().strftime("%a %Y-%m-%d %H:%M %Z")
    except (OverflowError, ValueError):
        return time.isoformat()


def change_of(attempt: ReportAttempt) -> str:
    """Empty for an attempt that changed nothing, which ``with_remarks`` reports."""
    if attempt.work or attempt.unchanged:
        return attempt.work or ""
    if attempt.files:
        return listed(attempt.files, 3)
    return f"commit {attempt.sha[:7]}" if attempt.sha and not attempt.account else "none seen"


def with_remarks(change: str, attempt: ReportAttempt) -> str:
    remarks = {"changed nothing": attempt.unchanged, "the agent timed out": attempt.timed_out}
    return "; ".join(filter(None, [change, *(text for text, holds in remarks.items() if holds)]))


def result_of(attempt: ReportAttempt) -> str:
    """For example, ``2 failing, 10 passing (no better)``."""
    failure = attempt.failure
    if attempt.result is None:
        return "not checked"
    if attempt.work and attempt.result == "fail":
        return "the work is not finished"
    if failure and failure.category == "infrastructure":
        return "an infrastructure failure"
    if failure and failure.tool == REVIEW:
        return "changes requested"
    if failure and failure.refused:
        return "passes, but that was refused"
    words = [_RESULTS[attempt.result]]
    if attempt.not_rerun:
        words = [f"{attempt.failing or 'a check'} still failing, not run again"]
    elif attempt.failing:
        tests_ran = failure is None or failure.stage in ("test", None)
        words = [f"{attempt.failing} failing" + ("" if tests_ran else " before any test ran")]
        words += [f"{attempt.passed} passing"] if attempt.passed else []
    words += [] if attempt.score is None else [f"score {attempt.score:.15g}"]
    if attempt.tampering:
        return f"{', '.join(words)} (with a weakened check)"
    trend = f" ({_TRENDS[attempt.trend]})" if attempt.trend and attempt.result != "pass" else ""
    return ", ".join(words) + trend


def trimming_note(attempts: list[ReportAttempt], count: int, noun: str = "attempt") -> str:
    """Say which of the ``count`` attempts have left the history."""
    gone = attempts[0].number - 1 if attempts else count
    sentences = ["Earlier ones are no longer in the history." if attempts else "The history was trimmed."]
    if gone:
        subject = f"{noun}s 1 to {gone} are" if gone > 1 else f"{noun} 1 is"
        sentences.append(f"{subject.capitalize()} no longer kept.")
    if attempts:
        sentences.append(f"This report covers only what is left, and {noun} {gone + 1} may be incomplete.")
    return " ".join(sentences)


def failure_lines(failure: ReportFailure, most: int = 8) -> str:
    if failure.tool is None:
        lines = [each.message or each.id for each in failure.failures[:most]]
    else:
        lines = [f"{each.id}: {each.message}".removesuffix(": ") for each in failure.failures[:most]]
    lines = [one_line(line, 300) for line in lines]
    more = max(len(failure.failures), (failure.count or 0) * (failure.stage == "test")) - len(lines)
    return "\n".join([*lines, f"and {more} more"] if lines and more > 0 else lines)


def beyond_failure(evidence: list[str], failure: ReportFailure | None) -> list[str]:
    """The passages of the evidence that do not merely repeat the failure."""
    if failure is None:
        return evidence
    ids = tuple(each.id[:100] for each in failure.failures)
    return [each for each in evidence if not each.startswith(ids) and each[:100] not in failure.excerpt]


def solution_lines(solution: Solution) -> str:
    parts = {
        "Solution": solution.text,
        "Why earlier attempts failed": solution.why,
        "Prevention": solution.prevention,
    }
    return "\n".join(f"{label}: {text}" for label, text in parts.items() if text)


def origin_of(solution: Solution) -> str:
    state = "with the check passing" if solution.confirmed else "not confirmed by a check"
    by = f" by {solution.by}" if solution.by else ""
    return f"recorded{by} for {short(solution.loop)} on {solution.time:%Y-%m-%d}, {state}"
