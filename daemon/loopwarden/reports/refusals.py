"""The ids under which a driven run refuses a check that exits 0."""

from collections.abc import Iterable

LOST_TESTS = "verify:tests"
NO_TESTS_RAN = "verify:tests-ran"
NEW_EXPECTATIONS = "verify:expectations"


def is_refusal(failing: str) -> bool:
    return failing.startswith("verify:")


def is_unearned(failing: Iterable[str]) -> bool:
    """The tests were got round, so the pass says nothing of the code."""
    return not {LOST_TESTS, NO_TESTS_RAN, NEW_EXPECTATIONS}.isdisjoint(failing)
