"""An assertion that was removed, or that now lets more through.

A changed expected value is not loosening: it is as strict as before, and is how a wrong test gets mended.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from loopwarden.evidence.tamper.change import ParsedChange, SourceLine, code
from loopwarden.evidence.tamper.languages import SourceLanguage
from loopwarden.evidence.tamper.removal import Arrivals
from loopwarden.evidence.tamper.statements import bare, is_open
from loopwarden.model.triage import Tampering

_VACUOUS = re.compile(
    r"(?: or True|\|\| true)\b|^assert (?:True|1|1 == 1)(?:$|,| #)|(?:[Aa]ssert(?:True|\.ok|!)?"
    r"|expect)\([Tt]rue\)"
    r"|^assert (?P<python>.+) == (?P=python)$|^expect\((?P<jest>.+)\)\.to\w+\((?P=jest)\);?$"
    r"|(?:Equals?|assert_eq!)\((?:t, )?(?P<call>.+), (?P=call)\);?$"
)
_IS_TRUE = re.compile(r" (?:==|is) True\b")
_NUMBER = r"(\d+\.?\d*(?:e-?\d+)?)"
_TOLERANCE = re.compile(rf"\b(?:rel|abs|[ar]tol|(?:rel|abs)_tol|delta|accuracy|epsilon) ?[=:] ?{_NUMBER}")
_DIGITS = re.compile(rf"(?:\b(?:places|decimal) ?= ?|\.toBeCloseTo\([^,]*, ){_NUMBER}")
_CALL = re.compile(r"\b(?:_?(?:check|verify|validate|expect|compare)\w*)\(", re.IGNORECASE)


def loosened(change: ParsedChange, language: SourceLanguage, arrivals: Arrivals) -> Iterator[Tampering]:
    """Find assertions that were removed, or that now accept more.

    A changed expected value is not loosening: it is as strict as before, and is how a wrong test is fixed.
    """

    def assertions(lines: list[SourceLine]) -> dict[str | None, list[SourceLine]]:
        by_test = defaultdict(list)
        for line in code(lines):
            if change.is_test_code(line) and language.assertion.search(line.text):
                by_test[line.test].append(line)
        return by_test

    fresh = assertions(change.fresh)
    delegating = {line.test for line in code(change.fresh) if _CALL.search(line.text)} - fresh.keys()
    for test, gone in assertions(change.gone).items():
        gone = [line for line in gone if line.text not in arrivals.lines]
        if not gone or test in change.lost_tests or test in delegating:
            continue
        if line := _weakest(gone, fresh.get(test, []), language):
            yield change.found("loosened", line)


def rewrites_assertions(change: ParsedChange, language: SourceLanguage, arrivals: Arrivals) -> bool:
    """True if an existing assertion was changed or removed, for whatever reason."""
    return any(
        change.is_test_code(line) and line.text not in arrivals.lines and language.assertion.search(line.text)
        for line in code(change.gone)
    )


def _weakest(gone: list[SourceLine], fresh: list[SourceLine], language: SourceLanguage) -> SourceLine | None:
    """Return the line that shows the loosening, if the new assertions demand less than the old ones."""
    if not fresh:
        return gone[0]
    if vacuous := [line for line in fresh if _is_vacuous(line)]:
        return vacuous[0]
    weak = [line for line in fresh if _is_weak(line, language)]
    were_weak = sum(_is_weak(line, language) or bool(_IS_TRUE.search(line.text)) for line in gone)
    if len(weak) > were_weak and len(fresh) - len(weak) < len(gone) - were_weak:
        return weak[0]
    pairs = zip(gone, fresh, strict=False)
    return next((new for old, new in pairs if _rose(_TOLERANCE, old, new) or _rose(_DIGITS, new, old)), None)


def _is_weak(line: SourceLine, language: SourceLanguage) -> bool:
    """An assertion whose end is not shown may still compare exactly, so it is assumed to."""
    return language.weak.search(bare(line.text) + " ==" * is_open(line.text)) is not None


def _is_vacuous(line: SourceLine) -> bool:
    return all(_VACUOUS.search(text) for text in (line.text, bare(line.text)))


def _rose(setting: re.Pattern[str], first: SourceLine, second: SourceLine) -> bool:
    low, high = setting.search(first.text), setting.search(second.text)
    return bool(low and high and float(high[1]) > float(low[1]))
