"""Jasmine."""

from loopwarden.evidence.parsers import Reading, each, failures, out_of, tally

MARKS = (" specs, ", " spec, ")


def read(text: str) -> Reading | None:
    summaries = each(r"\d+ specs?, \d+ failures?(?:, \d+ pending specs?)?$", text)
    if not summaries:
        return None
    findings = failures(r"\d+\) (.+)\n  Message:", text, until=r"  Stack:|\S")
    counts = tally(summaries)
    failed = counts["failure"] + counts["failures"]
    return out_of(counts["specs"] + counts["spec"], findings, failed, counts["pending"])
