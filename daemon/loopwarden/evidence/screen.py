"""Rules patterns out quickly, so that Python's `re` runs only on text that it is likely to match.

RE2 finds out in one pass, at a few nanoseconds a character, which of many patterns occur in a text. It knows
neither look-arounds nor back-references, so it is given a looser form of each pattern: one that matches
wherever the pattern does, and sometimes elsewhere. A screen therefore changes no result. The looser form has
no anchors either, so a pattern that is ruled out for a text is ruled out for each of its lines and slices.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import re2

Replacement = str | Callable[[re.Match[str]], str]

_ASCII = "".join(map(chr, range(128)))
_NOT_ASCII = "?"
"""RE2 reads the text as ASCII, in which this stands for any other character."""
_FOLDED_TO_ASCII = "İıſ\u212a"
"""If case is ignored, these match i, s or k."""
_CATEGORIES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}
_REPEATS = ("MAX_REPEAT", "MIN_REPEAT", "POSSESSIVE_REPEAT")
_LONGEST_COUNT = 16
_MEMORY = 4 * 2**20
"""The most that RE2 may use for one screen. It works more slowly, and not wrongly, if that runs out."""


class Screen:
    """Says which of several patterns may match a text. It is built when it is first used."""

    def __init__(self, patterns: Iterable["str | Screened"]) -> None:
        self._patterns = [(each, 0) if isinstance(each, str) else each.source for each in patterns]

    def passing(self, text: str) -> Sequence[int]:
        """Return the indexes of the patterns that may match, in no order."""
        return self._match(text.encode("ascii", "replace")) or ()

    @cached_property
    def _match(self) -> Callable[[bytes], list[int] | None]:
        options = re2.Options()
        options.encoding, options.max_mem = re2.Options.Encoding.LATIN1, _MEMORY
        patterns = re2.Set.SearchSet(options)
        for pattern, flags in self._patterns:
            parsed = _parser.parse(pattern, flags)
            patterns.Add(_loosened(parsed, parsed.state.flags, starts=True, ends=True))
        patterns.Compile()
        match: Callable[[bytes], list[int] | None] = patterns.Match
        return match


class Screened:
    """A pattern behind its own screen. That costs a microsecond, and pays if the pattern seldom matches."""

    def __init__(self, pattern: str, flags: int = 0) -> None:
        self.source = pattern, flags
        self.may_match = Screen([self]).passing

    @cached_property
    def compiled(self) -> re.Pattern[str]:
        return re.compile(*self.source)

    def search(self, text: str, start: int = 0, end: int = sys.maxsize) -> re.Match[str] | None:
        return self.compiled.search(text, start, end) if self.may_match(text[start:end]) else None

    def finditer(self, text: str) -> Iterator[re.Match[str]]:
        return self.compiled.finditer(text) if self.may_match(text) else iter(())

    def sub(self, replacement: Replacement, text: str) -> str:
        return self.compiled.sub(replacement, text) if self.may_match(text) else text


def _loosened(parsed: Iterable[tuple[Any, Any]], flags: int, *, starts: bool, ends: bool) -> str:
    """Write a part of a pattern for RE2. With `starts` or `ends`, nothing has to match on that side."""
    items = [(kind.name, value) for kind, value in parsed if kind.name not in ("AT", "ASSERT_NOT")]
    # Whatever is optional at an end changes no answer, and would only make RE2's automaton larger.
    while ends and items and items[-1][0] in _REPEATS and not items[-1][1][0]:
        del items[-1]
    while starts and items and items[0][0] in _REPEATS and not items[0][1][0]:
        del items[0]
    last = len(items) - 1
    return "".join(
        [_item(*item, flags, starts and at == 0, ends and at == last) for at, item in enumerate(items)]
    )


def _item(kind: str, value: Any, flags: int, starts: bool, ends: bool) -> str:
    if kind in ("LITERAL", "NOT_LITERAL", "ANY", "IN"):
        return _character(kind, tuple(value) if kind == "IN" else value, flags)
    if kind == "BRANCH":
        return f"(?:{'|'.join(_loosened(branch, flags, starts=starts, ends=ends) for branch in value[1])})"
    if kind == "SUBPATTERN":
        _, added, removed, inner = value
        return _loosened(inner, (flags | added) & ~removed, starts=starts, ends=ends)
    if kind == "ASSERT":
        direction, inner = value
        return _loosened(inner, flags, starts=False, ends=True) if ends and direction > 0 else ""
    if kind in _REPEATS:
        # Counting makes the automaton large too, so most repeats lose their upper bound.
        least, most, inner = value
        count = min(least, _LONGEST_COUNT)
        bounds = f"{count}" if starts or ends or most == count else "0,1" if most == 1 else f"{count},"
        return f"(?:{_loosened(inner, flags, starts=False, ends=False)}){{{bounds}}}"
    return "(?s:.*)"


@cache
def _character(kind: str, value: Any, flags: int) -> str:
    """Return the class of the ASCII characters that can stand for what one item of a pattern matches."""
    if kind == "ANY":
        return "(?s:.)" if flags & re.DOTALL else "."
    members = [(each.name, detail) for each, detail in value] if kind == "IN" else [("LITERAL", value)]
    listed = "".join(_listed(name, detail, flags) for name, detail in members)
    if kind == "NOT_LITERAL" or members[0][0] == "NEGATE":
        found = set(_ASCII).difference(listed) | {_NOT_ASCII}
    else:
        if flags & re.IGNORECASE:
            listed += listed.swapcase()
            listed += "iIsSkK" + _NOT_ASCII if set(listed) & set(_FOLDED_TO_ASCII) else ""
            listed += _NOT_ASCII if set(listed) & set("isk") else ""
        found = set(listed.encode("ascii", "replace").decode())
    return "[" + "".join(rf"\x{ord(each):02x}" for each in sorted(found)) + "]"


def _listed(kind: str, value: Any, flags: int) -> str:
    """Return a member's ASCII characters, and some of its others if it has any."""
    if kind == "LITERAL":
        return chr(value)
    if kind == "RANGE":
        low, high = value
        others = [each for each in (chr(high), *_FOLDED_TO_ASCII) if low <= ord(each) <= high]
        return "".join([_ASCII[low : high + 1], *others])
    if kind == "CATEGORY":
        escape = _CATEGORIES[value.name.rpartition("_")[2]]
        escape = escape.upper() if "NOT" in value.name else escape
        return "".join(re.findall(escape, _ASCII, flags & re.ASCII)) + "é"
    return ""
