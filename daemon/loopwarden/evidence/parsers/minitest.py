"""Minitest and Rails' runner."""

from loopwarden.evidence.parsers import Reading, each, failures, out_of, tally

MARKS = (" assertions, ",)

# The headings are those of Minitest, of minitest-reporters and of test-unit.
_HEADING = (
    r"(?: +\d+\) )?(?:Failure|Error):\n(\S.*?)(?: \[.*\])?:$"
    r'| ?(?:FAIL|ERROR)\["(.+?)", .*|(?:Failure|Error): (test.*?\([\w:]+\))'
)
_SUMMARY = r"\d+ (?:runs|tests), \d+ assertions, \d+ failures, \d+ errors(?:, \d+ (?:skips|pendings)|$)"


def read(text: str) -> Reading | None:
    summaries = each(_SUMMARY, text)
    if not summaries:
        return None
    findings = failures(_HEADING, text, r"$| +\S+:\d+:in ", name=lambda test: test[1] or test[2] or test[3])
    counts = tally(summaries)
    failed, skipped = counts["failures"] + counts["errors"], counts["skips"] + counts["pendings"]
    return out_of(counts["runs"] + counts["tests"], findings, failed, skipped)
