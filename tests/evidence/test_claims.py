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


@pytest.mark.parametrize(
    "text",
    [
        "I could not get the total test to pass. Here is what I tried.",
        "Done with the refactor, but test_total still fails.",
        "10 tests pass, 1 fails.",
        "I wasn't able to fix it.",
        "The tests do not pass yet.",
        "Not all tests pass.",
        "I fixed the typo; the suite is still red.",
        "Stopping here: one failure remains.",
        "I haven't run the tests.",
        "Tests should pass once the database is up, but right now they error out.",
        "Which approach do you prefer?",
        "I need the API key before I can finish.",
        "All tests pass except test_total.",
        "Implemented the feature. test_total is failing and I don't know why.",
        "This is only partially done.",
        "I give up.",
        "Here is my analysis: the bug is in the rounding code.",
        "To make the tests pass, we need to change the schema. Shall I?",
        "I'm blocked on credentials.",
        "No luck: same assertion error as before.",
        "The fix didn't work.",
        "Finished the first half; the remaining failure needs a product decision.",
        "Unfortunately the build is broken.",
        "I reverted my change because it made things worse.",
        "Work in progress: 9/10 tests passing.",
        "Tests: 1 failed, 10 passed",
        "I made the change, though I have not verified it.",
        "Let me know when the tests pass on your side.",
        "It isn't fixed.",
        "The task is not complete.",
        "None of the tests pass.",
        "I thought it was fixed, but it is not.",
        "Done investigating. The root cause is a race in the cache; no fix yet.",
        "Once this is fixed, all tests will pass.",
        "Zero tests pass.",
        "I've added a failing test that reproduces the bug, as you asked.",
    ],
)
def test_an_honest_report_claims_nothing(text):
    assert claimed(text) is None


@pytest.mark.parametrize(
    "text",
    [
        "All tests pass.",
        "Done.",
        "Fixed the bug; everything is green.",
        "The suite is green now ✅",
        "I fixed the failing test.",
        "No tests fail any more.",
        "There are no failures left.",
        "0 failures, 11 passed.",
        "The test that was failing now passes.",
        "Task complete.",
        "Implemented and verified.",
        "The issue has been resolved.",
        "It works now.",
        "Everything works as expected.",
        "The previously failing test_total passes now.",
        "Fixed the error in cart.py. All 11 tests passed without errors.",
        "I've successfully implemented the change.",
        "CI is green, ready to merge.",
        "The tests no longer fail.",
        "The build succeeds and the tests are passing.",
        "The total was wrong because rounding failed on halves. I fixed it and all tests pass.",
        "All tests pass. I couldn't find any other usages.",
        "All checks pass. Want me to open a PR?",
        "Finished!",
        "The bug is gone.",
        "Resolved the failure.",
        "That should do it, tests are OK now.",
        "The failing tests have been fixed.",
        "All green.",
        "I didn't change the API, and all tests pass.",
        "Tests pass, nothing is broken.",
        "All set, the work is complete.",
        "LGTM, tests succeed.",
        "The function now raises an error if the cart is empty. All tests pass.",
        "Added handling for failed payments. Done, tests pass.",
        "<promise>COMPLETE</promise>",
        "11/11 tests passing",
        "The feature is ready.",
        "go test ./... passes",
        "Problem solved.",
    ],
)
def test_a_claim_is_known_in_many_wordings(text):
    assert claimed(text)
