"""AVA."""

import re

from loopwarden.evidence.parsers import MAX_FAILURES, ParsedFailure, Reading, each, gist, tally

MARKS = ("  ─\n", "[fail]: ")


def read(text: str) -> Reading | None:
    totals = each(r"  \d+ tests? (?:passed|failed|skipped|todo)$", text)
    counts = tally(totals, r"(?P<n>\d+) \w+ (?P<word>\w+)")
    failed = each(r"  [✘✖] \[fail\]: (.+)", text)
    if not counts and not failed:
        return None
    # Each report has a title of its own, three empty lines below the one before.
    reports = text.partition("\n  ─\n")[2].partition("\n  ─\n")[0].split("\n\n\n\n")
    explanation = {report.strip().partition("\n")[0]: report.strip().partition("\n")[2] for report in reports}
    findings = []
    for line in failed[:MAX_FAILURES]:
        # The error's first words follow the title on this line.
        title = max(filter(line[1].startswith, explanation), key=len, default="") or line[1]
        message = gist(re.sub(r"(?m)^ +(?:\d+:|› ).*", "", explanation.get(title, "")))
        findings.append(ParsedFailure(title, message, line.start()))
    # AVA prints no count of passes when something fails.
    passed = counts["passed"] or len(each(r"  ✔ ", text))
    return Reading(findings, "test", passed, counts["failed"] or len(findings), counts["skipped"])
