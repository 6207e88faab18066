"""RSpec."""

import re

from loopwarden.evidence.parsers.reading import (
    MAX_MESSAGE_READ,
    ParsedFailure,
    Reading,
    each,
    gist,
    out_of,
    sections,
    short_path,
    tally,
)

MARKS = (" examples, ", " example, ", "\nrspec ")


def read(text: str) -> Reading | None:
    summaries = each(r"\d+ examples?, \d+ failures?(?:, \d+ pending)?(?:, \d+ errors? occurred.*)? *$", text)
    details = {
        heading[1].strip(): ParsedFailure("", _said(body), listing.end() + heading.start())
        for listing, report in sections(r"Failures:$", text, until=r"Finished in ")
        for heading, body in sections(r"  \d+\) (.+)", report, until=r" +# \S+:\d")
    }
    findings = []
    for line in each(r"rspec '?(?:\./)?([^\s:\[]+)\S+ # (.*)", text):
        detail = details.get(line[2].strip()) or ParsedFailure("", "", line.start())
        findings.append(ParsedFailure(f"{line[1]}::{line[2].strip()}", detail.message, detail.at))
    unloaded = [
        ParsedFailure(short_path(error[1]), _said(body), error.start())
        for error, body in sections(
            r"An error occurred while loading (\S+?)\.(?: .*)?$", text, until=r"# |Finished in|No exam"
        )
    ]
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
