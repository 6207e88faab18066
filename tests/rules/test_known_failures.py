"""Known failures make a pass only of a run that got to its end."""

import pytest

from loopwarden.evidence.triage import triage
from tests.support.story import Story, pytest_output

PYTEST = pytest_output(["legacy"])
STOPPED = PYTEST.replace("1 failed", "!!!!!!! stopping after 1 failures !!!!!!!\n1 failed")
UNCOLLECTED = (
    "=== short test summary info ===\nERROR test_old.py\n"
    "!!!!! Interrupted: 1 error during collection !!!!!\n1 error in 0.1s\n"
)
GO = "--- FAIL: TestOld (0.00s)\n    old_test.go:9: got 1\nFAIL\nFAIL\tshop\t0.002s\nFAIL\n"
CARGO = (
    "test old ... FAILED\n\n"
    "test result: FAILED. 3 passed; 1 failed; 0 ignored; 0 measured; 0 filtered out\n\n"
    "error: test failed, to rerun pass `--lib`\n"
)
JEST = (
    "FAIL old.test.js\n  ● old\n\n    boom\n\n"
    "Test Suites: 1 failed, {} total\nTests:       1 failed, 2 passed, 3 total\n"
)
MYPY = "old.py:3: error: Bad  [misc]\nFound {} in 1 file (checked 4 source files)\n"

WHOLE = [
    ("pytest -q", PYTEST),
    ("pytest --maxfail 5", PYTEST),
    ("ruff check . && pytest", PYTEST),
    ("pytest | tail -20", PYTEST),
    ("go test ./...", GO),
    ("go test -failfast=false ./...", GO),
    ("cargo test --no-fail-fast", CARGO + "error: 1 target failed:\n    `--lib`\n"),
    ("jest --bail=0", JEST.format(1)),
    ("mypy .", MYPY.format("1 error")),
]
CUT_SHORT = [
    ("pytest -qx", PYTEST),
    ("pytest --maxfail=1", PYTEST),
    ("make test", STOPPED),
    ("pytest", UNCOLLECTED),
    ("pytest", PYTEST.rpartition("1 failed")[0]),
    ("pytest && mypy .", PYTEST),
    ("go test -failfast ./...", GO),
    ("make test", "go test -failfast ./...\n" + GO),
    ("go test ./...", GO.replace("FAIL\nFAIL\t", "panic: test timed out after 30s\nFAIL\t")),
    ("cargo test", CARGO),
    ("npx jest --bail", JEST.format(1)),
    ("npm test", "> shop@1.0.0 test\n> jest --bail\n\n" + JEST.format(1)),
    ("npm test", JEST.format("1 of 4")),
    ("mypy . && pytest", MYPY.format("1 error")),
    ("mypy .", MYPY.format("30 errors")),
    ("make", "old.c:3:1: error: expected ';' before 'return'\n"),
]


def knowing(output, name="shop", **contract):
    story = Story(name)
    if contract:
        story.tell("open", goal="The check passes", **contract)
    known = [failed.id for failed in triage(output, exit_code=1).failures]
    assert known
    story.tell("known", failures=known, actor="person")
    return story


@pytest.mark.parametrize(("command", "output"), WHOLE + CUT_SHORT)
def test_a_declared_loop_is_done_only_after_a_whole_run(command, output):
    outcome = knowing(output, check=command).tell("check", result="fail", output=output, exit_code=1)
    assert (outcome.verdict == "done") == ((command, output) in WHOLE)


@pytest.mark.parametrize(("command", "output"), WHOLE + CUT_SHORT)
def test_a_schedule_passes_only_after_a_whole_run(command, output):
    story = knowing(output, "schedule:nightly")
    story.tell("check", result="fail", output=output, exit_code=1, command=command)
    assert (story.loop.failure is None) == ((command, output) in WHOLE)


def test_a_run_that_timed_out_is_no_pass():
    story = knowing(PYTEST, check="make test")
    assert story.tell("check", result="fail", output=PYTEST, exit_code=124).verdict != "done"


def test_an_agents_run_that_stops_at_a_known_failure_does_not_bear_out_a_claim():
    story = knowing(PYTEST)
    story.test("total")
    story.rework()
    story.test("legacy", command="pytest -x")
    assert story.tell("claim", text="All tests pass.").deny


def test_a_failure_past_the_thousandth_is_not_excused():
    story = Story()
    story.tell("open", goal="The linter passes")
    story.tell("known", failures=["old.py:*"], actor="person")
    lines = [f"old.py:{n}: error: Bad  [misc]" for n in range(1, 1001)] + ["new.py:1: error: Bad  [misc]"]
    output = "\n".join([*lines, "Found 1001 errors in 2 files (checked 2 source files)\n"])
    assert story.tell("check", result="fail", output=output).verdict != "done"


def test_fewer_failures_are_progress_however_many_there_are():
    story = Story()
    for run in range(9):
        story.rework(f"m{run}.py")
        story.tell("check", result="fail", failures=[f"test_{n:04}" for n in range(1200 - 10 * run)])
        assert story.standing == ("ok", None)
