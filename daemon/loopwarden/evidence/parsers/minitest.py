"""Minitest and Rails' runner."""

from loopwarden.evidence.parsers.reading import ParsedFailure, Reading, each, gist, out_of, sections, tally

MARKS = (" assertions, ",)

_HEADING = r"(?: +\d+\) )?(?:Failure|Error):\n(\S.*?)(?: \[.*\])?:$"


def read(text: str) -> Reading | None:
    summaries = each(
        r"\d+ (?:runs|tests), \d+ assertions, \d+ failures, \d+ errors, \d+ (?:skips|pendings)", text
    )
    if not summaries:
        return None
    findings = [
        ParsedFailure(heading[1], gist(body), heading.start())
        for heading, body in sections(_HEADING, text, until=r"$| +\S+:\d+:in ")
    ]
    counts = tally(summaries)
    failed, skipped = counts["failures"] + counts["errors"], counts["skips"] + counts["pendings"]
    return out_of(counts["runs"] + counts["tests"], findings, failed, skipped)
