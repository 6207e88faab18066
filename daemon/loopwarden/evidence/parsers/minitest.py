"""Minitest and Rails' runner."""

from loopwarden.evidence.parsers import Reading, each, failures, out_of, tally

MARKS = (" assertions, ",)

_HEADING = r"(?: +\d+\) )?(?:Failure|Error):\n(\S.*?)(?: \[.*\])?:$"
_SUMMARY = r"\d+ (?:runs|tests), \d+ assertions, \d+ failures, \d+ errors, \d+ (?:skips|pendings)"


def read(text: str) -> Reading | None:
    summaries = each(_SUMMARY, text)
    if not summaries:
        return None
    findings = failures(_HEADING, text, until=r"$| +\S+:\d+:in ")
    counts = tally(summaries)
    failed, skipped = counts["failures"] + counts["errors"], counts["skips"] + counts["pendings"]
    return out_of(counts["runs"] + counts["tests"], findings, failed, skipped)
