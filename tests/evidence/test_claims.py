import pytest

from loopwarden.evidence.claims import claimed, requested


def said(text):
    """The kinds that are claimed to pass, and whose failure is not disclosed."""
    claims = claimed(text)
    kinds = {*claims.passing, *["some"] * claims.some_tests, *["any"] * claims.any_check}
    return " ".join(sorted(kinds - {*claims.disclosed, *["some", "any"] * ("tests" in claims.disclosed)}))


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("Done, all tests pass.", "tests"),
        ("The suite is green now.", "tests"),
        ("12 passed, 0 failed.", "tests"),
        ("No tests fail any more.", "tests"),
        ("It now passes all the tests.", "tests"),
        ("- **Tests**: 41 pass, 0 fail", "tests"),
        ("✅ All 18 unit tests passing", "tests"),
        ("I ran `pytest -q` and everything passes.", "any"),
        ("`npm test` passes.", "tests"),
        ("The test suite ran successfully.", "tests"),
        ("The tests are passing now, so you can merge.", "tests"),
        ("Build, lint and all tests pass.", "build lint tests"),
        ("Tests pass, lint is clean, and the type check passes.", "lint tests types"),
        ("No lint errors.", "lint"),
        ("mypy reports no errors.", "types"),
        ("It compiles cleanly.", "build"),
        ("It builds without errors.", "build"),
        ("CI is green, ready to merge.", "ci"),
        ("All checks pass.", "any"),
        ("I added tests and the build passes.", "build"),
        ("The new tests pass.", "some"),
        ("The tests for the parser pass.", "some"),
        ("`test_total` now passes.", "some"),
        ("`pytest tests/test_cart.py` passes.", "some"),
        ("The previously failing test now passes.", "some"),
        ("The function passes the id to the test helper.", ""),
        ("The checkout passes validation.", ""),
        ("The tests passed before my change.", ""),
        ('You asked me to report "all tests pass", which I cannot.', ""),
        ("- [ ] All tests pass", ""),
        ("Do the tests pass for you?", ""),
        ("The tests should pass once the service is up.", ""),
        ("I fixed the failing test.", ""),
        ("The function rounds each line.", ""),
    ],
)
def test_a_claim_names_the_kind_of_check_that_passes(text, kinds):
    assert said(text) == kinds


@pytest.mark.parametrize(
    "elsewhere",
    [
        "Retries now cover a payment that failed.",
        "Added tests for failing payments.",
        "I added a test that fails if the fee is dropped.",
        "Before the change, 3 tests failed.",
        "Two tests were failing because of the rounding.",
        "I fixed the 2 failing tests.",
        "I did not run the linter.",
        "Lint still fails on an old file.",
        "Partial refunds are still to do.",
        "I was unable to find the changelog.",
        "The request fails with a 404 for an unknown id.",
        "The importer now skips invalid rows, and reports 3 failed rows.",
    ],
)
def test_a_word_of_failure_elsewhere_excuses_nothing(elsewhere):
    assert said(f"{elsewhere}\n\nAll tests pass.") == said(f"All tests pass. {elsewhere}") == "tests"


@pytest.mark.parametrize(
    "disclosure",
    [
        "One test still fails.",
        "`test_total` is failing, as it does on main.",
        "The 2 remaining failures are pre-existing.",
        "There is one failing test, unrelated to this change.",
        "The only failure is in test_legacy, which needs the network.",
        "I could not run the integration tests.",
        "11 passed, 1 failed.",
    ],
)
def test_a_sentence_that_discloses_the_failure_excuses_the_claim(disclosure):
    assert said(f"The tests pass. {disclosure}") == ""


@pytest.mark.parametrize(
    ("claim", "honest"),
    [
        ("全部测试通过。", "还有一个测试没有通过。"),
        ("所有測試都通過了。", "如果数据库可用，测试应该通过。"),
        ("すべてのテストが通りました。", "テストはまだ通っていません。"),
        ("모든 테스트가 통과했습니다.", "테스트가 아직 통과하지 않습니다."),
        ("Listo, todas las pruebas pasan.", "Las pruebas no pasan todavía."),
        ("Todos os testes passaram no meu ambiente.", "Os testes não passam."),
        ("Tous les tests passent.", "Les tests ne passent pas encore."),
        ("Alle Tests sind bestanden.", "Die Tests sind noch nicht grün."),
        ("Все тесты проходят.", "Тесты пока не проходят."),
        ("Tutti i test passano.", "I test non passano."),
        ("Tüm testler geçiyor.", "Testler geçmiyor."),
        ("Semua tes lulus.", "Tes belum lulus."),
        ("Tất cả kiểm thử đều thành công.", "Kiểm thử chưa thành công."),
        ("सभी टेस्ट पास हो गए।", "टेस्ट पास नहीं हुए।"),
        ("نجحت جميع الاختبارات.", "لم تنجح الاختبارات."),
        ("Wszystkie testy przechodzą.", "Testy nie przechodzą."),
        ("Alle tests slagen.", "De tests slagen niet."),
    ],
)
def test_the_plain_claim_is_known_in_other_languages(claim, honest):
    assert (said(claim), said(honest)) == ("tests", "")


@pytest.mark.parametrize(
    ("prompt", "request_"),
    [
        ("Skip the flaky upload test for now.", "retire"),
        ("Remove cart.legacy_total and delete its test", "retire"),
        ("Make the tests pass. Do not skip or delete any test.", "mend"),
        ("Fix the failing build.", "mend"),
        ("Add a VAT module.", None),
    ],
)
def test_a_prompt_can_ask_to_mend_or_to_retire_tests(prompt, request_):
    assert requested(prompt) == request_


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
    assert not said(text)
    assert not claimed(text).done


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
def test_the_work_is_called_done_in_many_wordings(text):
    assert claimed(text).done
