"""Jasmine."""

from loopwarden.evidence.parsers.reading import ParsedFailure, Reading, each, gist, out_of, sections, tally

MARKS = (" specs, ", " spec, ")


def read(text: str) -> Reading | None:
    summaries = each(r"\d+ specs?, \d+ failures?(?:, \d+ pending specs?)?$", text)
    if not summaries:
        return None
    findings = [
        ParsedFailure(spec[1], gist(body), spec.start())
        for spec, body in sections(r"\d+\) (.+)\n  Message:", text, until=r"  Stack:|\S")
    ]
    counts = tally(summaries)
    return out_of(
        counts["specs"] + counts["spec"], findings, counts["failure"] + counts["failures"], counts["pending"]
    )
