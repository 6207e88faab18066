"""Cuts an output to size: to what triage can afford to read, and to the lines and places to look at first."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import PureWindowsPath

from loopwarden.evidence.parsers import ParsedFailure
from loopwarden.evidence.secrets import mask_secrets
from loopwarden.model.triage import LocatedFailure, SourcePlace
from loopwarden.text import decode_chunks

MAX_BYTES = 6 * 2**20
"""An output up to this size is read whole."""
MAX_LINE = 1000

_HEAD = 2**20
_TAIL = 3 * 2**20
_BLOCK = 2**15
_FAILURE_CUES = ("FAIL", "Traceback (", "panicked at", "not ok ", "error:", "error[", "error TS", "[ERROR]")
_LONG_LINE = re.compile(rf"\n([^\n]{{{MAX_LINE - 300}}})[^\n]{{301,}}")
MAX_EXCERPT = 3000
_WIDTH = 300
_GAP = "…"

_MOST_LOCATED = 50
_PASSAGE = 6000
_FILE = r"(?<![\w./\\@+~-])(?:[A-Za-z]:(?=[/\\]))?[\w./\\@+~-]{1,300}\.[A-Za-z]\w{0,9}\b"
_PLACE = re.compile(
    rf'File "([^"\n]{{1,500}})", line (\d{{1,7}})|({_FILE})(?:(?::|\(|:line |,? line )(\d{{1,7}}))?'
)
_BARE_LINE = re.compile(r"\n +(\d{1,7}):\d+ ")
_TEST_HEADING = re.compile(r"\n(?:_{3,} |=== RUN |\[ RUN +\] )")

Line = tuple[int, str]


def window(output: str | bytes) -> tuple[str, bool]:
    """Return the text to read, and whether any was left out.

    Of a larger output it keeps the head, the tail, and as many passages that mention a failure as fit.
    """
    # One emoji makes Python store a whole string at four bytes a character, so the text stays in blocks.
    starts = range(0, len(output), _BLOCK)
    if isinstance(output, bytes):
        blocks = list(decode_chunks(output[at : at + _BLOCK] for at in starts))
    else:
        # JSON can carry half of a surrogate pair, which nothing downstream could encode.
        blocks = [output[at : at + _BLOCK].encode(errors="replace").decode() for at in starts]
    if sum(map(len, blocks)) <= MAX_BYTES:
        return "".join(blocks), False
    head, tail = _HEAD // _BLOCK, len(blocks) - _TAIL // _BLOCK
    passages: set[int] = set()
    for at in range(head, tail):
        if len(passages) >= (MAX_BYTES - _HEAD - _TAIL) // _BLOCK:
            break
        block = blocks[at] + blocks[at + 1][:16]
        if any(cue in block for cue in _FAILURE_CUES):
            passages |= {at, at + 1}  # A failure's details follow its heading.
    kept = {*range(head), *passages, *range(tail, len(blocks))}
    return "".join(_gap(at > 0 and at - 1 not in kept) + blocks[at] for at in sorted(kept)), True


def clip_lines(text: str) -> str:
    """Keep only both ends of each long line, which bounds the cost of every regular expression."""
    return _LONG_LINE.sub(lambda line: f"\n{line[1]} … {text[line.end() - 297 : line.end()]}", text)


def excerpt(
    text: str,
    end: int,
    findings: Sequence[ParsedFailure],
    errors: Sequence[ParsedFailure],
    notable: Sequence[ParsedFailure] = (),
) -> str:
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
        take(_lines_from(text, finding.at, end), 14, 600)
    take(_lines_before(text, end), 4 if findings and not errors else 12, 900)
    for line in (*notable[:2], *notable[-2:]):
        take(_lines_from(text, line.at, end), 3, 250)
    for error in (*errors[-6:][::-1], *errors[:3], *findings[3:20]):
        take(_lines_from(text, error.at, len(text)), 2, 400)
    if errors or not findings:
        take(_lines_before(text, end), 40, room)
    return "\n".join(_with_gaps(text, chosen))


def located(text: str, findings: Sequence[ParsedFailure]) -> list[LocatedFailure]:
    """Find the files and lines that the output names for each of the first failures."""
    starts, found = sorted({finding.at for finding in findings}), []
    for finding in findings[:_MOST_LOCATED]:
        passage = mask_secrets(finding.where) or _passage_at(text, finding.at, starts)
        named = _places_in(passage)
        # A linter may name the file once, above all of its diagnostics.
        bare = _BARE_LINE.match(passage)
        own = [SourcePlace(each.path, int(bare[1]) if bare else None) for each in _places_in(finding.id)[:1]]
        places = [each for each in (*(own if bare else ()), *named) if each.line]
        related = [each for each in places if PureWindowsPath(each.path).name.partition(".")[0] in finding.id]
        places = list(dict.fromkeys([*related[:10], *own, *places[:20], *named[-1:]]))
        found.append(LocatedFailure(finding.id.strip()[:_WIDTH], finding.message[:MAX_LINE].strip(), places))
    return found


def _passage_at(text: str, at: int, starts: list[int]) -> str:
    """Return the text from one failure to the next. It starts at the test's heading, if there is one."""
    floor = max([at - _PASSAGE, 0, *(start + 1 for start in starts if start < at)])
    end = min([at + _PASSAGE, *(start for start in starts if start > at)])
    headings = [heading.start() for heading in _TEST_HEADING.finditer(text, floor, at)]
    following = _TEST_HEADING.search(text, at + 1, end)
    return text[headings[-1] if headings else at : following.start() if following else end]


def _places_in(text: str) -> list[SourcePlace]:
    found = _PLACE.finditer(text)
    return [SourcePlace(each[1] or each[3], int(each[2] or each[4] or 0) or None) for each in found]


def _gap(skipped: bool) -> str:
    return f"\n{_GAP}\n" if skipped else ""


def _lines_from(text: str, at: int, end: int) -> Iterator[Line]:
    stop = end if at < end else len(text) - 1
    while 0 <= at < stop:
        following = text.find("\n", at + 1)
        yield from _line_to_show(text, at, following)
        at = following


def _lines_before(text: str, end: int) -> Iterator[Line]:
    floor = max(0, end - 20 * MAX_EXCERPT)
    while (at := text.rfind("\n", floor, end)) >= 0:
        yield from _line_to_show(text, at, end)
        end = at


def _line_to_show(text: str, at: int, end: int) -> Iterator[Line]:
    line = text[at + 1 : end].rstrip()
    if line.strip(" -=_⎯") and not (line.lstrip().startswith("at ") and "node:internal" in line):
        yield at, line if len(line) <= _WIDTH else f"{line[: _WIDTH - 103]} {_GAP} {line[-100:]}"


def _with_gaps(text: str, chosen: dict[int, str]) -> Iterator[str]:
    previous = None
    for at in sorted(chosen):
        if previous is not None and text[text.find("\n", previous + 1) : at].strip(" -=_⎯\n"):
            yield _GAP
        yield chosen[at]
        previous = at
