"""Python's doctest, run by itself."""

from loopwarden.evidence.parsers.reading import ParsedFailure, Reading, each, gist, sections

MARKS = ("\nFailed example:\n", "\nTest passed.\n")


def read(text: str) -> Reading | None:
    findings = [
        ParsedFailure(example[1], gist(body), example.start())
        for example, body in sections(
            r'File ".+", line [\d?]+, in (\S+)$(?=\nFailed example:)', text, until=r"\*{20}|Trying:"
        )
    ]
    totals = each(r"(\d{1,9}) passed(?: and \d+ failed)?\.$(?=\n(?:Test passed|\*\*\*Test Failed))", text)
    if not findings and not totals:
        return None
    passed = sum(int(total[1]) for total in totals) if totals else None
    return Reading(findings, passed=passed, failed=len(findings))
