"""Parses both sides of a file's change into lines, and finds the test that each line belongs to."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from loopwarden.evidence.diffs import Hunk
from loopwarden.evidence.screen import Screened
from loopwarden.evidence.tamper.languages import SourceLanguage, holds_tests, language_of
from loopwarden.model.triage import Tampering

_MAX_LINES = 40
_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`[^`]*+`""")
_REMARK = re.compile(r" (?:#|//) .*")
LONGEST_LINE = 300
"""A longer line is generated text. Cutting it bounds the cost of every regular expression."""

Kind = Literal["deleted", "skipped", "loosened", "swallowed", "unwrapped", "sleep", "configuration"]


class SourceLine(Struct, gc=False):
    text: str
    indent: int
    comment: bool = False
    test: str | None = None
    declares: bool = False
    """True if the line declares that test."""
    changed: bool = False
    """True if the other side lacks the line. A line that only moved or was indented is not changed."""

    @property
    def is_attribute(self) -> bool:
        return self.text.startswith(("@", "#["))


class ParsedChange:
    def __init__(self, path: str, hunks: Sequence[Hunk]) -> None:
        self.path, language = path, language_of(path)
        self.old = [line for hunk in hunks for line in _read(hunk.heading, hunk.old, language)]
        self.new = [line for hunk in hunks for line in _read(hunk.heading, hunk.new, language)]
        self.removed = _without(self.old, self.new)
        self.added = _without(self.new, self.old)
        before, after = _tests(self.old), _tests(self.new)
        self.lost_tests = before - after
        self.new_tests = after - before
        self.in_tests = holds_tests(path)
        self.reworked = [line for line in code(self.added) if line.test not in self.new_tests]
        """The added code outside new tests. However a new test is written, it weakens nothing."""

    def is_test_code(self, line: SourceLine) -> bool:
        return self.in_tests or line.test is not None

    def found(self, kind: Kind, line: SourceLine) -> Tampering:
        return Tampering(self.path, kind, line.text, line.test)


def tests_declared(path: str, texts: list[str]) -> set[str]:
    language, text = language_of(path), " ".join(" ".join(texts).split())
    if language and (language.test.may_match(text) or language.attribute.may_match(text)):
        return _tests(_read("", texts, language))
    return set()


def code(lines: Iterable[SourceLine]) -> list[SourceLine]:
    return [line for line in lines if not line.comment]


def bare_code(text: str) -> str:
    """Blank out strings and comments, whose text must not be taken for operators."""
    return _REMARK.sub("", _STRING.sub('""', text))


def is_open(text: str) -> bool:
    return bracket_depth(bare_code(text)) > 0


def matching(pattern: Screened, lines: list[SourceLine]) -> list[SourceLine]:
    if not lines or not pattern.may_match("\n".join([line.text for line in lines])):
        return []
    search = pattern.compiled.search
    return [line for line in lines if search(line.text)]


def count_matches(pattern: Screened, lines: list[SourceLine]) -> int:
    return sum(len(pattern.compiled.findall(line.text)) for line in matching(pattern, lines))


def bracket_depth(text: str) -> int:
    return text.count("(") + text.count("[") - text.count(")") - text.count("]")


def _tests(lines: list[SourceLine]) -> set[str]:
    return {line.test for line in lines if line.test is not None}


def _without(lines: list[SourceLine], others: list[SourceLine]) -> list[SourceLine]:
    """Return the lines that ``others`` lacks. Lines pair up within a test first, to name the right test."""
    in_place = Counter([(line.text, line.test) for line in others])
    unpaired = []
    for line in lines:
        if in_place.get(place := (line.text, line.test)):
            in_place[place] -= 1
        else:
            unpaired.append(line)
    elsewhere = Counter([text for text, _ in in_place.elements()])
    for line in unpaired:
        if elsewhere.get(line.text):
            elsewhere[line.text] -= 1
        else:
            line.changed = True
    return [line for line in unpaired if line.changed]


def _read(heading: str, texts: list[str], language: SourceLanguage | None) -> list[SourceLine]:
    comment = language.comment if language else ("#", "//")
    lines = []
    may_assert = language and language.assertion.may_match("\n".join(texts))
    for raw in (heading, *(_joined(texts, language) if language and may_assert else texts)):
        if text := " ".join(raw[: 2 * LONGEST_LINE].split())[:LONGEST_LINE]:
            is_comment = text.startswith(comment) and not text.startswith("//go:")
            lines.append(SourceLine(text, _indent(raw), is_comment))
    if language:
        _assign_tests(code(lines), language)
    return lines


def _assign_tests(lines: list[SourceLine], language: SourceLanguage) -> None:
    """Set each line's test. A test extends from its attributes to the next declaration outside it."""
    test: str | None = None
    depth = 0
    attributes: list[SourceLine] = []
    names_a_test, declares = language.test.compiled.search, language.function.compiled.search
    for line in lines:
        if line.is_attribute or (attributes and _continues(line, attributes[0])):
            attributes.append(line)
        named = names_a_test(line.text)
        declared = named or declares(line.text)
        if declared and (test is None or line.indent <= depth or named):
            marked = any(language.attribute.search(attribute.text) for attribute in attributes)
            test = declared[declared.lastindex or 0] if named or marked else None
            depth, line.declares, line.test = line.indent, test is not None, test
            for attribute in attributes:
                attribute.test = test
        elif line.indent > depth:
            line.test = test
        if declared or (attributes and attributes[-1] is not line):
            attributes = []


def _continues(line: SourceLine, attribute: SourceLine) -> bool:
    return line.indent > attribute.indent or line.text.startswith(")")


def _joined(texts: Sequence[str], language: SourceLanguage) -> Iterator[str]:
    """Yield the lines, with each assertion that spans several lines joined into one."""
    at = 0
    while at < len(texts):
        head, start = texts[at], at
        at += 1
        if at < len(texts) and _may_go_on(head[:LONGEST_LINE], texts[at]):
            code = bare_code(head[:LONGEST_LINE].strip())
            if language.assertion.compiled.search(code) and not code.startswith(language.comment):
                at = _statement_end(texts, start)
        yield head if at == start + 1 else _as_one(texts[start:at], language)


def _may_go_on(head: str, following: str) -> bool:
    if head.endswith("\\") or following.lstrip().startswith("."):
        return True
    return ("(" in head or "[" in head) and bracket_depth(head) > 0


def _statement_end(texts: Sequence[str], start: int) -> int:
    """Find the statement's end. Brackets can mislead, so a line must also be indented or close one."""
    indent, depth = _indent(texts[start]), 0
    for at in range(start + 1, end := min(len(texts), start + _MAX_LINES)):
        depth += bracket_depth(bare_code(texts[at - 1][:LONGEST_LINE]))
        first = texts[at].lstrip()[:1]
        inside = _indent(texts[at]) > indent or first in ")]}"
        if not (first == "." or (inside and (depth > 0 or texts[at - 1].endswith("\\")))):
            return at
    return end


def _as_one(texts: Sequence[str], language: SourceLanguage) -> str:
    pieces = (text[:LONGEST_LINE].strip().removesuffix("\\") for text in texts)
    code = " ".join(_REMARK.sub("", piece) for piece in pieces if not piece.startswith(language.comment))
    return " " * _indent(texts[0]) + code.replace("( ", "(").replace(" )", ")").replace(" .", ".")


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())
