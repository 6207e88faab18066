"""mocha's spec, dot and list reporters, which Cypress shares."""

from loopwarden.evidence.parsers import (
    MAX_MESSAGE_READ,
    ParsedFailure,
    Reading,
    first,
    gist_above_stack,
    sections,
    tally,
)

MARKS = (" passing",)

_SUMMARY = r" *\d+ passing(?: \(\d+\w+\))? *(?:\n+ *\d+ pending *)?(?:\n+ *(\d+) failing)?$"


def read(text: str) -> Reading | None:
    findings = []
    runs = list(sections(_SUMMARY, text))
    for summary, report in runs:
        if summary[1]:
            listed = list(sections(r" {1,4}\d+\)(?: |$)(.*)", report))[: int(summary[1][:9])]
            findings += [_finding(head[1], body, summary.end() + head.start()) for head, body in listed]
    if not runs:
        return None
    summary, rest = runs[-1]
    if not summary[1] and not rest.strip() and first(r" {2,}1\) \S| *[.,]*![.,!]*$", text) and not findings:
        return Reading()  # A test is marked as failed, and the count of failures was cut off.
    counts = tally(summary for summary, _ in runs)
    return Reading(findings, passed=counts["passing"], failed=counts["failing"], skipped=counts["pending"])


def _finding(suite: str, body: str, at: int) -> ParsedFailure:
    """The title runs over one line for each suite, and ends in a colon."""
    lines = [suite, *body[:MAX_MESSAGE_READ].split("\n")[1:]]
    last = next((number for number, line in enumerate(lines[:12]) if line.rstrip().endswith(":")), 0)
    title = " > ".join(line.strip() for line in lines[: last + 1] if line.strip()).removesuffix(":")
    return ParsedFailure(title, gist_above_stack("\n".join(lines[last + 1 :])), at)
