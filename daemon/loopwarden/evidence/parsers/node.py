"""`node --test` with its spec reporter. Its TAP is read as TAP."""

from loopwarden.evidence.parsers import Reading, each, failures, gist_above_stack, sections, tally

MARKS = ("ℹ ", "✖ failing tests:")


def read(text: str) -> Reading | None:
    totals = each(r"ℹ (?:pass|fail|cancelled|skipped|todo) \d+$", text)
    findings = []
    for listing, report in sections(r"✖ failing tests:$", text):
        heading = r"✖ (.+?)(?: \([\d.]+ms\))?$"
        findings += failures(heading, report, until=r"\S", message=gist_above_stack, offset=listing.end())
    if not any("fail" in total[0] for total in totals):
        return Reading(findings) if findings else None
    counts = tally(totals, r"(?P<word>[a-z]+) (?P<n>\d+)")
    failed, skipped = counts["fail"] + counts["cancelled"], counts["skipped"] + counts["todo"]
    return Reading(findings, passed=counts["pass"], failed=failed, skipped=skipped)
