"""mypy."""

from loopwarden.evidence.parsers.reading import (
    ParsedFailure,
    Reading,
    diagnostics,
    each,
    first,
    phrase,
    short_path,
    tally,
)

MARKS = (".py:", ".pyi:", "Success: no issues", " source file", "errors prevented")

_ERROR = r"([^\s:]+\.pyi?):(?:\d+:){0,4} error: (.*?)(?:  \[([a-z-]+)\])?$"
_SUMMARY = r"Found \d+ errors? in \d+ files? \(|Success: no issues found in \d+ source file"


def read(text: str) -> Reading | None:
    findings = [
        ParsedFailure(f"{short_path(error[1])}:{error[3] or phrase(error[2])}", error[2], error.start())
        for error in each(_ERROR, text)
    ]
    summary = first(_SUMMARY, text)
    if summary and summary[0].startswith("\nFound") and not findings:
        return Reading(
            stage="build", failed=tally([summary], r"(?P<n>\d+) (?P<word>error)")["error"], lint=True
        )
    return diagnostics(findings, lint=bool(summary))
