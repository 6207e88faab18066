"""Karma, with its progress, dots and mocha reporters."""

from loopwarden.evidence.parsers.reading import (
    ParsedFailure,
    Reading,
    each,
    first,
    gist,
    out_of,
    sections,
    tally,
)

MARKS = ("): Executed ", "\nSUMMARY:\n")

_BROWSER = r"\S[^()\n]* [\d.]+ \([^()\n]+\)"


def read(text: str) -> Reading | None:
    if summaries := each(r"SUMMARY:(?:\n[✔✖√×⚠ℹ] \d+ tests? \w+)+", text):
        counts = tally(summaries, r"(?P<n>\d+) tests? (?P<word>\w+)")
        return Reading(
            _listed(text), passed=counts["completed"], failed=counts["failed"], skipped=counts["skipped"]
        )
    # The line is rewritten after every test.
    at = text.rfind("\n", 0, text.rfind("): Executed "))
    last = first(
        rf"{_BROWSER}: Executed (\d{{1,9}}) of \d+(?: \((\d{{1,9}}) FAILED\)|.* SUCCESS \(.*\d secs)",
        text[at:],
    )
    if not last:
        return None
    findings = [
        ParsedFailure(test[1], gist(body), test.start())
        for test, body in sections(rf"{_BROWSER} (.+) FAILED$", text, until=r"\S")
    ]
    return out_of(int(last[1]), findings, int(last[2] or 0))


def _listed(text: str) -> list[ParsedFailure]:
    return [
        ParsedFailure(test[1], gist(body), listing.end() + test.start())
        for listing, report in sections(r"FAILED TESTS:$", text)
        for test, body in sections(r" +[✖×] (.+)\n.*", report, until=r"$| *\S*@\S+:\d| +at ")
    ]
