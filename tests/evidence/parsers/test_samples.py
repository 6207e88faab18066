"""Every parser, on what its tool really prints."""

import json
import re
from pathlib import Path

import pytest

from loopwarden.evidence.noise import plain
from loopwarden.evidence.parsers import PARSERS
from loopwarden.evidence.triage import fingerprint, triage

SAMPLES = Path(__file__).parent / "samples"
LABELS = [json.loads(line) for line in (SAMPLES / "index.jsonl").read_text().splitlines()]
REPORTS = ("junit-xml", "sarif")

# folder: tool, stage, tests that passed, the failure's id, part of its message
FAILURES = {
    "ava": ("ava", "test", 1, "adds up prices", "- 6\n+ 5"),
    "bats": ("tap", "test", 1, "adds up prices", "[ 6 -eq 5 ]"),
    "black": ("black", "build", None, "price.py:format", "not formatted"),
    "bun": ("bun", "test", 1, "adds up prices", "Received: 6"),
    "cargo-build": ("cargo", "build", None, "src/cart.rs:E0308", "expected `u32`, found `&str`"),
    "cargo-test": ("cargo", "test", 2, "tests::adds_prices", "left: 6"),
    "clang": ("clang", "build", None, "cart.c:use of undeclared identifier 'discount'", "discount"),
    "ctest": ("ctest", "test", 1, "total", "Failed"),
    "deno": ("deno", "test", 1, "cart_test.js::adds up prices", "6 !== 5"),
    "django": ("unittest", "test", 1, "test_cart.CartTest.test_total", "6 != 5"),
    "doctest": ("doctest", "test", None, "m.f", "Got:\n41"),
    "dotnet-build": ("dotnet", "build", None, "Cart.cs:CS0103", "'discount' does not exist"),
    "dotnet-test": ("dotnet", "test", 1, "Shop.CartTest.AddsPrices", "Actual:   6"),
    "eslint": ("eslint", "build", None, "src/cart.mjs:no-unused-vars", "'discount' is assigned"),
    "exunit": ("exunit", "test", 1, "CartTest::adds up prices", "left:  6"),
    "gcc": ("gcc", "build", None, "cart.c:'discount' undeclared", "first use"),
    "go-build": ("go", "build", None, 'cart/cart.go:cannot use "5"', "as int value"),
    "go-test": ("go", "test", None, "example.com/shop/cart::TestTotal", "Total() = 6, want 5"),
    "gradle": ("gradle", "test", 1, "CartTest.addsPrices", "java.lang.AssertionError"),
    "gtest": ("gtest", "test", 1, "Cart.Total", "Which is: 6"),
    "jasmine": ("jasmine", "test", 1, "cart adds up prices", "Expected 6 to be 5."),
    "javac": ("javac", "build", None, "src/Cart.java:incompatible types", "String cannot be converted"),
    "jest": ("jest", "test", 2, "test/cart.test.js::cart > adds up prices", '"total": 6'),
    "junit-platform": ("junit platform", "test", 1, "shop.CartTest.addsPrices", "but was:<6>"),
    "junit-xml": ("junit", "test", 1, "test_cart::test_total", "assert 6 == 5"),
    "junit4": ("junit4", "test", 1, "shop.CartTest.addsPrices", "but was:<6>"),
    "karma": ("karma", "test", 1, "cart adds up prices", "Expected 6 to be 5."),
    "make-ld": ("gcc", "build", None, "main.c:total", "undefined reference"),
    "maven": ("maven", "test", 2, "shop.CartTest.addsPrices", "but was: <6>"),
    "minitest": ("minitest", "test", 1, "CartTest#test_total", "Actual: 6"),
    "mocha": ("mocha", "test", 2, "cart > adds up prices", "total: 6"),
    "mypy": ("mypy", "build", None, "shop/price.py:return-value", 'got "str"'),
    "node-spec": ("node --test", "test", 1, "adds up prices", "6 !== 5"),
    "node-test": ("node --test", "test", 2, "cart > adds up prices", "total: 6"),
    "nose": ("unittest", "test", 1, "test_cart.test_total", "total is 6"),
    "phpunit": ("phpunit", "test", 1, "CartTest::testTotal", "6 is identical to 5"),
    "playwright": ("playwright", "test", 1, "cart.spec.js::adds up prices", "Received: 6"),
    "prettier": ("prettier", "build", None, "cart.js:format", "not formatted"),
    "prove": ("prove", "test", 1, "t/cart.t", "got: '6'"),
    "pyright": ("pyright", "build", None, "cart.py:reportAssignmentType", "not assignable"),
    "pytest": ("pytest", "test", 3, "tests/test_cart.py::test_total", "assert 6 == 5"),
    "pytest-collection": ("pytest", "build", 0, "tests/test_billing.py", "cannot import name"),
    "pytest-colour": ("pytest", "test", 3, "tests/test_cart.py::test_total", "assert 6 == 5"),
    "pytest-fixture": ("pytest", "test", 1, "test_store.py::test_load", "FileNotFoundError"),
    "pytest-xdist": ("pytest", "test", 3, "tests/test_cart.py::test_total", "assert 6 == 5"),
    "rspec": ("rspec", "test", 1, "spec/cart_spec.rb::Cart adds up prices", "got: 6"),
    "ruff": ("ruff", "build", None, "shop/price.py:F401", "`os` imported but unused"),
    "rustfmt": ("rustfmt", "build", None, "cart.rs:format", "not formatted"),
    "sarif": ("sarif", "build", None, "price.py:F401", "`os` imported but unused"),
    "swift-build": ("swift", "build", None, "Shop/Cart.swift:cannot find 'discount' in scope", "discount"),
    "swift-testing": ("swift", "test", 1, "addsPrices()", "(total → 6) == 5"),
    "sympy": ("sympy", "test", 1, "test_cart.py::test_total", "total is 6"),
    "tsc": ("tsc", "build", None, "src/cart.ts:TS2322", "'string' is not assignable"),
    "unittest": ("unittest", "test", 2, "test_ledger.LedgerTest.test_balance", "Lists differ"),
    "vitest": ("vitest", "test", 2, "test/cart.test.mjs::cart > adds up prices", "{ total: 6 }"),
    "xctest": ("swift", "test", 1, "CartTests.testTotal", '("6") is not equal'),
}
SILENT_WHEN_THEY_PASS = ("gcc", "go-build", "javac", "make-ld", "tsc")
LOGS = [folder for folder in FAILURES if folder not in REPORTS]
DISGUISES = {
    "GitHub's timestamps": lambda line: b"2026-01-05T09:00:00.1234567Z " + line + b"\r\n",
    "gh run view": lambda line: b"tests\tRun make\t2026-01-05T09:00:00.1234567Z " + line + b"\n",
    "GitLab's timestamps": lambda line: b"2026-01-05T09:00:00.123456Z 01O " + line + b"\n",
    "Jenkins and docker build": lambda line: b"[2026-01-05T09:00:00.123Z] #9 4.210 " + line + b"\n",
    "turbo": lambda line: b"@shop/web:test: " + line + b"\n",
    "colour and a bare carriage return": lambda line: b"\x1b[1;31m" + line + b"\x1b[0m\r",
}


