"""ruff, in its full and concise formats; the concise one is also flake8's and pylint's."""

from loopwarden.evidence.parsers import Reading, diagnostic, diagnostics, each, first

MARKS = (" --> ", ".py:", "All checks passed!", "\nFound ", "has been rated at")

_CODE = r"[A-Z]{1,5}\d{3,4}|invalid-syntax|SyntaxError"
_FULL = rf"({_CODE}):? (?:\[\*\] )?(.+)\n +--> (\S+?):(?:cell \d+:)?\d+:\d+$"
_CONCISE = rf"([^\s:]+\.(?:pyi?|ipynb)):\d+:(?:\d+:)? ({_CODE}):? (?:\[\*\] )?(.+)"
_FOUND = r"Found (\d{1,9}) errors?(?: \(\d+ fixed, (\d{1,9}) remaining\))?\.$"


def read(text: str) -> Reading | None:
    concise = each(_CONCISE, text)
    findings = [diagnostic(error, error[3], error[2], code=error[1]) for error in each(_FULL, text)]
    findings += [diagnostic(error, error[1], error[3], code=error[2]) for error in concise]
    found = first(_FOUND, text)
    clean = first(r"All checks passed!$|Your code has been rated at 10\.00/10", text)
    reading = diagnostics(findings, lint=bool(clean or (found and (findings or found[2] == "0"))))
    if reading and "has been rated at" in text:
        reading.tool = "pylint"
    elif reading and concise and not found:
        reading.tool = "flake8"
    return reading
