"""mypy."""

from loopwarden.evidence.parsers import Reading, diagnostic, diagnostics, each, first, tally

MARKS = (".py:", ".pyi:", "Success: no issues", " source file", "errors prevented")

_ERROR = r"([^\s:]+\.pyi?):(?:\d+:){0,4} error: (.*?)(?:  \[([a-z-]+)\])?$"
_SUMMARY = r"Found \d+ errors? in \d+ files? \(|Success: no issues found in \d+ source file"


def read(text: str) -> Reading | None:
    findings = [diagnostic(error, error[1], error[2], code=error[3]) for error in each(_ERROR, text)]
    summary = first(_SUMMARY, text)
    if summary and summary[0].startswith("\nFound") and not findings:
        counts = tally([summary], r"(?P<n>\d+) (?P<word>error)")
        return Reading(stage="build", failed=counts["error"], lint=True)
    return diagnostics(findings, lint=bool(summary))
