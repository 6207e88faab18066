"""RSpec."""

import re

from loopwarden.evidence.parsers import (
    MAX_MESSAGE_READ,
    ParsedFailure,
    Reading,
    each,
    failures,
    gist,
    out_of,
    sections,
    short_path,
    tally,
)

MARKS = (" examples, ", " example, ", "\nrspec ")


def read(text: str) -> Reading | None:
    summaries = each(r"\d+ examples?, \d+ failures?(?:, \d+ pending)?(?:, \d+ errors? occurred.*)? *$", text)
    details: dict[str, ParsedFailure] = {}
    for listing, report in sections(r"Failures:$", text, until=r"Finished in "):
        listed = failures(r"  \d+\) (.+)", report, r" +# \S+:\d", message=_said, offset=listing.end())
        details |= {detail.id.strip(): detail for detail in listed}
    findings = []
    for line in each(r"rspec '?(?:\./)?([^\s:\[]+)\S+ # (.*)", text):
        detail = details.get(line[2].strip()) or ParsedFailure("", "", line.start())
        findings.append(ParsedFailure(f"{line[1]}::{line[2].strip()}", detail.message, detail.at))
    heading, end = r"An error occurred while loading (\S+?)\.(?: .*)?$", r"# |Finished in|No exam"
    unloaded = failures(heading, text, end, name=lambda error: short_path(error[1]), message=_said)
    if not summaries:
        return Reading(findings) if findings else None
    counts = tally(summaries)
    failed = counts["failure"] + counts["failures"]
    reading = out_of(counts["examples"] + counts["example"], findings + unloaded, failed, counts["pending"])
    reading.failed = failed + counts["error"] + counts["errors"]
    if unloaded and not findings and not reading.passed:
        reading.stage = "build"
    return reading


def _said(body: str) -> str:
    return gist(re.sub(r"Failure/Error: .*", "", body[:MAX_MESSAGE_READ])) or gist(body)
