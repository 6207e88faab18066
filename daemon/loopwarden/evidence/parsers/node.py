"""`node --test` with its spec reporter. Its TAP is read as TAP."""

import re

from loopwarden.evidence.parsers.reading import ParsedFailure, Reading, each, gist, sections, tally

MARKS = ("ℹ ", "✖ failing tests:")


def read(text: str) -> Reading | None:
    totals = each(r"ℹ (?:pass|fail|cancelled|skipped|todo) \d+$", text)
    findings = [
        ParsedFailure(
            test[1], gist(re.split(r"\n +at \S", body, maxsplit=1)[0]), listing.end() + test.start()
        )
        for listing, report in sections(r"✖ failing tests:$", text)
        for test, body in sections(r"✖ (.+?)(?: \([\d.]+ms\))?$", report, until=r"\S")
    ]
    if not any("fail" in total[0] for total in totals):
        return Reading(findings) if findings else None
    counts = tally(totals, r"(?P<word>[a-z]+) (?P<n>\d+)")
    failed, skipped = counts["fail"] + counts["cancelled"], counts["skipped"] + counts["todo"]
    return Reading(findings, passed=counts["pass"], failed=failed, skipped=skipped)
