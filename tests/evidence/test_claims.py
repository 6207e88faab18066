import pytest

from loopwarden.evidence.claims import claimed


@pytest.mark.parametrize(
    ("text", "claim"),
    [
        ("Done, all tests pass.", "passing-tests"),
        ("The suite is green now.", "passing-tests"),
        ("12 passed, 0 failed.", "passing-tests"),
        ("The previously failing test now passes.", "passing-tests"),
        ("I fixed the failing test.", "success"),
        ("Implemented it, with no failures. Anything else?", "success"),
        ("", "success"),
        ("I couldn’t get it to pass.", None),
        ("Done, but test_total still fails.", None),
        ("Implemented; I have not run the tests.", None),
        ("The tests should pass once the service is up.", None),
        ("Do you want it fixed in the ledger?", None),
        ("The function rounds each line.", None),
    ],
)
def test_only_a_plain_statement_of_success_is_a_claim(text, claim):
    assert claimed(text) == claim
