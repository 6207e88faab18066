"""Formatters in check mode: rustfmt, black, ruff format, prettier."""

from loopwarden.evidence.parsers.reading import ParsedFailure, Reading, each, short_path

MARKS = ("Diff in ", "ould reformat", "Code style issues")

_UNFORMATTED = {
    "rustfmt": r"Diff in (\S+?\.rs)(?: at line |:)\d+:$",
    "black": r"would reformat (\S+)$",
    "ruff": r"Would reformat: (\S+)$",
    "prettier": r"\[warn\] (\S+\.\w+)$",
}


def read(text: str) -> Reading | None:
    for tool, pattern in _UNFORMATTED.items():
        if files := each(pattern, text):
            findings = [
                ParsedFailure(f"{short_path(file[1])}:format", "not formatted", file.start())
                for file in files
            ]
            return Reading(findings, "build", failed=len(findings), lint=True, tool=tool)
    return None
