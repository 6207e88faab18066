"""A pass needs a whole, final summary that nothing contradicts."""

import json

import pytest

from loopwarden.evidence.calls import own_output
from loopwarden.evidence.triage import triage

PYTEST = "==== test session starts ====\ntest_a.py ...  [100%]\n==== 3 passed in 0.4s ====\n"
JEST = "PASS a.test.js\nTests:       3 passed, 3 total\n"
CARGO = "running 1 test\ntest a ... ok\ntest result: ok. 1 passed; 0 failed; 0 ignored\n"
VITEST = " RUN  v3.2.7 /a\n Test Files  1 passed (1)\n      Tests  3 passed (3)\n"
GO = "=== RUN   TestA\n--- PASS: TestA (0.00s)\nPASS\nok  \tshop\t0.1s\n"
PASSES = [PYTEST, JEST, CARGO, VITEST, GO]


@pytest.mark.parametrize("first", PASSES)
@pytest.mark.parametrize("second", PASSES)
def test_a_later_run_must_finish_too(first, second):
    assert triage(first + second).result == "pass"
    assert triage(first + second.splitlines()[0], exit_code=0).result == "unknown"


@pytest.mark.parametrize("exit_code", [None, 0])
@pytest.mark.parametrize(
    "log",
    [
        "FAIL Required test coverage of 90% not reached. Total coverage: 71.00%\n" + PYTEST,
        PYTEST + "Coverage failure: total of 71 is less than fail-under=90\n",
        'Jest: "global" coverage threshold for lines (90%) not met: 50%\n' + JEST,
        VITEST + "ERROR: Coverage for lines (50%) does not meet global threshold (90%)\n",
        JEST + "ℹ Error: 50.00% line coverage does not meet threshold of 90%.\n",
        "Running 2 tests using 1 worker\n  2 passed (1.2s)\n  1 error was not a part of any test\n",
        VITEST + "     Errors  1 error\n",
        "Test Suites: 1 failed, 1 passed, 2 total\n" + JEST,
        PYTEST + "Failure. Coverage is below 90%.\n",
        PYTEST + "(ERROR) Failed minimum line coverage (got 50.0%, minimum 80.0%)\n",
        "ImportError while loading conftest '/a/conftest.py'.\nE   ImportError: no db\n" + PYTEST,
        "collected 3 items / 1 error\n" + PYTEST,
        "WARNING: DATA RACE\n" + GO,
        "!!!!!! KeyboardInterrupt !!!!!!\n" + PYTEST,
        "  docs: FAIL code 2 (0.1=setup[0.0]+cmd[0.1] seconds)\n" + PYTEST,
        "black.....Failed\n- hook id: black\n" + PYTEST,
    ],
)
def test_a_run_that_its_tool_failed_is_a_failure_although_every_test_passed(log, exit_code):
    assert triage(log, exit_code=exit_code).result == "fail"


@pytest.mark.parametrize(
    "log",
    [
        PYTEST + "make: *** [Makefile:4: docs] Error 2\n",
        PYTEST + "Segmentation fault (core dumped)\n",
        JEST + "npm error Lifecycle script `lint` failed with error:\n",
        CARGO + "error: failed to publish\n",
        "Worker information\n" + PYTEST,
        PYTEST + "Bus error (core dumped)\n",
        PYTEST + "..^C\n",
        CARGO + "thread 'main' panicked at src/main.rs:2:5:\n",
        PYTEST + "a.rb:3: undefined method for nil (NoMethodError)\n",
        "2 Passed | 1 Failed | 0 Pending\n" + GO,
        PYTEST + "Process exited with code 1\n",
        PYTEST + "The command '/bin/sh -c make' returned a non-zero code: 2\n",
        PYTEST + "ninja: build stopped: subcommand failed.\n",
        JEST + " NX   Running target test for 3 projects failed\n",
        JEST + "[10:00:00] 'lint' errored after 1 s\n",
        JEST + "TypeError: cart is undefined\n",
        JEST + "3 files inspected, 1 offense detected\n",
        "2 scenarios passed, 1 failed, 0 skipped\n" + PYTEST,
        "[INFO] Tests run: 3, Failures: 0, Errors: 0, Skipped: 0\n[INFO] --- failsafe:3.0:verify @ a ---\n",
    ],
)
def test_a_later_error_or_a_job_with_no_verdict_is_no_pass(log):
    assert triage(log).result != "pass"


@pytest.mark.parametrize(
    "log",
    [
        "ERROR: the cache is cold\nmake: *** [old] Error 1\n" + PYTEST,
        PYTEST
        + "Exception ignored in atexit callback\nTraceback (most recent call last):\nOSError: closed\n",
        PYTEST + "src/errors.py  12  0  100%\n0 errors, no failures\nfail_ci_if_error: false\nerrors: 0\n",
        PYTEST + "a.py:3: DeprecationWarning: this will be an error in 2.0\n",
        PYTEST + "The upload failed, and is skipped.\nCleaning up orphan processes\n",
        "Required test coverage of 90% reached. Total coverage: 95.00%\n" + PYTEST,
        "Worker information\n" + PYTEST + "Done. Your build exited with 0.\n",
    ],
)
def test_a_true_pass_stays_one(log):
    assert triage(log).result == "pass"


def test_an_exit_code_of_0_is_believed_over_a_mention_of_failure():
    log = PYTEST + "3f9c2ab Mend the failed login\n"
    assert [triage(log, exit_code=code).result for code in (None, 0)] == ["unknown", "pass"]


def test_json_that_lists_no_failure_is_no_pass():
    assert triage(json.dumps({"tests": [{"fullName": "a", "status": "passed"}]})).result == "unknown"


def test_a_logged_line_that_looks_like_a_notice_hides_no_failure():
    output = "STOP  pool  idle\nFAILED test_a.py::test_a - assert 1 == 2\n1 failed in 0.1s\n"
    assert triage(own_output(output)).result == "fail"
