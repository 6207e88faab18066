"""SymPy's bin/test."""

import re

from loopwarden.evidence.parsers.reading import (
    Finding,
    Reading,
    each,
    sections,
    tally,
)
from loopwarden.evidence.parsers.unittest import exception_of

MARKS = ("tests finished: ",)


def read(text: str) -> Reading | None:
    summaries = each(r"=* ?tests finished: \d+ passed, ?(?:[^=\n]*\n)?[^=\n]*", text)
    if not summaries:
        return None
    findings = [
        Finding(re.sub(r"(?<=\.py):+", "::", test[1]), exception_of(body), test.start())
        for test, body in sections(
            r"_* (\S+\.py(?::+\w+)?) ?_*$(?=\n+(?:Traceback|  File))", text, until=r"_{20}|=* ?tests finished"
        )
    ]
    counts = tally(summaries)
    failed, skipped = counts["failed"] + counts["exceptions"], counts["skipped"] + counts["expected"]
    return Reading(findings, passed=counts["passed"], failed=failed, skipped=skipped)
