"""deno test."""

from loopwarden.evidence.parsers.reading import (
    ParsedFailure,
    Reading,
    each,
    gist,
    sections,
    short_path,
    tally,
)

MARKS = (" passed | ", " steps) | ", " step) | ")


def read(text: str) -> Reading | None:
    summaries = each(r"(?:ok|FAILED) \| \d+ passed.* \| \d+ failed.*", text)
    if not summaries:
        return None
    findings = [
        ParsedFailure(f"{short_path(test[2])}::{test[1]}", gist(body), test.start())
        for test, body in sections(r"(\S.*) => (\S+?):\d+:\d+\nerror: ", text, until=r" +at | FAILURES")
    ]
    counts = tally(summaries)
    return Reading(
        findings, "test", counts["passed"], counts["failed"], counts["ignored"], counts["filtered"]
    )
