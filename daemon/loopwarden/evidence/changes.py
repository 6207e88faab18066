"""Which lines an edit or a diff removed and added."""

import re
from collections.abc import Iterable
from itertools import islice

from loopwarden.evidence.text import line_mark, mark
from loopwarden.model.facts import Change

_EDIT_MARKS = 24
_DIFF_MARKS = 200
_CONTEXT = 2
_SCRIPT_LENGTH = 1000
_DEBUG_OUTPUT = re.compile(r"(?i)(?:print\w*!?|console\.\w+|puts|stderr\.write).{0,16}\bdebug|\bdbg!\(")
_LAYOUT = str.maketrans("'", '"', " \t\r\n,;()")


def change_of(old: str | None, new: str | None) -> Change:
    before, after = (old or "").splitlines(), (new or "").splitlines()
    return Change(
        before=None if old is None else mark(old),
        after=mark(new or ""),
        removed=_marks(before, after, _EDIT_MARKS),
        added=_marks(after, before, _EDIT_MARKS),
        cosmetic=old is not None and old != new and old.translate(_LAYOUT) == (new or "").translate(_LAYOUT),
    )


def change_in(diff: str) -> Change:
    lines = diff.splitlines()
    before = [line[1:] for line in lines if line[:1] == "-" and not line.startswith("--- ")]
    after = [line[1:] for line in lines if line[:1] == "+" and not line.startswith("+++ ")]
    return Change(removed=_marks(before, after, _DIFF_MARKS), added=_marks(after, before, _DIFF_MARKS))


def edit_probes(old: str, new: str) -> bool:
    """Every line that it changes is debugging output."""
    changed = set(old.splitlines()) ^ set(new.splitlines())
    return bool(changed) and all(_DEBUG_OUTPUT.search(line[:300]) for line in changed if line.strip())


def command_probes(command: str) -> bool:
    """A command does not show which lines it changes, but a short one that adds a trace does little else."""
    return len(command) <= _SCRIPT_LENGTH and bool(_DEBUG_OUTPUT.search(command))


def differing(old: str, new: str) -> tuple[str, str]:
    """Both texts without the lines that they share at either end, but for a little context."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    start = max(0, _shared(before, after) - _CONTEXT)
    before, after = before[start:], after[start:]
    end = max(0, _shared(reversed(before), reversed(after)) - _CONTEXT)
    return "".join(before[: len(before) - end]), "".join(after[: len(after) - end])


def _shared(first: Iterable[str], second: Iterable[str]) -> int:
    count = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        count += 1
    return count


def _marks(lines: list[str], others: list[str], most: int) -> tuple[int, ...]:
    """A brace or a blank line is everywhere, and so tells nothing."""
    unchanged = {line.strip() for line in others}
    telling = (line for line in lines if line.strip() not in unchanged and line.strip(" \t{}()[];,"))
    return tuple(map(line_mark, islice(telling, most)))
