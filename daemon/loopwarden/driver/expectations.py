"""Whether a failing test was made to expect something else.

The test may have been wrong, but only a person can say so. One that is renamed, reformatted or moved to
another API expects what it did before.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from loopwarden.evidence.diffs import read_diff
from loopwarden.evidence.tamper.change import ParsedChange, SourceLine, code
from loopwarden.evidence.tamper.languages import SourceLanguage, language_of
from loopwarden.model.triage import Failed

_VALUE = re.compile(
    r"""'([^']*)'|"([^"]*)"|(?<![\w.])(-?\d[\w.]*)|\b([Tt]rue|[Ff]alse|None|null|nil|undefined)\b"""
)
_NEGATION = re.compile(r"!=|\bnot\b(?! None)|\bassert_ne\b|Not(?:Equal|In)")
_CASES = re.compile(r"parametrize|\.each\b|Source\(|\[(?:test_)?case\(")


def rewritten(failures: Sequence[Failed], diff: str) -> list[str]:
    """Each place in words. ``diff`` must hold whole files, or a line may not be known as a test's."""
    places: list[str] = []
    for file in read_diff(diff):
        if file.old_path and (language := language_of(file.path)):
            change = ParsedChange(file.path, file.hunks, language)
            places += (f"{test} in {file.path}" for test in _asking_otherwise(change, language, failures))
    return places


def _asking_otherwise(
    change: ParsedChange, language: SourceLanguage, failures: Sequence[Failed]
) -> Iterator[str]:
    changed = dict.fromkeys(line.test for line in code(change.gone) if change.is_test_code(line))
    for test in changed:
        # A constant or a fixture serves any test, and a renamed test goes on under its new name.
        own = [each for each in failures if test is None or _names(each.id, test)]
        names = change.new_tests if test in change.lost_tests else {test}
        old = [line for line in code(change.old) if line.test == test]
        new = [line for line in code(change.new) if line.test in names]
        if not own or not new:
            continue
        asserts_otherwise = test is not None and _asserts_otherwise(old, new, language)
        if asserts_otherwise or any(_takes_the_result(old, new, each.message) for each in own):
            yield test or "a value"


def _asserts_otherwise(old: list[SourceLine], new: list[SourceLine], language: SourceLanguage) -> bool:
    """A value that it asserted is nowhere in the test any more, or an assertion was turned round."""
    before, after = list(_assertions(old, language)), list(_assertions(new, language))
    turned = len(before) == len(after) and _negations(before) != _negations(after)
    return turned or bool(_values(before).keys() - _values(line.text for line in new).keys())


def _takes_the_result(old: list[SourceLine], new: list[SourceLine], message: str) -> bool:
    """One of the values that the failure compared has given way to the other."""
    before, after = (_values(line.text for line in lines) for lines in (old, new))
    compared = _values([message]).keys()
    return bool(compared & (before - after).keys() and compared & (after - before).keys())


def _assertions(lines: list[SourceLine], language: SourceLanguage) -> Iterator[str]:
    """With the lines that they run on to, and the tables of cases that feed them."""
    depth = 0
    for line in lines:
        if depth > 0 or language.assertion.search(line.text) or _CASES.search(line.text):
            text = _without_comment(line.text, language)
            bare = _VALUE.sub("", text)
            depth = max(0, depth + sum(map(bare.count, "([")) - sum(map(bare.count, ")]")))
            yield text


def _without_comment(text: str, language: SourceLanguage) -> str:
    start = _VALUE.sub(lambda found: "_" * len(found[0]), text).find(f" {language.comment[0]}")
    return text if start < 0 else text[:start]


def _values(texts: Iterable[str]) -> Counter[str]:
    return Counter("".join(found) for text in texts for found in _VALUE.findall(text))


def _negations(texts: Iterable[str]) -> int:
    return sum(len(_NEGATION.findall(_VALUE.sub("", text))) for text in texts)


def _names(failure: str, test: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(test)}(?!\w)", failure) is not None
