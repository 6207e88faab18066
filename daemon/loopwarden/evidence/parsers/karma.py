"""Karma, with its progress, dots and mocha reporters."""

from loopwarden.evidence.parsers import ParsedFailure, Reading, each, failures, first, out_of, sections, tally

MARKS = ("): Executed ", "\nSUMMARY:\n")

_BROWSER = r"\S[^()\n]* [\d.]+ \([^()\n]+\)"
_PROGRESS = rf"{_BROWSER}: Executed (\d{{1,9}}) of \d+(?: \((\d{{1,9}}) FAILED\)|.* SUCCESS \(.*\d secs)"


def read(text: str) -> Reading | None:
    if summaries := each(r"SUMMARY:(?:\n[✔✖√×⚠ℹ] \d+ tests? \w+)+", text):
        counts = tally(summaries, r"(?P<n>\d+) tests? (?P<word>\w+)")
        return Reading(_listed(text), "test", counts["completed"], counts["failed"], counts["skipped"])
    # The line is rewritten after every test.
    at = text.rfind("\n", 0, text.rfind("): Executed "))
    if not (last := first(_PROGRESS, text[at:])):
        return None
    findings = failures(rf"{_BROWSER} (.+) FAILED$", text, until=r"\S")
    return out_of(int(last[1]), findings, int(last[2] or 0))


def _listed(text: str) -> list[ParsedFailure]:
    findings = []
    for listing, report in sections(r"FAILED TESTS:$", text):
        findings += failures(r" +[✖×] (.+)\n.*", report, r"$| *\S*@\S+:\d| +at ", offset=listing.end())
    return findings
