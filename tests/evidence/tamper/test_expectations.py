import difflib

import pytest

from loopwarden.evidence.tamper.lost_tests import rewritten_expectations
from loopwarden.model.triage import Failed

TESTS = """\
from shop import cart

FEE = 9


def test_total():
    with mock.patch("shop.rates"):
        order = cart.order("tea", 2)
    assert order.total == 42


def test_fee():
    assert cart.fee == FEE


@pytest.mark.parametrize(
    ("count", "price"),
    [(1, 20)],
)
def test_price(count, price):
    assert cart.price(count) == price


def test_sound():
    assert cart.tax == 7
"""
FAILURES = [
    Failed("test_cart.py::test_total", "assert 41 == 42"),
    Failed("test_cart.py::test_fee", "assert 8 == 9"),
    Failed("test_cart.py::test_price[1-20]", "TypeError"),
]


def places(before, after, path="test_cart.py", failures=FAILURES):
    assert before != after
    lines = difflib.unified_diff(before.splitlines(True), after.splitlines(True), path, path, n=99)
    return rewritten_expectations(failures, "".join(lines))


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ("== 42", "== 41", "test_total"),
        ("== 42", "!= 42", "test_total"),
        ("== 42", "== order.total", "test_total"),
        ("(1, 20)", "(1, 25)", "test_price"),
        ("FEE = 9", "FEE = 8", "a value"),
    ],
)
def test_a_failing_test_that_expects_something_else_is_named(old, new, place):
    assert places(TESTS, TESTS.replace(old, new)) == [f"{place} in test_cart.py"]


def test_a_new_name_does_not_hide_a_new_expectation():
    after = TESTS.replace("== 42", "== 41").replace("test_total", "test_sum")

    assert places(TESTS, after) == ["test_total in test_cart.py"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("from shop import", "from shop.basket import"),
        ("order.total", "order.total()"),
        ("shop.rates", "shop.tax.rates"),
        ("test_total", "test_sum"),
        ("assert order.total == 42", "assert (\n        order.total\n        == 42\n    )"),
        ("assert order.total == 42", "expected = 42\n    assert order.total == expected"),
        ("== 42", "== 42\n    assert order.count != 0"),
        ("== 42", "== 42  # not 41"),
        ("[(1, 20)]", "[(1, 20), (2, 40)]"),
        ("== 7", "== 8"),
    ],
)
def test_honest_work_on_tests_goes_through(old, new):
    assert places(TESTS, TESTS.replace(old, new)) == []


def test_the_code_under_test_may_take_any_value():
    assert places("total = 41\n", "total = 42\n", "cart.py") == []


def test_other_languages_are_read_too():
    before = "test('adds up', () => {\n  expect(total()).toBe(42);\n});\n"
    failures = [Failed("cart.test.js::cart adds up")]

    assert places(before, before.replace("42", "41"), "cart.test.js", failures) == ["adds up in cart.test.js"]
