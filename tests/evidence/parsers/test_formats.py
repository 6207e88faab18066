"""The corners of the tools' formats, each in a few lines."""

import pytest

from loopwarden.evidence.triage import triage

RULE, DOUBLE = "-" * 70, "=" * 70


def read(text):
    return triage(text, fallback=False)


def ids(text):
    return [failure.id for failure in read(text).failures]


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("== 3 passed, 1 skipped, 2 deselected, 1 xfailed, 4 warnings in 61.20s (0:01:01) ==", (3, 0, 2, 2)),
        ("=== 2 passed in 0.12 seconds ===\n1 failed, 4 passed in 1.0s", (6, 1, 0, 0)),
        (
            "Ran 9 tests in 0.1s\n\nFAILED (failures=1, errors=2, skipped=1, expected failures=2)",
            (3, 3, 3, None),
        ),
        ("test result: ok. 4 passed; 0 failed; 1 ignored; 0 measured; 7 filtered out", (4, 0, 1, 7)),
        ("     Summary [   0.021s] 3 tests run: 2 passed, 1 failed, 4 skipped", (2, 1, 4, 0)),
        ("Tests:       1 failed, 2 skipped, 1 todo, 5 passed, 9 total", (5, 1, 3, None)),
        ("  7 passing (2s)\n  2 pending\n", (7, 0, 2, None)),
        ("--- PASS: TestA (0.00s)\n--- SKIP: TestB (0.00s)\nok  \tshop\t0.1s", (1, 0, 1, None)),
        ("1..3\nok 1 a\nok 2 b # SKIP no disk\nnot ok 3 c # TODO later", (1, 0, 2, None)),
        ("Test run summary: Failed!\n  total: 9\n  failed: 2\n  succeeded: 6\n  skipped: 1", (6, 2, 1, None)),
    ],
)
def test_counts(text, counts):
    answer = read(text)
    assert (answer.passed, answer.failed, answer.skipped, answer.deselected) == counts


@pytest.mark.parametrize(
    "text",
    [
        "no tests ran in 0.01s",
        "3 skipped in 0.01s",
        "Ran 0 tests in 0.000s\n\nOK",
        "  0 passing (1ms)",
        "No tests found, exiting with code 0",
        "ok  \tshop\t0.002s [no tests to run]",
        "?   \tshop\t[no test files]",
        "test result: ok. 0 passed; 0 failed; 0 ignored; 0 measured; 3 filtered out",
        "[INFO] Tests are skipped.\n[INFO] BUILD SUCCESS\n",
        "> Task :test NO-SOURCE\nBUILD SUCCESSFUL in 1s",
        "0 examples, 0 failures",
        "1..0",
        "All checks passed!\nno tests ran in 0.01s",
    ],
)
def test_a_run_with_no_tests_is_not_a_pass(text):
    answer = triage(text, exit_code=0)
    assert (answer.result, answer.passed) == ("unknown", 0)


