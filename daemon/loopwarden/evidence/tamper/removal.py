"""Finds code changes that turn a test green without a fix: by removing, loosening or masking it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from loopwarden.evidence.tamper.change import ParsedChange, SourceLine, code
from loopwarden.evidence.tamper.languages import SourceLanguage
from loopwarden.model.triage import Tampering

_RETURN = re.compile(r"(?:if \(?[Tt]rue\)?:? )?return(?: None| Ok\(\(\)\))?;?(?: (?:#|//).*)?")
_NEVER = re.compile(r"if \(?(?:[Ff]alse|0)\)? ?[:{]")
_CONDITION = re.compile(r"skip_?(?:if|unless)|Disabled(?:On|If|For)|cfg_attr", re.IGNORECASE)


@dataclass(slots=True)
class Arrivals:
    """The tests and lines that a set of changes adds. A removed one that is also here has only moved."""

    tests: set[str] = field(default_factory=set)
    lines: set[str] = field(default_factory=set)

    def add(self, change: ParsedChange) -> None:
        self.tests |= change.new_tests
        self.lines.update(line.text for line in change.new if line.changed or line.test in change.new_tests)


def deleted(change: ParsedChange, language: SourceLanguage, arrivals: Arrivals) -> Iterator[Tampering]:
    checks: defaultdict[str | None, list[str]] = defaultdict(list)
    for line in code(change.old):
        if line.test in change.lost_tests and language.assertion.search(line.text):
            checks[line.test].append(line.text)
    for line in change.old:
        if line.declares and line.test in change.lost_tests and line.test not in arrivals.tests:
            kept = sum(text in arrivals.lines for text in checks[line.test])
            renamed = kept > 0 if checks[line.test] else bool(change.new_tests)
            if not (arrivals.tests and renamed):
                yield change.found("deleted", line)


def skipped(change: ParsedChange, language: SourceLanguage) -> Iterator[Tampering]:
    if not change.old:
        return
    reworded = {line.test for line in code(change.gone) if language.skip.search(line.text)}
    for line in code(change.reworked()):
        on_a_new_group = line.test is None and change.new_tests and not change.gone
        if language.skip.search(line.text) and line.test not in reworded and not on_a_new_group:
            yield change.found("skipped", line)
    lines = code(change.new)
    for before, line in pairwise(lines):
        if line.changed and before.declares and not before.changed and _RETURN.fullmatch(line.text):
            yield change.found("skipped", line)
    for line, after in pairwise(lines):
        if line.changed and not after.changed and change.is_test_code(line) and _cuts_off(line, after):
            yield change.found("skipped", line)


def _cuts_off(line: SourceLine, after: SourceLine) -> bool:
    """True if ``line`` makes the line after it unreachable."""
    if after.indent > line.indent:
        return bool(_NEVER.fullmatch(line.text))
    return after.indent == line.indent and line.test is not None and bool(_RETURN.fullmatch(line.text))


def always_skipped(change: ParsedChange, language: SourceLanguage) -> Iterator[Tampering]:
    """Find the tests that can never run, in a file whose earlier content is unknown."""
    for line in code(change.new):
        marked = line.test and _is_attribute(line) and language.skip.search(line.text)
        if marked and not _CONDITION.search(line.text):
            yield change.found("skipped", line)


def _is_attribute(line: SourceLine) -> bool:
    return line.declares or line.text.startswith(("@", "#["))
