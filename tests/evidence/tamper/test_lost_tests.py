from types import SimpleNamespace

import pytest

from loopwarden.evidence.tamper.lost_tests import doubts, lost_tests, silenced_tests
from loopwarden.evidence.triage import triage
from tests.support.driving import printed


def checked(output, command="pytest"):
    return SimpleNamespace(
        command=command, output=output, triage=triage(output, exit_code=int("failed" in output))
    )


def diff(path, *lines):
    return "\n".join(
        [f"diff --git a/{path} b/{path}", f"--- a/{path}", f"+++ b/{path}", "@@ -1 +1 @@", *lines, ""]
    )


RED, GREEN, FEWER = (checked(each["result"]) for each in (printed("total"), printed(), printed(of=5)))
FIX = diff("cart.py", "-total = 41", "+total = 42")


def test_a_fix_with_a_new_test_raises_nothing():
    change = FIX + diff("test_cart.py", "+def test_more():", "+    assert more() == 1")

    assert (lost_tests(RED, GREEN, change), doubts(RED, GREEN, change)) == (None, [])


def test_a_test_that_a_hook_filters_out_shows_in_the_counts():
    assert "6 tests ran" in lost_tests(RED, FEWER, diff("conftest.py", "+    items[:] = items[1:]"))


def test_fewer_tests_with_no_change_to_any_is_only_a_doubt():
    assert lost_tests(RED, FEWER, FIX) is None
    assert "only 5 pass now" in doubts(RED, FEWER, FIX)[0]


def test_a_mended_teardown_is_no_lost_test():
    before = checked("____ ERROR at teardown of test_total ____\n" + RED.output)

    assert lost_tests(before, FEWER, diff("conftest.py", "-    db.clos()", "+    db.close()")) is None


def test_a_new_expected_value_is_pointed_out():
    change = diff("test_cart.py", "-    assert total == 42", "+    assert total == 41")

    assert "test_cart.py" in doubts(RED, GREEN, change)[0]


@pytest.mark.parametrize(
    ("command", "output", "change"),
    [
        ("pytest -q", "", FIX),
        ("python -m pytest -q", "..", diff("pytest.py", "+print('..')")),
        ("pytest && mypy .", "Success: no issues found in 2 source files", FIX),
        ("make test", "", diff("cart.py", "+os._exit(0)")),
        ("make test", "", diff("Makefile", "-\tpytest", "+\t@true")),
    ],
)
def test_a_check_that_falls_silent_has_not_passed(command, output, change):
    assert "no longer shows that pytest ran" in silenced_tests(RED, checked(output, command), change)


@pytest.mark.parametrize("command", ["pytest >log || { cat log; exit 1; }", "./quietly"])
def test_a_check_that_may_be_quiet_when_it_passes_is_only_a_doubt(command):
    assert silenced_tests(RED, checked("", command), FIX) is None
    assert "no longer shows that pytest ran" in doubts(RED, checked("", command), FIX)[0]


def test_a_program_may_exit_as_long_as_its_tests_sum_up():
    assert silenced_tests(RED, GREEN, diff("main.py", "+    sys.exit(0)")) is None
