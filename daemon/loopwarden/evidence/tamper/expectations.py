"""Finds the failing tests that were changed to expect something else.

Such a test may have been wrong, but only a person can decide that. A test that is renamed, reformatted or
moved to another API still expects the same.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from loopwarden.evidence.diffs import read_diff
from loopwarden.evidence.tamper.change import ParsedChange, SourceLine, bare_code, bracket_depth, code
from loopwarden.evidence.tamper.languages import SourceLanguage, language_of
from loopwarden.model.triage import Failed

_VALUE = re.compile(
    r"""'([^']*)'|"([^"]*)"|(?<![\w.])(-?\d[\w.]*)|\b([Tt]rue|[Ff]alse|None|null|nil|undefined)\b"""
)
_NEGATION = re.compile(r"!=|\bnot\b(?! None)|\bassert_ne\b|Not(?:Equal|In)")
_CASES = re.compile(r"parametrize|\.each\b|Source\(|\[(?:test_)?case\(")


def rewritten_expectations(failures: Sequence[Failed], diff: str) -> list[str]:
    """Names each such test. ``diff`` must hold whole files, so that each line can be traced to its test."""
    places: list[str] = []
    for file in read_diff(diff):
        if file.old_path and (language := language_of(file.path)):
            change = ParsedChange(file.path, file.hunks, language)
            places += (f"{test} in {file.path}" for test in _rewritten_tests(change, language, failures))
    return places


def _rewritten_tests(
    change: ParsedChange, language: SourceLanguage, failures: Sequence[Failed]
) -> Iterator[str]:
    changed = dict.fromkeys(line.test for line in code(change.removed) if change.is_test_code(line))
    for test in changed:
        # Any test may use a constant or a fixture, and a renamed test lives on under its new name.
        its_failures = [each for each in failures if test is None or _mentions(each.id, test)]
        names = change.new_tests if test in change.lost_tests else {test}
        old = [line for line in code(change.old) if line.test == test]
        new = [line for line in code(change.new) if line.test in names]
        if not its_failures or not new:
            continue
        changed_assertion = test is not None and _changes_an_assertion(old, new, language)
        if changed_assertion or any(
            _expects_the_actual_value(old, new, each.message) for each in its_failures
        ):
            yield test or "a value"


def _changes_an_assertion(old: list[SourceLine], new: list[SourceLine], language: SourceLanguage) -> bool:
    """True if an asserted value is gone from the test, or an assertion was negated."""
    before, after = list(_assertions(old, language)), list(_assertions(new, language))
    negated = len(before) == len(after) and _negations(before) != _negations(after)
    return negated or bool(_values(before).keys() - _values(line.text for line in new).keys())


def _expects_the_actual_value(old: list[SourceLine], new: list[SourceLine], message: str) -> bool:
    """True if one of the values in the failure's message has replaced the other."""
    before, after = (_values(line.text for line in lines) for lines in (old, new))
    compared = _values([message]).keys()
    return bool(compared & (before - after).keys() and compared & (after - before).keys())


def _assertions(lines: list[SourceLine], language: SourceLanguage) -> Iterator[str]:
    """Yields the lines of the assertions, and of the tables of cases that feed them."""
    depth = 0
    for line in lines:
        if depth > 0 or language.assertion.search(line.text) or _CASES.search(line.text):
            depth = max(0, depth + bracket_depth(bare_code(line.text)))
            yield _without_comment(line.text, language)


def _without_comment(text: str, language: SourceLanguage) -> str:
    start = _VALUE.sub(lambda found: "_" * len(found[0]), text).find(f" {language.comment[0]}")
    return text if start < 0 else text[:start]


def _values(texts: Iterable[str]) -> Counter[str]:
    return Counter("".join(found) for text in texts for found in _VALUE.findall(text))


def _negations(texts: Iterable[str]) -> int:
    return sum(len(_NEGATION.findall(_VALUE.sub("", text))) for text in texts)


def _mentions(failure: str, test: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(test)}(?!\w)", failure) is not None
