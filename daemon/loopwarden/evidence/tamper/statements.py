"""An assertion that spans several lines is read as one."""

import re
from collections.abc import Iterator, Sequence

from loopwarden.evidence.tamper.languages import SourceLanguage

_MOST_LINES = 40
_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`[^`]*+`""")
_REMARK = re.compile(r" (?:#|//) .*")


def bare(text: str) -> str:
    """Blank out strings and comments, whose text must not be taken for operators."""
    return _REMARK.sub("", _STRING.sub('""', text))


def is_open(text: str) -> bool:
    return _depth(bare(text)) > 0


def joined(texts: Sequence[str], language: SourceLanguage, longest: int) -> Iterator[str]:
    """Yield the lines, with each assertion that spans several lines joined into one."""
    at = 0
    while at < len(texts):
        head, start = texts[at], at
        at += 1
        if at < len(texts) and _may_go_on(head[:longest], texts[at]):
            code = bare(head[:longest].strip())
            if language.assertion.search(code) and not code.startswith(language.comment):
                at = _end(texts, start, longest)
        yield head if at == start + 1 else _as_one(texts[start:at], language, longest)


def _may_go_on(head: str, following: str) -> bool:
    return _depth(head) > 0 or head.endswith("\\") or following.lstrip().startswith(".")


def _end(texts: Sequence[str], start: int, longest: int) -> int:
    """Find the statement's end.

    Brackets can mislead, so each further line must also be indented or close one.
    """
    indent, depth = _indent(texts[start]), 0
    for at in range(start + 1, end := min(len(texts), start + _MOST_LINES)):
        depth += _depth(bare(texts[at - 1][:longest]))
        first = texts[at].lstrip()[:1]
        inside = _indent(texts[at]) > indent or first in ")]}"
        if not (first == "." or (inside and (depth > 0 or texts[at - 1].endswith("\\")))):
            return at
    return end


def _as_one(texts: Sequence[str], language: SourceLanguage, longest: int) -> str:
    pieces = (text[:longest].strip().removesuffix("\\") for text in texts)
    code = " ".join(_REMARK.sub("", piece) for piece in pieces if not piece.startswith(language.comment))
    return " " * _indent(texts[0]) + code.replace("( ", "(").replace(" )", ")").replace(" .", ".")


def _depth(text: str) -> int:
    return text.count("(") + text.count("[") - text.count(")") - text.count("]")


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())
