import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwarden.evidence.excerpt import MAX_EXCERPT
from loopwarden.evidence.parsers import PARSERS
from loopwarden.evidence.triage import triage
from loopwarden.model.triage import Triage

FAILED = "FAILED t.py::test_total - assert 41 == 42\n1 failed, 3 passed in 0.05s\n"
PASSED = "4 passed in 0.05s\n"
MYPY = "a.py:2: error: Bad type  [operator]\nFound 1 error in 1 file (checked 3 source files)\n"


@pytest.mark.parametrize("exit_code", [None, 0])
@pytest.mark.parametrize(
    "text", ["", "all good\nOK\nSUCCESS\n", b"\x00\xff\xfe\x80" * 50, "\ud800", "<a>", "{"]
)
def test_output_that_no_parser_knows_is_unknown(text, exit_code):
    assert triage(text, exit_code=exit_code).result == "unknown"


@pytest.mark.parametrize(
    "text",
    [
        'def test_summary():\n    assert "1 failed, 3 passed in 0.05s" in output\n',
        "docs/usage.rst:40:FAILED t.py::test_total - assert 41 == 42\ndocs/usage.rst:41:1 failed in 0.05s\n",
        "shop/cart.py:12:    error: str = ''\nmain.go:3:import errors\n",
        f"It fails for me:\n```\n{FAILED}```\nAny idea?\n",
        '<testsuite><testcase name="a"><failure/></testcase></testsuite>',
        'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1\n',
        "ERROR: the server is down\nok then\n",
    ],
)
def test_without_the_fallback_text_that_only_speaks_of_a_run_is_none(text):
    assert triage(text, exit_code=1, fallback=False) == Triage()


def test_a_pipe_cannot_hide_a_failure():
    assert triage(FAILED, exit_code=0).result == "fail"


def test_tests_that_pass_do_not_outvote_a_failing_exit_code():
    text = PASSED + "ERROR: Coverage failure: total of 61 is less than fail-under=80\n"
    answer = triage(text, exit_code=1)
    assert (answer.result, answer.passed) == ("fail", 4)
    assert "total of 61" in answer.failures[0].message
    assert triage(text, exit_code=1, fallback=False).result == "unknown"


def test_a_linter_and_tests_in_one_command_are_both_heard():
    answer = triage(MYPY + FAILED)
    assert {failure.id for failure in answer.failures} == {"a.py:operator", "t.py::test_total"}
    assert (answer.stage, answer.failed) == ("test", 2)


def test_lint_that_fails_once_the_tests_pass_is_not_an_earlier_stage():
    assert (triage(MYPY).stage, triage(PASSED + MYPY).stage) == ("build", "test")


def test_a_diagnostic_that_a_failing_test_printed_is_not_a_second_failure():
    assert [f.id for f in triage("a.c:1:1: error: expected ';'\n" + FAILED).failures] == ["t.py::test_total"]


def test_no_secret_reaches_the_answer():
    token = "ghp_" + "a1B2" * 9
    answer = triage(
        f"FAILED t.py::test_a[{token}] - KeyError: {token[:9]}\x1b[0m{token[9:]}\n1 failed in 0.1s"
    )
    assert answer.result == "fail"
    assert b"a1B2" not in msgspec.json.encode(answer)


def test_the_excerpt_is_short_and_holds_the_failure_wherever_it_stands():
    filler = "".join(f"step {n} of the build\n" for n in range(3000))
    answer = triage(filler + "a.c:1:1: error: 'x' undeclared\n" + filler, exit_code=1)
    assert "'x' undeclared" in answer.excerpt
    assert len(answer.excerpt) <= MAX_EXCERPT


_MARKS = sorted({mark for parser in PARSERS.values() for mark in parser.MARKS})
_PIECES = st.sampled_from([*_MARKS, "\n", " ", "1", "9" * 30, "<testsuite>", "##[error]", "\n$ "]) | st.text(
    max_size=4
)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(_PIECES, max_size=40).map("".join), st.sampled_from([None, 0, 1, 137]), st.booleans())
def test_no_text_makes_it_raise_and_every_answer_can_be_stored(text, exit_code, fallback):
    answer = triage(text, exit_code=exit_code, fallback=fallback)
    assert msgspec.json.decode(msgspec.json.encode(answer), type=Triage) == answer
    assert (answer.result == "fail") == bool(answer.failures)
    assert answer.result != "pass" or not exit_code
