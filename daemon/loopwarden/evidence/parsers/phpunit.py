"""PHPUnit."""

from loopwarden.evidence.parsers.reading import (
    LABEL_FIRST,
    ParsedFailure,
    Reading,
    each,
    first,
    gist,
    out_of,
    sections,
    tally,
)

MARKS = ("Assertions: ", "\nOK (", "No tests executed!")


def read(text: str) -> Reading | None:
    passes = each(r"OK \(\d+ tests?, \d+ assertions?\)", text)
    summaries = each(r"Tests: \d+, Assertions: \d+.*", text)
    if not passes and not summaries:
        return Reading(passed=0) if first(r"No tests executed!", text) else None
    findings = [
        ParsedFailure(heading[1], gist(body), listing.end() + heading.start())
        for listing, report in sections(r"There (?:was|were) \d+ (\w.*):$", text, until=r"FAILURES!|ERRORS!")
        if listing[1].rstrip("s") in ("failure", "error")
        for heading, body in sections(
            r'\d+\) (\S+(?: with data set (?:#\d+|".*?"))?).*', report, until=r"\S+\.php:\d+$|--$"
        )
    ]
    counts, passed = tally(summaries, LABEL_FIRST), tally(passes)
    total = counts["tests"] + passed["tests"] + passed["test"]
    return out_of(
        total, findings, counts["failures"] + counts["errors"], counts["skipped"] + counts["incomplete"]
    )
