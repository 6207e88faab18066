"""vitest."""

from loopwarden.evidence.parsers import Reading, each, failures, first, tally

MARKS = (" Test Files ", "⎯ Failed ", " FAIL  ", "No test files found")

_HEADING = r" FAIL  (?:\|[^|\n]+\| )?(\S+)(?: > (.+)| \[ .+ \]) *$"
_UNHANDLED = r"⎯+ (?:Unhandled Rejection|Uncaught Exception) ⎯+$"
_END = r" ❯ |⎯⎯⎯"


def read(text: str) -> Reading | None:
    summaries = each(r" +Tests  (?:\d+ \w+(?: \| \d+ [\w ]+)* \(\d+\)|no tests)", text)
    findings = failures(_HEADING, text, _END, name=lambda test: "::".join(filter(None, test.groups())))
    # Tests that failed with one error are listed together, above it.
    for finding, following in zip(findings[-2::-1], findings[::-1], strict=False):
        finding.message = finding.message or following.message
    findings += failures(_UNHANDLED, text, _END, name=lambda _: "unhandled error")
    if not summaries:
        empty = first(r"No test files found, exiting", text)
        return Reading(findings) if findings else Reading(passed=0) if empty else None
    counts = tally(summaries)
    reading = Reading(findings, passed=counts["passed"], skipped=counts["skipped"] + counts["todo"])
    files = tally(each(r" *Test Files  \d+ failed", text))
    reading.failed = max(counts["failed"], len(findings)) or files["failed"]
    if findings and not counts:
        reading.stage = "build"
    return reading
