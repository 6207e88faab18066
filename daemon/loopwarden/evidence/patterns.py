"""Reads an output by a user's own patterns."""

from collections.abc import Sequence

from loopwarden.evidence.parsers.reading import MAX_FAILURES, ParsedFailure, Reading
from loopwarden.model.triage import Pattern


def read_pattern(pattern: Pattern, text: str) -> Reading | None:
    """Read an output with one of the user's own patterns."""
    findings: list[ParsedFailure] = []
    clean, at = False, 0
    for line in text[1:].split("\n"):
        if pattern.failure and len(findings) < MAX_FAILURES and (found := pattern.failure.search(line)):
            groups = found.groupdict()
            findings.append(
                ParsedFailure(groups.get("id") or pattern.name, groups.get("message") or line, at)
            )
        elif pattern.success and pattern.success.search(line):
            clean = True
        at += len(line) + 1
    if not findings and not clean:
        return None
    category = pattern.category if findings else None
    cut = len(findings) >= MAX_FAILURES
    return Reading(findings, pattern.stage, clean=clean, tool=pattern.name, category=category, cut_short=cut)


def without_noise(message: str, patterns: Sequence[Pattern]) -> str:
    for pattern in patterns:
        if pattern.noise:
            message = "\n".join(pattern.noise.sub("<noise>", line) for line in message.split("\n"))
    return message
