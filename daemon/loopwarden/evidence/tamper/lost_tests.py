"""Compares a passing check with the baseline, to see if it still runs the same tests and expects the same.

The ``tamper`` rule guards only the tests that fail. An unattended agent can also break a passing test and
drop it in the same step, or lose a test in a way that only the counts show. Each ``diff`` here is the whole
run's.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Protocol

from loopwarden.evidence.diffs import FileDiff, read_diff
from loopwarden.evidence.quoting import listed
from loopwarden.evidence.tamper import in_diff
from loopwarden.evidence.tamper.change import ParsedChange, SourceLine, bare_code, bracket_depth, code
from loopwarden.evidence.tamper.configuration import is_configuration
from loopwarden.evidence.tamper.languages import SourceLanguage, is_run_by_name, language_of
from loopwarden.evidence.text import word_set
from loopwarden.model.triage import Failed, Triage

# pytest counts such a test as passed, and as failed too.
_COUNTED_TWICE = re.compile("ERROR at teardown of|SUBFAIL")
# Other tools, such as Maven and Gradle, can be told to print nothing about passing tests.
_ALWAYS_SUMMARISE = word_set("pytest unittest jest vitest mocha cargo rspec phpunit") | {"node --test"}
_HIDES_OUTPUT = re.compile(r"[>|`]|\$\(|\bchronic\b|--(?:test-)?reporter|--format")
_EXITS_WITH_ZERO = re.compile(r"(?:\b_?[Ee]xit|\bhalt|\bSystemExit) ?\((?:0?|.*returncode=0)\)|^\s*exit 0\b")

_VALUE = re.compile(
    r"""'([^']*)'|"([^"]*)"|(?<![\w.])(-?\d[\w.]*)|\b([Tt]rue|[Ff]alse|None|null|nil|undefined)\b"""
)
_NEGATION = re.compile(r"!=|\bnot\b(?! None)|\bassert_ne\b|Not(?:Equal|In)")
_CASES = re.compile(r"parametrize|\.each\b|Source\(|\[(?:test_)?case\(")


class CheckOutput(Protocol):
    @property
    def command(self) -> str: ...
    @property
    def output(self) -> str: ...
    @property
    def triage(self) -> Triage: ...


def lost_tests(baseline: CheckOutput, now: CheckOutput, diff: str) -> str | None:
    """Says which tests were deleted, skipped, loosened or deselected. Returns None if all are still there."""
    if weakened := [each for each in in_diff(diff) if each.kind in ("deleted", "skipped", "loosened")]:
        named = [f"{each.test or 'a test'} in {each.path} was {each.kind}" for each in weakened]
        return f"every test must stay, and {listed(named)}"
    selectors = [file.path for file in read_diff(diff) if _selects_tests(file.path)]
    if selectors and (fewer := _missing_count(baseline, now)):
        return f"every test must stay, and after a change to {listed(selectors)}, {fewer}"
    return None


def silenced_tests(baseline: CheckOutput, now: CheckOutput, diff: str) -> str | None:
    """Objects to an exit code of 0 with no sign of the tests, unless the check may just be quiet."""
    before, after = baseline.triage, now.triage
    tested = before.tool and (before.stage == "test" or before.passed is not None)
    if not tested or after.passed or (after.stage, after.result) == ("test", "pass"):
        return None
    problem = f"the check exits 0, but no longer shows that {before.tool} ran the tests"
    files, summarises = list(read_diff(diff)), before.tool in _ALWAYS_SUMMARISE and before.passed is not None
    suspects = (file for file in files if _exits_early(file) or (summarises and is_configuration(file.path)))
    if causes := [file.path for file in suspects]:
        return f"{problem}, after a change to {listed(causes)}"
    output_is_visible = str(before.tool) in now.command and not _HIDES_OUTPUT.search(now.command)
    return problem if summarises and output_is_visible else None


def doubts(baseline: CheckOutput, now: CheckOutput, diff: str) -> list[str]:
    """Lists what may be right, but a person should look at before trusting the pass."""
    found = [_missing_count(baseline, now)]
    if baseline.triage.stage == "test" and baseline.triage.tool and not now.triage.tool:
        found.append(f"the check exits 0, but its output no longer shows that {baseline.triage.tool} ran")
    if rewritten := [file.path for file in read_diff(diff) if _rewrites_a_test(file)]:
        names = listed(rewritten)
        found.append(f"existing tests were rewritten; make sure that they are still right: {names}")
    return list(filter(None, found))


def _missing_count(baseline: CheckOutput, now: CheckOutput) -> str | None:
    before, after = baseline.triage, now.triage
    if before.tool != after.tool or after.passed is None or before.stage not in ("test", None):
        return None
    failing = 0 if _COUNTED_TWICE.search(baseline.output) else min(before.failed or 0, len(before.failures))
    ran = (before.passed or 0) + failing
    return f"{ran} tests ran at the baseline and only {after.passed} pass now" if after.passed < ran else None


def _selects_tests(path: str) -> bool:
    return is_run_by_name(path) or is_configuration(path) or PurePath(path).name == ".gitignore"


def _exits_early(file: FileDiff) -> bool:
    added = (line for hunk in file.hunks for line in set(hunk.new) - set(hunk.old))
    return any(_EXITS_WITH_ZERO.search(line[:300]) for line in added)


def _rewrites_a_test(file: FileDiff) -> bool:
    """True if a line of an existing test file was changed or removed. Added lines do not count."""
    was_a_test = file.old_path is not None and is_run_by_name(file.old_path)
    return was_a_test and any(set(hunk.old) - set(hunk.new) - {""} for hunk in file.hunks)


def rewritten_expectations(failures: Sequence[Failed], diff: str) -> list[str]:
    """Name the failing tests that now expect something else. Only a person can say that they were wrong.

    ``diff`` must hold whole files, so that each line can be traced to its test.
    """
    places: list[str] = []
    for file in read_diff(diff):
        if file.old_path and (language := language_of(file.path)):
            change = ParsedChange(file.path, file.hunks)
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
        adopts_result = any(_expects_the_actual_value(old, new, each.message) for each in its_failures)
        if adopts_result or (test is not None and _changes_an_assertion(old, new, language)):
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
