import pytest

from loopwarden.driver.shell import ShellResult
from loopwarden.driver.verification import refusal_in


@pytest.mark.parametrize("answer", ["PASS", "It is small.\n\n**PASS**\n", "Verdict: pass."])
def test_a_clear_pass_is_one(answer):
    assert refusal_in(ShellResult(0, answer, 1)) is None


@pytest.mark.parametrize(
    "answer",
    ["", "FAIL", "Looks good", "It does not PASS", "PASS\nOn second thought, no", "FAIL\nPASS", "+PASS"],
)
def test_anything_else_is_a_fail(answer):
    assert refusal_in(ShellResult(0, answer, 1))


def test_a_judge_that_fails_or_hangs_passes_nothing():
    assert "exited with 1" in refusal_in(ShellResult(1, "PASS", 1))
    assert "did not finish" in refusal_in(ShellResult(124, "PASS", 1, "did not finish"))
