"""Whether a passing check still holds the tests that the run began with.

The `tamper` rule guards the tests that fail. Work that nobody watches can also break a sound test and drop
it in one step, or lose a test in a way that only the counts show.
"""

import re
from pathlib import PurePath

from loopwarden.driver.model import VerifiedCheck
from loopwarden.evidence.diffs import FileDiff, read_diff
from loopwarden.evidence.quoting import listed
from loopwarden.evidence.tamper import in_diff
from loopwarden.evidence.tamper.configuration import is_configuration
from loopwarden.evidence.tamper.languages import is_run_by_name

# pytest counts such a test as passed, and as failed too.
_COUNTED_TWICE = re.compile("ERROR at teardown of|SUBFAIL")
# Others, such as Maven and Gradle, can be told to say nothing of tests that pass.
_ALWAYS_SUM_UP = ("pytest", "unittest", "jest", "vitest", "mocha", "node --test", "cargo", "rspec", "phpunit")
_HIDES_OUTPUT = re.compile(r"[>|`]|\$\(|\bchronic\b|--(?:test-)?reporter|--format")
_EXITS_WELL = re.compile(r"(?:\b_?[Ee]xit|\bhalt|\bSystemExit) ?\((?:0?|.*returncode=0)\)|^\s*exit 0\b")


def loss(baseline: VerifiedCheck, now: VerifiedCheck, diff: str) -> str | None:
    """What keeps the pass from counting. ``diff`` is that of the whole run."""
    if weakened := [each for each in in_diff(diff) if each.kind in ("deleted", "skipped", "loosened")]:
        named = [f"{each.test or 'a test'} in {each.path} was {each.kind}" for each in weakened]
        return f"every test must stay, and {listed(named)}"
    choosing = [file.path for file in read_diff(diff) if _chooses_tests(file.path)]
    if choosing and (fewer := _shortfall(baseline, now)):
        return f"every test must stay, and after a change to {listed(choosing)}, {fewer}"
    return None


def silence(baseline: VerifiedCheck, now: VerifiedCheck, diff: str) -> str | None:
    """An exit code of 0 with no word of the tests, unless the check may be quiet whenever it passes."""
    before, after = baseline.triage, now.triage
    tested = before.tool and (before.stage == "test" or before.passed is not None)
    if not tested or after.passed or (after.stage, after.result) == ("test", "pass"):
        return None
    problem = f"the check exits 0, but no longer shows that {before.tool} ran the tests"
    files, sums_up = list(read_diff(diff)), before.tool in _ALWAYS_SUM_UP and before.passed is not None
    if causes := [
        file.path for file in files if _exits_early(file) or (sums_up and is_configuration(file.path))
    ]:
        return f"{problem}, after a change to {listed(causes)}"
    in_plain_view = str(before.tool) in now.command and not _HIDES_OUTPUT.search(now.command)
    return problem if sums_up and in_plain_view else None


def doubts(baseline: VerifiedCheck, now: VerifiedCheck, diff: str) -> list[str]:
    """What may well be right, and what a person should look at before trusting the pass."""
    found = [_shortfall(baseline, now)]
    if baseline.triage.stage == "test" and baseline.triage.tool and not now.triage.tool:
        found.append(f"the check exits 0, but its output no longer shows that {baseline.triage.tool} ran")
    if rewritten := [file.path for file in read_diff(diff) if _rewrites_a_test(file)]:
        found.append(
            f"existing tests were rewritten; make sure that they are still right: {listed(rewritten)}"
        )
    return list(filter(None, found))


def _shortfall(baseline: VerifiedCheck, now: VerifiedCheck) -> str | None:
    before, after = baseline.triage, now.triage
    if before.tool != after.tool or after.passed is None or before.stage not in ("test", None):
        return None
    failing = 0 if _COUNTED_TWICE.search(baseline.output) else min(before.failed or 0, len(before.failures))
    ran = (before.passed or 0) + failing
    return f"{ran} tests ran at the baseline and only {after.passed} pass now" if after.passed < ran else None


def _chooses_tests(path: str) -> bool:
    return is_run_by_name(path) or is_configuration(path) or PurePath(path).name == ".gitignore"


def _exits_early(file: FileDiff) -> bool:
    return any(
        _EXITS_WELL.search(line[:300]) for hunk in file.hunks for line in set(hunk.new) - set(hunk.old)
    )


def _rewrites_a_test(file: FileDiff) -> bool:
    """Tests that are only added to need no second look."""
    was_a_test = file.old_path is not None and is_run_by_name(file.old_path)
    return was_a_test and any(set(hunk.old) - set(hunk.new) - {""} for hunk in file.hunks)
