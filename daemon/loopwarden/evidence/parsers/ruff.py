"""ruff, in its full and concise formats; the concise one is also flake8's and pylint's."""

from loopwarden.evidence.parsers.reading import ParsedFailure, Reading, diagnostics, each, first, short_path

MARKS = (" --> ", ".py:", "All checks passed!", "\nFound ", "has been rated at")

_CODE = r"[A-Z]{1,5}\d{3,4}|invalid-syntax|SyntaxError"
_FULL = rf"({_CODE}):? (?:\[\*\] )?(.+)\n +--> (\S+?):(?:cell \d+:)?\d+:\d+$"
_CONCISE = rf"([^\s:]+\.(?:pyi?|ipynb)):\d+:(?:\d+:)? ({_CODE}):? (?:\[\*\] )?(.+)"
_FOUND = r"Found (\d{1,9}) errors?(?: \(\d+ fixed, (\d{1,9}) remaining\))?\.$"


def read(text: str) -> Reading | None:
    concise = each(_CONCISE, text)
    findings = [ParsedFailure(f"{short_path(e[3])}:{e[1]}", e[2], e.start()) for e in each(_FULL, text)]
    findings += [ParsedFailure(f"{short_path(e[1])}:{e[2]}", e[3], e.start()) for e in concise]
    found = first(_FOUND, text)
    clean = first(r"All checks passed!$|Your code has been rated at 10\.00/10", text) or (
        found and found[2] == "0"
    )
    reading = diagnostics(findings, lint=bool(clean or (found and findings)))
    if reading and "has been rated at" in text:
        reading.tool = "pylint"
    elif reading and concise and not found:
        reading.tool = "flake8"
    return reading
