"""deno test."""

from loopwarden.evidence.parsers import Reading, each, failures, short_path, tally

MARKS = (" passed | ", " steps) | ", " step) | ")


def read(text: str) -> Reading | None:
    summaries = each(r"(?:ok|FAILED) \| \d+ passed.* \| \d+ failed.*", text)
    if not summaries:
        return None
    heading, end = r"(\S.*) => (\S+?):\d+:\d+\nerror: ", r" +at | FAILURES"
    findings = failures(heading, text, end, name=lambda test: f"{short_path(test[2])}::{test[1]}")
    counts = tally(summaries)
    skipped, deselected = counts["ignored"], counts["filtered"]
    return Reading(findings, "test", counts["passed"], counts["failed"], skipped, deselected)
