"""Elixir's ExUnit."""

from loopwarden.evidence.parsers import Reading, each, failures, out_of, tally

MARKS = (" tests, ", " test, ", " doctests, ")

_SUMMARY = (
    r"(?:\d+ (?:tests?|doctests?|propert(?:y|ies)), )+\d+ failures?(?:, \d+ (?:excluded|skipped|invalid))*$"
)


def read(text: str) -> Reading | None:
    summaries = each(_SUMMARY, text)
    if not summaries:
        return None
    heading = r" +\d+\) (?:test|doctest|property) (.+) \(([\w.]+)\)\n.*"
    findings = failures(heading, text, r" +stacktrace:|\S", name=lambda test: f"{test[2]}::{test[1]}")
    counts = tally(summaries)
    total = sum(count for word, count in counts.items() if word.startswith(("test", "doctest", "propert")))
    failed = counts["failure"] + counts["failures"] + counts["invalid"]
    reading = out_of(total - counts["excluded"], findings, failed, counts["skipped"])
    reading.deselected = counts["excluded"]
    return reading
