import pytest

from loopwarden.driver.verification import read_score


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
