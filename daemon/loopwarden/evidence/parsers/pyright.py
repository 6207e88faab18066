"""pyright."""

import re

from loopwarden.evidence.parsers import Reading, diagnostic, diagnostics, first, gist, phrase, sections

MARKS = (" - error: ", " informations", " information\n")


def read(text: str) -> Reading | None:
    findings = []
    for error, more in sections(r" *(\S+\.pyi?):\d+:\d+ - error: (.*)", text, until=r"(?!\s{4})"):
        message = gist(error[2] + more)
        rule = re.search(r"\((report\w+)\)", message)
        findings.append(diagnostic(error, error[1], message, code=rule[1] if rule else phrase(error[2])))
    clean = first(r"0 errors, \d+ warnings?, \d+ information", text)
    counted = findings and first(r"\d+ errors?, \d+ warnings?, \d+ information", text)
    return diagnostics(findings, lint=bool(clean or counted))
