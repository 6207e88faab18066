"""Formatters in check mode: rustfmt, black, ruff format, prettier."""

from loopwarden.evidence.parsers import Reading, diagnostic, each

MARKS = ("Diff in ", "ould reformat", "Code style issues")

_UNFORMATTED = {
    "rustfmt": r"Diff in (\S+?\.rs)(?: at line |:)\d+:$",
    "black": r"would reformat (\S+)$",
    "ruff": r"Would reformat: (\S+)$",
    "prettier": r"\[warn\] (\S+\.\w+)$",
}


def read(text: str) -> Reading | None:
    for tool, pattern in _UNFORMATTED.items():
        if findings := [diagnostic(line, line[1], "not formatted", "format") for line in each(pattern, text)]:
            return Reading(findings, "build", failed=len(findings), lint=True, tool=tool)
    return None