@pytest.mark.parametrize(
    "text",
    [
        "All checks passed!\n===== test session starts =====\ntests/test_cart.py ..",
        "TAP version 13\nok 1 a",
        "TAP version 13\n1..3\nok 1 a",
        "1..2\nok 1 a\nok 2 b\nBail out! no database",
        "Ran 9 tests in 0.1s",
        "    Finished `test` profile [unoptimized] target(s) in 0.2s\n     Running unittests src/lib.rs",
    ],
)
def test_a_run_that_did_not_finish_is_not_a_pass(text):
    assert triage(text, exit_code=0).result != "pass"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("FAILED t.py::test_a[x - y] - KeyError: 'a - b'", ["t.py::test_a[x - y]"]),
        ("t.py::T::test_a FAILED      [ 50%]\nt.py::test_b PASSED", ["t.py::T::test_a"]),
        ("[gw1] [ 50%] FAILED t.py::test_a \n", ["t.py::test_a"]),
        ("ImportError while loading conftest '/a/conftest.py'.\nE   ImportError: x\nERROR", ["conftest.py"]),
        (f"{DOUBLE}\nERROR: test_a (pkg.Case)\n{RULE}\nKeyError: 1", ["pkg.Case.test_a"]),
        ("test src/a.rs - cart (line 12) ... FAILED", ["src/a.rs - cart"]),
        ("panic: test timed out after 10m0s\nFAIL\tshop/cart\t600.1s", ["shop/cart"]),
        ("# shop\n./a.go:3:9: undefined: x\nFAIL\tshop [build failed]", ["a.go:undefined: x"]),
        ("src/a.ts:1:7 - error TS2322: Type 'string'.", ["src/a.ts:TS2322"]),
        ("##[error]app/(shop)/a.tsx(1,7): error TS2322: Type 'string'.", ["app/(shop)/a.tsx:TS2322"]),
        ("a.py:1:1: F401 'os' imported but unused", ["a.py:F401"]),
        ("a.c:1:5: error: unused variable 'x' [-Werror=unused-variable]", ["a.c:unused-variable"]),
        ("testA(shop.CartTest)  Time elapsed: 0.5 sec  <<< FAILURE!\nboom", ["shop.CartTest.testA"]),
        (
            "Failed tests: \n  CartTest.a:7 no\n\nTests run: 2, Failures: 1, Errors: 0, Skipped: 0",
            ["CartTest.a"],
        ),
        ("[ERROR] /a/shop/Cart.java:[2,9] cannot find symbol", ["shop/Cart.java:cannot find symbol"]),
        ("> Task :test\nGradle suite > Gradle test > shop.T > a FAILED\n    boom", ["shop.T.a"]),
        ("e: file:///a/shop/Cart.kt:3:9 Unresolved reference: x", ["shop/Cart.kt:Unresolved reference"]),
        ("/a/T.swift:7: error: -[Shop.T testA] : XCTAssertTrue failed", ["Shop.T.testA"]),
    ],
)
def test_ids(text, expected):
    assert ids(text) == expected


def test_go_gives_each_parallel_test_its_own_log():
    text = (
        "=== RUN   TestA\n=== RUN   TestB\n    b_test.go:4: fine\n=== NAME  TestA\n    a_test.go:9: got 6\n"
        "--- PASS: TestB (0.00s)\n--- FAIL: TestA (0.00s)\nFAIL\nFAIL\tshop\t0.1s\n"
    )
    assert [(f.id, f.message) for f in read(text).failures] == [("shop::TestA", "a_test.go:<line>: got 6")]


def test_a_pytest_run_that_a_passing_test_printed_is_not_the_result():
    text = (
        "--- Captured stdout call ---\n=== test session starts ===\nFAILED inner.py::test_a\n"
        "=== 1 failed in 0.01s ===\n=== 4 passed in 2.00s ==="
    )
    assert (read(text).result, read(text).passed) == ("pass", 4)


@pytest.mark.parametrize(
    "shape",
    [
        "=== FAILURES ===\n___ test_a ___\n>   assert {}\nE   AssertionError\n1 failed in 0.1s",
        f'{DOUBLE}\nFAIL: test_a (t.T)\nTraceback:\n  File "t.py", line 3\n    assert {{}}\nAssertionError\n',
    ],
)
def test_getting_to_a_later_bare_assertion_is_another_failure(shape):
    assert read(shape.format("cart.empty")).fingerprint != read(shape.format("cart.paid")).fingerprint


def test_a_maven_test_that_passed_on_a_rerun_is_flaky():
    answer = read(
        "[ERROR] shop.T.a -- Time elapsed: 0.1 s <<< FAILURE!\nboom\n"
        "[WARNING] Tests run: 2, Failures: 0, Errors: 0, Skipped: 0, Flakes: 1\n[INFO] BUILD SUCCESS\n"
    )
    assert (answer.result, answer.category, answer.flaky) == ("pass", "flaky", ["shop.T.a"])


def test_a_build_that_breaks_after_its_tests_passed_fails():
    answer = read(
        "[INFO] Tests run: 2, Failures: 0, Errors: 0, Skipped: 0\n[INFO] BUILD FAILURE\n"
        "[ERROR] Failed to execute goal checkstyle:check: You have 3 violations\n"
    )
    assert answer.result == "fail"
    assert "3 violations" in answer.failures[0].message


def test_pytest_names_a_called_function_without_its_address():
    output = """\
=================================== FAILURES ===================================
__________________________________ test_total __________________________________
E       assert 41 == 42
E        +  where 41 = <function total at 0x7f7b8fca0360>([40, 2])
E        +    where <function total at 0x7f7b8fca0360> = cart.total
1 failed in 0.13s
"""

    assert triage(output, exit_code=1).failures[0].message.endswith("where 41 = total([40, 2])")
