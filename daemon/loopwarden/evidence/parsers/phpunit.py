"""PHPUnit."""

from loopwarden.evidence.parsers import LABEL_FIRST, Reading, each, failures, first, out_of, sections, tally

MARKS = ("Assertions: ", "\nOK (", "No tests executed!")

_HEADING = r'\d+\) (\S+(?: with data set (?:#\d+|".*?"))?).*'


def read(text: str) -> Reading | None:
    passes = each(r"OK \(\d+ tests?, \d+ assertions?\)", text)
    summaries = each(r"Tests: \d+, Assertions: \d+.*", text)
    if not passes and not summaries:
        return Reading(passed=0) if first(r"No tests executed!", text) else None
    findings = []
    for listing, report in sections(r"There (?:was|were) \d+ (\w.*):$", text, until=r"FAILURES!|ERRORS!"):
        if listing[1].rstrip("s") in ("failure", "error"):
            findings += failures(_HEADING, report, until=r"\S+\.php:\d+$|--$", offset=listing.end())
    counts, passed = tally(summaries, LABEL_FIRST), tally(passes)
    total = counts["tests"] + passed["tests"] + passed["test"]
    failed, skipped = counts["failures"] + counts["errors"], counts["skipped"] + counts["incomplete"]
    return out_of(total, findings, failed, skipped)
