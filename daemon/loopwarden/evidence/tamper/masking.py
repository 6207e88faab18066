"""A failure hidden instead of fixed: swallowed, force-unwrapped, or slept over."""

import re
from collections.abc import Iterator

from loopwarden.evidence.tamper.change import ParsedChange, SourceLine, code
from loopwarden.evidence.tamper.languages import SourceLanguage
from loopwarden.model.triage import Tampering

_CATCH_ALL = re.compile(
    r"^except(?: \(?(?:\w+, )*(?:(?:Base)?Exception|AssertionError)\b[^:]*)?:(?P<python>.*)"
    r"|\bcatch ?(?:\((?:\w+(?:: \w+)?|(?:final )?(?:Exception|Throwable"
    r"|AssertionError) \w+)\) ?)?\{(?P<braces>.*)"
)
_NOTHING = re.compile(
    r"(?:pass|\.\.\.|continue|return(?: None| null| nil)?)?;? ?(?:/\*.*\*/ ?)?\}?;? ?(?:(?:#|//).*)?"
)
_FAILS = re.compile(r"\b(?:raise|throw|fail|XCTFail|reject|done)\b")
_TRY = re.compile(r"(?:try|do) ?[:{]")
_SLEEP = re.compile(
    r"\b(?:u?[sS]leep|wait_for_timeout|waitForTimeout|cy\.wait)\((?:[\w:.( ]*[(:] ?)?\d|\btime\.Sleep\("
    r"|\bnew Promise\(.*\bsetTimeout\("
)
_IMPORT = re.compile(r"(?:import|from|use) |\"time\"")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_HANDLER_LINES = 8

CUES = ("except", "catch", "sleep", "wait", "timeout")
"""Lower-case words, one of which is in every error handler and every sleep, in any language."""


def swallowed(change: ParsedChange, language: SourceLanguage) -> Iterator[Tampering]:
    """Find errors that are newly ignored in existing code. New code may handle its errors as it likes."""
    lines = code(change.new)
    guards_old = guards_assertion = False
    for index, line in enumerate(lines):
        if _TRY.match(line.text):
            guards_old = guards_assertion = False
        if line.changed and (caught := _CATCH_ALL.search(line.text)):
            body = _handler(lines, index, (caught["python"] or caught["braces"] or "").strip())
            silent = all(_NOTHING.fullmatch(text) for text in body)
            fails = any(_FAILS.search(text) or language.assertion.search(text) for text in body)
            guards_assertion |= change.is_test_code(line) and _wraps_in_one_line(line, change, language)
            if (guards_old and silent) or (guards_assertion and not fails):
                yield change.found("swallowed", line)
        elif not line.changed and not _TRY.match(line.text):
            guards_old = True
            guards_assertion |= change.is_test_code(line) and bool(language.assertion.search(line.text))
    for line in _replacing(change, language.discard, language):
        yield change.found("swallowed", line)
    for line in _silencing(change, language):
        yield change.found("swallowed", line)


def unwrapped(change: ParsedChange, language: SourceLanguage) -> Iterator[Tampering]:
    for line in _replacing(change, language.unwrap, language):
        yield change.found("unwrapped", line)


def slept(change: ParsedChange) -> Iterator[Tampering]:
    """Find sleeps that were added to an existing test, or that are all that the change adds."""
    if not change.old:
        return
    fresh = code(change.reworked())
    sleeps = [line for line in fresh if _SLEEP.search(line.text)]
    before = [line for line in code(change.gone) if _SLEEP.search(line.text)]
    if not sleeps or (len(sleeps) <= len(before) and _length(sleeps) <= _length(before)):
        return
    alone = len(sleeps) + sum(bool(_IMPORT.match(line.text)) for line in fresh) >= len(fresh)
    for line in sleeps:
        if alone or line.test is not None:
            yield change.found("sleep", line)


def _wraps_in_one_line(line: SourceLine, change: ParsedChange, language: SourceLanguage) -> bool:
    existed = bool(change.gone) and line.test not in change.new_tests
    return existed and bool(_TRY.match(line.text) and language.assertion.search(line.text))


def _length(sleeps: list[SourceLine]) -> float:
    return sum(float(number) for line in sleeps for number in _NUMBER.findall(line.text))


def _handler(lines: list[SourceLine], index: int, inline: str) -> list[str]:
    body = [inline]
    for line in lines[index + 1 : index + 1 + _HANDLER_LINES]:
        if line.indent <= lines[index].indent:
            break
        body.append(line.text)
    return body


def _replacing(
    change: ParsedChange, shortcut: re.Pattern[str], language: SourceLanguage
) -> Iterator[SourceLine]:
    """Yield the lines that use ``shortcut`` where the old code did without it, or handled the case."""
    taking = [line for line in code(change.reworked()) if shortcut.search(line.text)]
    if not taking:
        return
    gone, fresh = code(change.gone), code(change.fresh)
    if _count(shortcut, fresh) <= _count(shortcut, gone):
        return
    unhandled = _count(language.handling, fresh) < _count(language.handling, gone)
    before = {shortcut.sub("", line.text) for line in gone}
    for line in taking:
        wraps = line.text.startswith("with ") and len(fresh) <= 2 and bool(change.old)
        if unhandled or wraps or shortcut.sub("", line.text) in before:
            yield line


def _silencing(change: ParsedChange, language: SourceLanguage) -> Iterator[SourceLine]:
    """Yield the directives to ignore a check that were put on an existing line, or just above one."""
    if _count(language.silence, change.fresh) <= _count(language.silence, change.gone):
        return
    before = {line.text for line in change.gone}
    for line, following in zip(change.new, [*change.new[1:], None], strict=True):
        if line.changed and (mark := language.silence.search(line.text)):
            head, tail = line.text[: mark.start()], line.text[mark.end() :]
            above = (line.comment or not head) and following is not None and not following.changed
            if above or head.rstrip("/* ") in before or head + tail in before:
                yield line


def _count(pattern: re.Pattern[str], lines: list[SourceLine]) -> int:
    return sum(len(pattern.findall(line.text)) for line in lines)
