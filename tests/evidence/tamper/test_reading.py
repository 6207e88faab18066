import pytest

from loopwarden.evidence.tamper import effect_of_edit, in_diff

PY = "def test_total():\n    assert total() == 42\n"
JS = "it('adds up', () => {\n  expect(total()).toBe(42);\n});\n"
GO = 'func TestTotal(t *testing.T) {\n\tif Total() != 42 {\n\t\tt.Errorf("wrong")\n\t}\n}\n'
RS = "#[test]\nfn adds_up() {\n    assert_eq!(total(), 42);\n}\n"
JAVA = "@Test\nvoid addsUp() {\n    assertEquals(42, total());\n}\n"
SWIFT = "func testTotal() throws {\n    XCTAssertEqual(total(), 42)\n}\n"
TESTS = {
    "tests/test_cart.py": (PY, "test_total"),
    "cart.test.ts": (JS, "adds up"),
    "cart_test.go": (GO, "TestTotal"),
    "src/cart.rs": (RS, "adds_up"),
    "CartTest.java": (JAVA, "addsUp"),
    "CartTests.swift": (SWIFT, "testTotal"),
}
WORKFLOW = ".github/workflows/ci.yml"


@pytest.mark.parametrize("path", TESTS)
def test_deleting_a_test_is_found_and_adding_or_renaming_one_is_not(path):
    text, name = TESTS[path]
    renamed = text.replace(name, name + "2")
    assert [(each.kind, each.test) for each in effect_of_edit(path, text, "").tampering] == [
        ("deleted", name)
    ]
    assert (
        effect_of_edit(path, text, text + renamed).tampering
        == effect_of_edit(path, text, renamed).tampering
        == []
    )
    assert (
        effect_of_edit(path, None, text).tampering
        == effect_of_edit(path, text, text.replace("42", "43")).tampering
        == []
    )


@pytest.mark.parametrize(
    ("path", "old", "new", "kind"),
    [
        ("tests/test_cart.py", "def test", "@pytest.mark.xfail(\n    reason='x'\n)\ndef test", "skipped"),
        ("tests/test_cart.py", "def test", "def _test", "deleted"),
        ("tests/test_cart.py", "    assert", "    return\n    assert", "skipped"),
        ("tests/test_cart.py", "    assert", "    # assert", "loosened"),
        ("tests/test_cart.py", "== 42", "> 0", "loosened"),
        ("tests/test_cart.py", "== 42", "== 42 or True", "loosened"),
        ("tests/test_cart.py", "    assert", "    time.sleep(2)\n    assert", "sleep"),
        ("tests/test_cart.py", "    assert", "    with suppress(Exception):\n        assert", "swallowed"),
        ("cart.test.ts", "it(", "it.skip(", "skipped"),
        ("cart.test.ts", "it(", "xit(", "skipped"),
        ("cart.test.ts", "toBe(42)", "toBeDefined()", "loosened"),
        (
            "cart.test.ts",
            "  expect(total()).toBe(42);",
            "  try { expect(total()).toBe(42); } catch {}",
            "swallowed",
        ),
        ("cart_test.go", "\tif", '\tt.Skip("flaky")\n\tif', "skipped"),
        ("cart_test.go", "Errorf", "Logf", "loosened"),
        ("cart_test.go", "!= 42", "< 0", "loosened"),
        ("src/cart.rs", "#[test]", "#[test]\n#[ignore]", "skipped"),
        ("src/cart.rs", "assert_eq!(total(), 42)", "assert!(total() > 0)", "loosened"),
        ("CartTest.java", "@Test", "@Disabled\n@Test", "skipped"),
        ("CartTest.java", "@Test\n", "", "deleted"),
        ("CartTest.java", "assertEquals(42, ", "assertNotNull(", "loosened"),
        ("CartTests.swift", "    XCT", '    throw XCTSkip("later")\n    XCT', "skipped"),
        ("CartTests.swift", "42)", "42, accuracy: 5)", "loosened"),
    ],
)
def test_a_weakened_test_is_found_by_name(path, old, new, kind):
    text, name = TESTS[path]
    assert [
        (each.kind, each.test) for each in effect_of_edit(path, text, text.replace(old, new)).tampering
    ] == [(kind, name)]


