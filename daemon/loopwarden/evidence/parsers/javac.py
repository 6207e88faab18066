"""javac, by itself or under Gradle or Ant; and kotlinc."""

import re

from loopwarden.evidence.parsers import ParsedFailure, Reading, diagnostic, diagnostics, each, phrase

MARKS = (".java:", ".kt:", ".kts:")

_ERROR = r"(?: *\[javac\] )? *((?:[A-Za-z]:)?[^\s:]+\.java):\d+: error: (.+)(?:\n.*\n.*\^\n.*?(symbol: .+))?"
_KOTLIN = r"e: (?:file://)?([^\s:]+\.kts?)(?::\d+:\d+|: \(\d+, \d+\):) (.+)()"


def read(text: str) -> Reading | None:
    return diagnostics([compiler_error(error) for error in each(_ERROR, text) + each(_KOTLIN, text)])


def compiler_error(error: re.Match[str]) -> ParsedFailure:
    """The match's groups are the file, the message, and the unknown symbol if there is one."""
    message = " ".join(f"{error[2]} {error[3] or ''}".split())
    return diagnostic(error, error[1], message, code=phrase(error[2].split(":")[0]))
