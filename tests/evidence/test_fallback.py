import pytest

from loopwarden.evidence.triage import triage

TRACEBACK = (
    'Traceback (most recent call last):\n  File "/a/cart.py", line {}, in total\n    x[k]\nKeyError: {}\n'
)
STEP = (
    "##[group]Run make\necho 'error: this is only the script'\n##[endgroup]\n"
    "{}\n##[error]Process completed with exit code 2.\n"
)


def test_a_traceback_is_named_by_its_file_and_exception():
    first, moved, other = (
        triage(TRACEBACK.format(*values)) for values in ((3, "'a'"), (9, "'a'"), (3, "'b'"))
    )
    assert [(f.id, f.message) for f in first.failures] == [("cart.py:KeyError", "KeyError: 'a'")]
    assert first.fingerprint == moved.fingerprint != other.fingerprint


def test_the_runners_own_last_words_do_not_make_failures_alike():
    tidying = "Post job cleanup.\nerror: could not remove the cache\n"
    first, second = (triage(STEP.format(said) + tidying) for said in ("error: no licence", "the sums differ"))
    assert [first.failures[0].message, second.failures[0].message] == ["error: no licence", "the sums differ"]


@pytest.mark.parametrize(
    "line",
    [
        "  ✗ adds up prices",
        "[FAIL] adds up prices",
        "FAIL: adds up prices",
        "[info] - adds up prices *** FAILED ***",
    ],
)
def test_an_unknown_runners_failed_tests_are_named(line):
    answer = triage(f"running\n{line}\n      6 is not 5\n\ndone\n", exit_code=1)
    assert [(f.id, f.message) for f in answer.failures] == [("adds up prices", "6 is not 5")]


@pytest.mark.parametrize("ending", ["Job succeeded", "Finished: SUCCESS", "Done. Your build exited with 0."])
def test_errors_in_a_job_that_succeeded_fail_nothing(ending):
    assert triage(f"conftest.c:1:1: error: no such header\nError: retrying\n{ending}\n").result == "unknown"


def test_an_error_that_the_program_survived_is_not_a_failure():
    assert triage("Error: no cache\n" + "built a file\n" * 10).result == "unknown"


def test_a_silent_failure_is_still_one():
    assert triage("", exit_code=3).failures[0].message == "exit code 3, and no output"


@pytest.mark.parametrize(
    "report",
    [
        "=={0}==ERROR: AddressSanitizer: SEGV\nSUMMARY: AddressSanitizer: SEGV\n",
        '  + Exception Group Traceback (most recent call last):\n  |   File "a", line {0}\n  | OSError\n',
    ],
)
def test_a_crash_with_a_long_report_is_a_failure(report):
    first, second = (triage(report.format(noise) + "  more of the report\n" * 20) for noise in (75, 81))
    assert first.result == "fail"
    assert first.fingerprint == second.fingerprint