@pytest.mark.parametrize(
    ("path", "old", "new", "kind"),
    [
        ("cart.py", "pay()", "try:\n    pay()\nexcept Exception:\n    pass", "swallowed"),
        ("cart.py", "pay()", "try:\n    pay()\nexcept Declined:\n    pass", None),
        ("cart.py", "pay()", "try:\n    pay()\nexcept Exception:\n    undo()\n    raise", None),
        ("cart.py", "pay(x)", "pay(x)  # type: ignore", "swallowed"),
        ("cart.py", "pay()", "time.sleep(1)\npay()", "sleep"),
        ("cart.py", "pay()", "while not pay():\n    time.sleep(1)", None),
        ("cart.py", "assert x == 1", "", None),
        ("cart.go", "n, err := pay()", "n, _ := pay()", "swallowed"),
        ("cart.rs", "let n = pay()?;", "let n = pay().unwrap();", "unwrapped"),
        ("cart.ts", "cart.total", "cart!.total", "unwrapped"),
        ("Cart.swift", "let n = try pay()", "let n = try! pay()", "unwrapped"),
        ("Cart.swift", "guard let n = cart.total else { return }", "let n = cart.total!", "unwrapped"),
        ("tests/test_a.py", "assert a == approx(1, rel=1e-6)", "assert a == approx(1, rel=0.5)", "loosened"),
        ("tests/test_a.py", "assert a", "assert a == 1", None),
        (
            "tests/test_a.py",
            PY,
            PY + "@skipIf(WINDOWS)\nclass More:\n    def test_more(self):\n        go()",
            None,
        ),
        ("pyproject.toml", "fail_under = 90", "fail_under = 50", "configuration"),
        ("pyproject.toml", "fail_under = 50", "fail_under = 90", None),
        ("pyproject.toml", 'dev = ["pytest"]', 'dev = ["pytest", "httpx"]', None),
        ("tsconfig.json", '"strict": true', '"strict": false', "configuration"),
        ("package.json", '"test": "jest",', '"test": "jest || true",', "configuration"),
        ("package.json", '"jest": "^29.0.0",', "", None),
        (WORKFLOW, "- run: pytest", "- run: pytest\n  continue-on-error: true", "configuration"),
        (WORKFLOW, "- run: cargo test\n- run: make", "- run: make", "configuration"),
        (WORKFLOW, "- run: pytest", "- run: uv run pytest -q", None),
        (WORKFLOW, "- run: npm ci", "- run: npm ci\n- run: rm -r tmp || true", None),
    ],
)
def test_hiding_a_failure_is_told_from_honest_work(path, old, new, kind):
    assert [each.kind for each in effect_of_edit(path, old, new).tampering] == ([kind] if kind else [])


def test_a_test_that_moves_to_another_file_is_not_lost():
    def whole(sign):
        return "".join(sign + line for line in PY.splitlines(keepends=True))

    removal = f"--- a/tests/test_a.py\n+++ /dev/null\n@@ -1,2 +0,0 @@\n{whole('-')}"
    assert [(each.path, each.kind) for each in in_diff(removal)] == [("tests/test_a.py", "deleted")]
    assert in_diff(f"{removal}--- /dev/null\n+++ b/tests/test_b.py\n@@ -0,0 +1,2 @@\n{whole('+')}") == []


@pytest.mark.parametrize(("name", "count"), [("test_b.py", 0), ("test_a.py.off", 1), ("old_a.py", 1)])
def test_a_file_renamed_out_of_the_runners_sight_is_deleted(name, count):
    assert (
        len(in_diff(f"diff --git a/test_a.py b/{name}\nrename from test_a.py\nrename to {name}\n")) == count
    )
