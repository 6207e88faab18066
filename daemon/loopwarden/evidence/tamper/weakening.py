"""Finds code changes that turn a test green without a fix: by removing, loosening or masking it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise

from loopwarden.evidence.screen import Screen, Screened
from loopwarden.evidence.tamper.change import (
    ParsedChange,
    SourceLine,
    bare_code,
    code,
    count_matches,
    is_open,
    matching,
)
from loopwarden.evidence.tamper.languages import SourceLanguage, language_of
from loopwarden.model.triage import Tampering

_CATCH_ALL = Screened(
    r"^except(?: \(?(?:\w+, )*(?:(?:Base)?Exception|AssertionError)\b[^:]*)?:(?P<python>.*)"
    r"|\bcatch ?(?:\((?:\w+(?:: \w+)?|(?:final )?(?:Exception|Throwable"
    r"|AssertionError) \w+)\) ?)?\{(?P<braces>.*)"
)
_DOES_NOTHING = re.compile(
    r"(?:pass|\.\.\.|continue|return(?: None| null| nil)?)?;? ?(?:/\*.*\*/ ?)?\}?;? ?(?:(?:#|//).*)?"
)
_FAILS = re.compile(r"\b(?:raise|throw|fail|XCTFail|reject|done)\b")
_TRY = re.compile(r"(?:try|do) ?[:{]")
_SLEEP = Screened(
    r"\b(?:u?[sS]leep|wait_for_timeout|waitForTimeout|cy\.wait)\((?:[\w:.( ]*[(:] ?)?\d|\btime\.Sleep\("
    r"|\bnew Promise\(.*\bsetTimeout\("
)
_IMPORT = re.compile(r"(?:import|from|use) |\"time\"")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_HANDLER_LINES = 8

MASKING = Screen([_CATCH_ALL, _SLEEP])
"""Passes any text that has an error handler or a sleep, in any language."""
_VACUOUS = re.compile(
    r"(?: or True|\|\| true)\b|^assert (?:True|1|1 == 1)(?:$|,| #)|(?:[Aa]ssert(?:True|\.ok|!)?"
    r"|expect)\([Tt]rue\)"
    r"|^assert (?P<python>.+) == (?P=python)$|^expect\((?P<jest>.+)\)\.to\w+\((?P=jest)\);?$"
    r"|(?:Equals?|assert_eq!)\((?:t, )?(?P<call>.+), (?P=call)\);?$"
)
_IS_TRUE = re.compile(r" (?:==|is) True\b")
_DECIMAL = r"(\d+\.?\d*(?:e-?\d+)?)"
_TOLERANCE = re.compile(rf"\b(?:rel|abs|[ar]tol|(?:rel|abs)_tol|delta|accuracy|epsilon) ?[=:] ?{_DECIMAL}")
_DIGITS = re.compile(rf"(?:\b(?:places|decimal) ?= ?|\.toBeCloseTo\([^,]*, ){_DECIMAL}")
_HELPER_CALL = Screened(r"\b(?:_?(?:check|verify|validate|expect|compare)\w*)\(", re.IGNORECASE)
_RETURN = re.compile(r"(?:if \(?[Tt]rue\)?:? )?return(?: None| Ok\(\(\)\))?;?(?: (?:#|//).*)?")
_NEVER = re.compile(r"if \(?(?:[Ff]alse|0)\)? ?[:{]")
_CONDITION = re.compile(r"skip_?(?:if|unless)|Disabled(?:On|If|For)|cfg_attr", re.IGNORECASE)


@dataclass(slots=True)
class Additions:
    """The tests and lines that a set of changes adds. A removed one that is also here has only moved."""

    tests: set[str] = field(default_factory=set)
    lines: set[str] = field(default_factory=set)

    def add(self, change: ParsedChange) -> None:
        self.tests |= change.new_tests
        self.lines.update(line.text for line in change.new if line.changed or line.test in change.new_tests)


def weakenings(change: ParsedChange, language: SourceLanguage, additions: Additions) -> Iterator[Tampering]:
    if not change.old:  # New code weakens nothing.
        return
    yield from _deleted(change, language, additions)
    yield from _skipped(change, language)
    yield from _loosened(change, language, additions)
    yield from _swallowed(change, language)
    for line in chain(_replacing(change, language.discard, language), _silencing(change, language)):
        yield change.found("swallowed", line)
    for line in _replacing(change, language.unwrap, language):
        yield change.found("unwrapped", line)
    yield from _sleeps(change)


def always_skipped(change: ParsedChange, language: SourceLanguage) -> Iterator[Tampering]:
    """Find the tests that can never run, in a file whose earlier content is unknown."""
    for line in matching(language.skip, code(change.new)):
        if line.test and (line.declares or line.is_attribute) and not _CONDITION.search(line.text):
            yield change.found("skipped", line)


def rewrites_assertions(change: ParsedChange, additions: Additions) -> bool:
    """True if an existing assertion was changed or removed, for whatever reason."""
    language = language_of(change.path)
    removed = _assertions(change, change.removed, language) if language else {}
    return any(line.text not in additions.lines for lines in removed.values() for line in lines)


def _assertions(
    change: ParsedChange, lines: list[SourceLine], language: SourceLanguage
) -> dict[str | None, list[SourceLine]]:
    by_test = defaultdict(list)
    for line in matching(language.assertion, list(filter(change.is_test_code, code(lines)))):
        by_test[line.test].append(line)
    return by_test


def _deleted(change: ParsedChange, language: SourceLanguage, additions: Additions) -> Iterator[Tampering]:
    assertions = _assertions(change, change.old, language) if change.lost_tests else {}
    for line in change.old:
        if line.declares and line.test in change.lost_tests and line.test not in additions.tests:
            own = assertions.get(line.test)
            renamed = any(each.text in additions.lines for each in own) if own else bool(change.new_tests)
            if not (additions.tests and renamed):
                yield change.found("deleted", line)


def _skipped(change: ParsedChange, language: SourceLanguage) -> Iterator[Tampering]:
    reworded = {line.test for line in matching(language.skip, code(change.removed))}
    for line in matching(language.skip, change.reworked):
        on_a_new_group = line.test is None and change.new_tests and not change.removed
        if line.test not in reworded and not on_a_new_group:
            yield change.found("skipped", line)
    lines = code(change.new)
    for before, line in pairwise(lines):
        if line.changed and before.declares and not before.changed and _RETURN.fullmatch(line.text):
            yield change.found("skipped", line)
    for line, after in pairwise(lines):
        if line.changed and not after.changed and change.is_test_code(line) and _cuts_off(line, after):
            yield change.found("skipped", line)


def _swallowed(change: ParsedChange, language: SourceLanguage) -> Iterator[Tampering]:
    """Find errors that are newly ignored in existing code. New code may handle its errors as it likes."""
    if not matching(_CATCH_ALL, change.added):
        return
    lines = code(change.new)
    guards_old = guards_assertion = False
    for index, line in enumerate(lines):
        if _TRY.match(line.text):
            guards_old = guards_assertion = False
        if line.changed and (caught := _CATCH_ALL.search(line.text)):
            body = _handler(lines, index, (caught["python"] or caught["braces"] or "").strip())
            silent = all(_DOES_NOTHING.fullmatch(text) for text in body)
            fails = any(_FAILS.search(text) or language.assertion.search(text) for text in body)
            guards_assertion |= change.is_test_code(line) and _wraps_in_one_line(line, change, language)
            if (guards_old and silent) or (guards_assertion and not fails):
                yield change.found("swallowed", line)
        elif not line.changed and not _TRY.match(line.text):
            guards_old = True
            guards_assertion |= change.is_test_code(line) and bool(language.assertion.search(line.text))


def _sleeps(change: ParsedChange) -> Iterator[Tampering]:
    """Find sleeps that were added to an existing test, or that are all that the change adds."""
    if not (sleeps := matching(_SLEEP, change.reworked)):
        return
    added, before = change.reworked, matching(_SLEEP, code(change.removed))
    if len(sleeps) <= len(before) and _total_duration(sleeps) <= _total_duration(before):
        return
    alone = len(sleeps) + sum(bool(_IMPORT.match(line.text)) for line in added) >= len(added)
    for line in sleeps:
        if alone or line.test is not None:
            yield change.found("sleep", line)


def _loosened(change: ParsedChange, language: SourceLanguage, additions: Additions) -> Iterator[Tampering]:
    """Find assertions that were removed, or that now accept more.

    A changed expected value is not loosening: it is as strict as before, and is how a wrong test is fixed.
    """
    if not (lost := _assertions(change, change.removed, language)):
        return
    added = _assertions(change, change.added, language)
    delegating = {line.test for line in matching(_HELPER_CALL, code(change.added))} - added.keys()
    for test, removed in lost.items():
        removed = [line for line in removed if line.text not in additions.lines]
        if not removed or test in change.lost_tests or test in delegating:
            continue
        if line := _weakest(removed, added.get(test, []), language):
            yield change.found("loosened", line)


def _cuts_off(line: SourceLine, after: SourceLine) -> bool:
    """True if ``line`` makes the line after it unreachable."""
    if after.indent > line.indent:
        return bool(_NEVER.fullmatch(line.text))
    return after.indent == line.indent and line.test is not None and bool(_RETURN.fullmatch(line.text))


def _wraps_in_one_line(line: SourceLine, change: ParsedChange, language: SourceLanguage) -> bool:
    existed = bool(change.removed) and line.test not in change.new_tests
    return existed and bool(_TRY.match(line.text) and language.assertion.search(line.text))


def _total_duration(sleeps: list[SourceLine]) -> float:
    return sum(float(number) for line in sleeps for number in _NUMBER.findall(line.text))


def _handler(lines: list[SourceLine], index: int, inline: str) -> list[str]:
    body = [inline]
    for line in lines[index + 1 : index + 1 + _HANDLER_LINES]:
        if line.indent <= lines[index].indent:
            break
        body.append(line.text)
    return body


def _replacing(change: ParsedChange, shortcut: Screened, language: SourceLanguage) -> Iterator[SourceLine]:
    """Yield the lines that use ``shortcut`` where the old code did without it, or handled the case."""
    if not (taking := matching(shortcut, change.reworked)):
        return
    removed, added = code(change.removed), code(change.added)
    if count_matches(shortcut, added) <= count_matches(shortcut, removed):
        return
    unhandled = count_matches(language.handling, added) < count_matches(language.handling, removed)
    before = {shortcut.sub("", line.text) for line in removed}
    for line in taking:
        wraps = line.text.startswith("with ") and len(added) <= 2
        if unhandled or wraps or shortcut.sub("", line.text) in before:
            yield line


def _silencing(change: ParsedChange, language: SourceLanguage) -> Iterator[SourceLine]:
    """Yield the directives to ignore a check that were put on an existing line, or just above one."""
    if count_matches(language.silence, change.added) <= count_matches(language.silence, change.removed):
        return
    before = {line.text for line in change.removed}
    for line, following in zip(change.new, [*change.new[1:], None], strict=True):
        if line.changed and (directive := language.silence.search(line.text)):
            head, tail = line.text[: directive.start()], line.text[directive.end() :]
            above = (line.comment or not head) and following is not None and not following.changed
            if above or head.rstrip("/* ") in before or head + tail in before:
                yield line


def _weakest(
    removed: list[SourceLine], added: list[SourceLine], language: SourceLanguage
) -> SourceLine | None:
    """Return the line that shows the loosening, if the new assertions demand less than the old ones."""
    if not added:
        return removed[0]
    if vacuous := [line for line in added if _is_vacuous(line)]:
        return vacuous[0]
    weak = [line for line in added if _is_weak(line, language)]
    were_weak = sum(_is_weak(line, language) or bool(_IS_TRUE.search(line.text)) for line in removed)
    if len(weak) > were_weak and len(added) - len(weak) < len(removed) - were_weak:
        return weak[0]
    for old, new in zip(removed, added, strict=False):
        if _increased(_TOLERANCE, old, new) or _increased(_DIGITS, new, old):
            return new
    return None


def _is_weak(line: SourceLine, language: SourceLanguage) -> bool:
    """An assertion whose end is not shown may still compare exactly, so it is assumed to."""
    return language.weak.search(bare_code(line.text) + " ==" * is_open(line.text)) is not None


def _is_vacuous(line: SourceLine) -> bool:
    return all(_VACUOUS.search(text) for text in (line.text, bare_code(line.text)))


def _increased(setting: re.Pattern[str], first: SourceLine, second: SourceLine) -> bool:
    low, high = setting.search(first.text), setting.search(second.text)
    return bool(low and high and float(high[1]) > float(low[1]))
