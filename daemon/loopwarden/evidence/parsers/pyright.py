"""pyright."""

import re

from loopwarden.evidence.parsers.reading import (
    ParsedFailure,
    Reading,
    diagnostics,
    first,
    gist,
    phrase,
    sections,
    short_path,
)

MARKS = (" - error: ", " informations", " information\n")


def read(text: str) -> Reading | None:
    findings = []
    for error, more in sections(r" *(\S+\.pyi?):\d+:\d+ - error: (.*)", text, until=r"(?!\s{4})"):
        message = gist(error[2] + more)
        rule = re.search(r"\((report\w+)\)", message)
        findings.append(
            ParsedFailure(
                f"{short_path(error[1])}:{rule[1] if rule else phrase(error[2])}", message, error.start()
            )
        )
    clean = first(r"0 errors, \d+ warnings?, \d+ information", text)
    counted = findings and first(r"\d+ errors?, \d+ warnings?, \d+ information", text)
    return diagnostics(findings, lint=bool(clean or counted))
