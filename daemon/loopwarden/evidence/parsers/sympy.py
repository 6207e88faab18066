"""SymPy's bin/test."""

import re

from loopwarden.evidence.parsers import Reading, each, failures, tally
from loopwarden.evidence.parsers.unittest import exception_of

MARKS = ("tests finished: ", "test process starts", "[FAIL]\n")


def read(text: str) -> Reading | None:
    summaries = each(r"=* ?tests finished: \d+ passed, ?(?:[^=\n]*\n)?[^=\n]*", text)
    heading, end = r"_* (\S+\.py(?::+\w+)?) ?_*$(?=\n+(?:Traceback|  File))", r"_{20}|=* ?tests finished"
    findings = failures(heading, text, end, lambda test: re.sub(r"(?<=\.py):+", "::", test[1]), exception_of)
    if not summaries:
        return Reading(findings) if findings else None
    counts = tally(summaries)
    failed, skipped = counts["failed"] + counts["exceptions"], counts["skipped"] + counts["expected"]
    return Reading(findings, passed=counts["passed"], failed=failed, skipped=skipped)
