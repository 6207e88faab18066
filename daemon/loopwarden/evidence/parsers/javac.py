"""javac, by itself or under Gradle or Ant; and kotlinc."""

from loopwarden.evidence.parsers.reading import ParsedFailure, Reading, diagnostics, each, phrase, short_path

MARKS = (".java:", ".kt:", ".kts:")

_ERROR = r"(?: *\[javac\] )? *((?:[A-Za-z]:)?[^\s:]+\.java):\d+: error: (.+)(?:\n.*\n.*\^\n.*?(symbol: .+))?"
_KOTLIN = r"e: (?:file://)?([^\s:]+\.kts?)(?::\d+:\d+|: \(\d+, \d+\):) (.+)()"


def read(text: str) -> Reading | None:
    findings = []
    for error in each(_ERROR, text) + each(_KOTLIN, text):
        message = " ".join(f"{error[2]} {error[3] or ''}".split())
        findings.append(
            ParsedFailure(f"{short_path(error[1])}:{phrase(error[2].split(':')[0])}", message, error.start())
        )
    return diagnostics(findings)
