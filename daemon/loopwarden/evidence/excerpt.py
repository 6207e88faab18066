"""Cuts an output to size: to what triage can afford to read, and to the lines that a person reads first."""

from collections.abc import Iterator, Sequence
from itertools import islice

from loopwarden.evidence.parsers.reading import ParsedFailure

MAX_EXCERPT = 3000
_WIDTH = 300
_GAP = "…"

Line = tuple[int, str]


def excerpt(text: str, end: int, findings: Sequence[ParsedFailure], errors: Sequence[ParsedFailure]) -> str:
    """Select the first failures, the last lines of the work and other error lines, in their own order."""
    chosen: dict[int, str] = {}
    room = MAX_EXCERPT

    def take(lines: Iterator[Line], count: int, share: int) -> None:
        nonlocal room
        for at, line in islice(lines, count):
            cost = len(line) + len(_GAP) + 2
            if at not in chosen:
                if cost > min(room, share):
                    return
                chosen[at] = line
                room, share = room - cost, share - cost

    for finding in findings[:3]:
        take(_from(text, finding.at, end), 14, 600)
    take(_before(text, end), 4 if findings and not errors else 12, 900)
    for error in (*errors[-6:][::-1], *errors[:3], *findings[3:20]):
        take(_from(text, error.at, len(text)), 2, 400)
    if errors or not findings:
        take(_before(text, end), 40, room)
    return "\n".join(_joined(text, chosen))


def _from(text: str, at: int, end: int) -> Iterator[Line]:
    stop = end if at < end else len(text) - 1
    while 0 <= at < stop:
        following = text.find("\n", at + 1)
        yield from _shown(text, at, following)
        at = following


def _before(text: str, end: int) -> Iterator[Line]:
    floor = max(0, end - 20 * MAX_EXCERPT)
    while (at := text.rfind("\n", floor, end)) >= 0:
        yield from _shown(text, at, end)
        end = at


def _shown(text: str, at: int, end: int) -> Iterator[Line]:
    line = text[at + 1 : end].rstrip()
    if line.strip(" -=_⎯") and not (line.lstrip().startswith("at ") and "node:internal" in line):
        yield at, line if len(line) <= _WIDTH else f"{line[: _WIDTH - 103]} {_GAP} {line[-100:]}"


def _joined(text: str, chosen: dict[int, str]) -> Iterator[str]:
    previous = None
    for at in sorted(chosen):
        if previous is not None and text[text.find("\n", previous + 1) : at].strip(" -=_⎯\n"):
            yield _GAP
        yield chosen[at]
        previous = at
