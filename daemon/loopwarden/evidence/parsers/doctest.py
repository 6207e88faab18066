"""Python's doctest, run by itself."""

from loopwarden.evidence.parsers import Reading, each, failures

MARKS = ("\nFailed example:\n", "\nTest passed.\n")


def read(text: str) -> Reading | None:
    findings = failures(r'File ".+", line [\d?]+, in (\S+)$(?=\nFailed example:)', text, r"\*{20}|Trying:")
    totals = each(r"(\d{1,9}) passed(?: and \d+ failed)?\.$(?=\n(?:Test passed|\*\*\*Test Failed))", text)
    if not findings and not totals:
        return None
    passed = sum(int(total[1]) for total in totals) if totals else None
    return Reading(findings, passed=passed, failed=len(findings))