def sample(name):
    return (SAMPLES / name).read_bytes()


def test_every_parser_has_a_sample_that_it_finds_a_failure_in():
    texts = [f"\n{plain(sample(f'{folder}/a.txt').decode())}\n" for folder in LOGS]
    idle = [
        name
        for name, parser in PARSERS.items()
        if not any((r := parser.read(t)) and r.findings for t in texts)
    ]
    assert idle == []


@pytest.mark.parametrize("folder", FAILURES)
def test_a_failure_is_read_from_the_text_alone(folder):
    tool, stage, passed, name, said = FAILURES[folder]
    answer = triage(sample(f"{folder}/a.txt"), fallback=folder in REPORTS)
    assert (answer.result, answer.tool, answer.stage, answer.category) == ("fail", tool, stage, "code")
    assert (answer.passed, answer.failed) == (passed, 1)
    assert [failure.id for failure in answer.failures] == [name]
    assert said in answer.failures[0].message
    assert answer.fingerprint == fingerprint(answer.stage, answer.failures)


@pytest.mark.parametrize(
    "folder", [folder for folder in FAILURES if (SAMPLES / folder / "pass.txt").exists()]
)
def test_a_pass_is_one_only_where_the_tool_says_so(folder):
    answer = triage(sample(f"{folder}/pass.txt"), exit_code=0)
    assert answer.result == ("unknown" if folder in SILENT_WHEN_THEY_PASS else "pass")
    assert answer.failures == []


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_failure_is_the_same_however_it_was_logged(disguise):
    for folder in LOGS:
        output = sample(f"{folder}/a.txt")
        logged = b"\xfd\x00 garbled\n" + b"".join(map(DISGUISES[disguise], output.split(b"\n")))
        assert triage(logged).failures == triage(output).failures, folder


@pytest.mark.parametrize("folder", FAILURES)
def test_a_failure_that_head_or_tail_cut_off_is_never_a_pass(folder):
    output = sample(f"{folder}/a.txt")
    ends = [line.end() for line in re.finditer(b"\n", output)]
    answers = [triage(part, exit_code=0) for end in ends for part in (output[:end], output[end:])]
    # A build that ended before the tests began did pass.
    assert [answer for answer in answers if answer.result == "pass" and answer.stage == "test"] == []


@pytest.mark.parametrize(
    "label", [label for label in LABELS if label["relation_to_a"]], ids=lambda label: label["file"]
)
def test_the_fingerprint_ignores_noise_but_not_another_failure(label):
    original = next(each for each in LABELS if each["file"] == f"{Path(label['file']).parent}/a.txt")
    first, second = (triage(sample(each["file"]), exit_code=each["exit_code"]) for each in (original, label))
    assert first.fingerprint
    assert (first.fingerprint == second.fingerprint) == (label["relation_to_a"] == "same")
    assert len(second.failures) == len(label["expected_failed_ids"]) or label["category"] == "infrastructure"


@pytest.mark.parametrize(
    "label",
    [label for label in LABELS if re.match(r"edge-.*/a\.txt", label["file"])],
    ids=lambda label: label["file"],
)
def test_an_outage_a_flaky_test_and_a_fault_are_told_apart(label):
    answer = triage(sample(label["file"]), exit_code=label["exit_code"])
    assert answer.category in ((label["category"],) if label["category"] else ("code", "unknown"))
