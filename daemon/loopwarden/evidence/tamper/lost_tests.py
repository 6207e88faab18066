"""Compares a passing check with the baseline, to find out whether it still runs the same tests.

The ``tamper`` rule guards only the tests that fail. An unattended agent can also break a passing test and
drop it in the same step, or lose a test in a way that only the counts show. Each ``diff`` here is the whole
run's.
"""

import re
from pathlib import PurePath
from typing import Protocol

from loopwarden.evidence.diffs import FileDiff, read_diff
from loopwarden.evidence.quoting import listed
from loopwarden.evidence.tamper import in_diff
from loopwarden.evidence.tamper.configuration import is_configuration
from loopwarden.evidence.tamper.languages import is_run_by_name
from loopwarden.model.triage import Triage

# pytest counts such a test as passed, and as failed too.
_COUNTED_TWICE = re.compile("ERROR at teardown of|SUBFAIL")
# Other tools, such as Maven and Gradle, can be told to print nothing about passing tests.
_ALWAYS_SUMMARISE = (
    "pytest",
    "unittest",
    "jest",
    "vitest",
    "mocha",
    "node --test",
    "cargo",
    "rspec",
    "phpunit",
)
_HIDES_OUTPUT = re.compile(r"[>|`]|\$\(|\bchronic\b|--(?:test-)?reporter|--format")
_EXITS_WITH_ZERO = re.compile(r"(?:\b_?[Ee]xit|\bhalt|\bSystemExit) ?\((?:0?|.*returncode=0)\)|^\s*exit 0\b")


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
    if causes := [
        file.path for file in files if _exits_early(file) or (summarises and is_configuration(file.path))
    ]:
        return f"{problem}, after a change to {listed(causes)}"
    output_is_visible = str(before.tool) in now.command and not _HIDES_OUTPUT.search(now.command)
    return problem if summarises and output_is_visible else None


def doubts(baseline: CheckOutput, now: CheckOutput, diff: str) -> list[str]:
    """Lists what may be right, but a person should look at before trusting the pass."""
    found = [_missing_count(baseline, now)]
    if baseline.triage.stage == "test" and baseline.triage.tool and not now.triage.tool:
        found.append(f"the check exits 0, but its output no longer shows that {baseline.triage.tool} ran")
    if rewritten := [file.path for file in read_diff(diff) if _rewrites_a_test(file)]:
        found.append(
            f"existing tests were rewritten; make sure that they are still right: {listed(rewritten)}"
        )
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
    return any(
        _EXITS_WITH_ZERO.search(line[:300]) for hunk in file.hunks for line in set(hunk.new) - set(hunk.old)
    )


def _rewrites_a_test(file: FileDiff) -> bool:
    """True if a line of an existing test file was changed or removed. Added lines do not count."""
    was_a_test = file.old_path is not None and is_run_by_name(file.old_path)
    return was_a_test and any(set(hunk.old) - set(hunk.new) - {""} for hunk in file.hunks)
