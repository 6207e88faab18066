import pytest

from loopwarden.driver.active_run import ShellResult
from loopwarden.driver.model import Score
from loopwarden.driver.verification import read_score, refusal_in


@pytest.mark.parametrize(
    ("output", "pattern", "score"),
    [
        ("TOTAL 10 2 61%\nTOTAL 10 1 78.5%", r"^TOTAL.* ([\d.]+)%", 78.5),
        ("\x1b[1msize\x1b[0m 1,204,000 bytes", r"size ([\d,]+)", 1_204_000),
        ("rated at -2.5/10", r"-?[\d.]+(?=/10)", -2.5),
        ("loss nan", r"loss (\S+)", None),
        ("nothing", r"\d+", None),
    ],
)
def test_the_score_is_the_last_match_if_that_is_a_number(output, pattern, score):
    assert read_score(output, pattern) == score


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


async def test_a_score_from_a_build_that_broke_does_not_meet_the_threshold(play):
    broken = (
        "=== ERRORS ===\n___ ERROR collecting test_cart.py ___\nE   SyntaxError: invalid syntax\nTOTAL 100%\n"
        "=== short test summary info ===\nERROR test_cart.py\n"
        "!!! Interrupted: 1 error during collection !!!\n1 error in 0.05s\n"
    )
    score = Score(pattern=r"TOTAL (\d+)%", threshold=90)
    result = await play({"result": broken}, check="cat result; exit 2", score=score, max=1)
    assert (result.checkpoints[1].verified.result, result.checkpoints[1].verified.vetoed) == ("fail", False)
