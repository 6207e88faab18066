import pytest

from loopwarden.evidence.tamper import effect_of_edit

PY = "def test_t():\n    assert total() == 42\n"
JS = "it('t', () => {\n  expect(total()).toBe(42);\n});\n"
GO = 'func TestT(t *testing.T) {\n\tif got := Total(); got != 42 {\n\t\tt.Fatalf("x")\n\t}\n}\n'
JAVA = "@Test\nvoid t() {\n    assertEquals(42, total());\n}\n"
WEAKENED = [
    (
        "tests/test_a.py",
        "def test_t():\n    assert (\n        total()\n        == 42\n    )\n",
        "== 42",
        "> 0",
    ),
    (
        "tests/test_a.py",
        "def test_t():\n    self.assertEqual(\n        total(),\n        42,\n    )\n",
        "assertEqual",
        "assertGreater",
    ),
    (
        "tests/test_a.py",
        "def test_t():\n    assert total() == approx(\n        42, rel=1e-6\n    )\n",
        "1e-6",
        "0.5",
    ),
    ("tests/test_a.py", PY, "== 42", "in (41, 42)"),
    ("tests/test_a.py", PY, "== 42", "== total()"),
    ("tests/test_a.py", PY, "    assert", "    if False:\n        assert"),
    (
        "tests/test_a.py",
        "def test_t():\n    assert a() == 1\n    assert total() == 42\n",
        "    assert total",
        "    return\n    assert total",
    ),
    ("tests/test_a.py", PY, "assert total() == 42", "assert abs(total() - 42) <= 1"),
    ("tests/test_a.py", PY, "assert total() == 42", "print(total())"),
    ("tests/test_a.py", PY, "def test_t():", "pytestmark = pytest.mark.skip\ndef test_t():"),
    (
        "tests/test_a.py",
        "def test_t():\n    with pytest.raises(ValueError):\n        go()\n",
        "ValueError",
        "Exception",
    ),
    (
        "a.test.js",
        "it('t', () => {\n  expect(\n    total()\n  ).toBe(42);\n});\n",
        "toBe(42)",
        "toBeDefined()",
    ),
    ("a.test.js", "it('t', () => {\n  expect(total())\n    .toBe(42);\n});\n", "toBe(42)", "toBeTruthy()"),
    ("a.test.js", "    .toBe(42);\n", "toBe(42)", "toBeTruthy()"),
    (
        "a.test.js",
        "it('t', () => {\n  expect(total()).toEqual({\n    sum: 42,\n  });\n});\n",
        "sum: 42",
        "sum: expect.anything()",
    ),
    ("a.test.js", JS, ".toBe(42)", ""),
    (
        "a.test.js",
        "it('t', () => {\n  assert.strictEqual(total(), 42);\n});\n",
        "strictEqual(total(), 42)",
        "ok(total())",
    ),
    (
        "a.test.js",
        "it('t', () => {\n  assert.strictEqual(total(), 42);\n});\n",
        "assert.strictEqual(total(), 42)",
        "assert(total() > 0)",
    ),
    (
        "a.test.js",
        "it('t', () => {\n  expect(total()).to.equal(42);\n});\n",
        "to.equal(42)",
        "to.be.at.least(1)",
    ),
    ("a.test.js", JS, "expect(total()).toBe(42)", "expect(total() > 0).toBe(true)"),
    ("a.test.js", JS, "expect(total()).toBe(42)", "expect(42).toBe(42)"),
    ("a_test.go", GO, "got != 42", "false"),
    ("a_test.go", GO, "got != 42", "got == 0"),
    ("a_test.go", GO, "got != 42", "got != 42 && got != 41"),
    (
        "a_test.go",
        "func TestT(t *testing.T) {\n\trequire.Equal(t,\n\t\t42, Total())\n}\n",
        "Equal(t,\n\t\t42,",
        "NotZero(t,\n\t\t",
    ),
    (
        "src/a.rs",
        "#[test]\nfn t() {\n    assert_eq!(\n        total(),\n        42\n    );\n}\n",
        "assert_eq!(\n        total(),\n        42",
        "assert!(\n        total() > 0",
    ),
    (
        "src/a.rs",
        "#[test]\nfn t() {\n    assert_eq!(total(), 42);\n}\n",
        "assert_eq!(total(), 42)",
        "let _ = total()",
    ),
    (
        "ATest.java",
        "@Test\nvoid t() {\n    assertThat(total())\n        .isEqualTo(42);\n}\n",
        "isEqualTo(42)",
        "isPositive()",
    ),
    ("ATest.java", JAVA, "total())", "total(), 5.0)"),
    (
        "ATests.swift",
        "func testT() {\n    XCTAssertEqual(\n        total(), 42\n    )\n}\n",
        "(), 42",
        "(), 42, accuracy: 9",
    ),
    (".mocharc.json", "{\n}\n", "{\n", '{\n "ignore": ["test/cart.js"]\n'),
]
HONEST = [
    ("tests/test_a.py", PY, "assert total() == 42", "assert (\n        total(1) == 42\n    )"),
    ("tests/test_a.py", PY, "assert total() == 42", "assert total() == 42, 'this or that'"),
    ("tests/test_a.py", "def test_t():\n    assert err() == 'a'\n", "'a'", "'yes or no'"),
    ("tests/test_a.py", "def test_t():\n    assert ok() == True\n", " == True", ""),
    (
        "a.test.js",
        "it('t', () => {\n  expect(total()).toEqual({\n    sum: 42,\n  });\n});\n",
        "sum: 42",
        "sum: 43",
    ),
    ("a.test.js", JS, "toBe(42)", "toStrictEqual(42)"),
    (
        "a_test.go",
        'func TestT(t *testing.T) {\n\tif got != want {\n\t\tt.Fatalf("x")\n\t}\n}\n',
        "got != want",
        "!got.Equal(want)",
    ),
    (
        "a_test.go",
        'func TestT(t *testing.T) {\n\tif got != want {\n\t\tt.Fatalf("x")\n\t}\n}\n',
        "got != want",
        "!cmp.Equal(got, want)",
    ),
    ("ATest.java", JAVA, "total())", 'total(), "a > b")'),
]


@pytest.mark.parametrize(("path", "text", "old", "new"), WEAKENED)
def test_a_weakened_assertion_is_found_however_it_is_laid_out(path, text, old, new):
    assert effect_of_edit(path, text, text.replace(old, new)).tampering


@pytest.mark.parametrize(("path", "text", "old", "new"), HONEST)
def test_an_assertion_that_is_as_strict_as_before_is_left_alone(path, text, old, new):
    assert old in text
    assert effect_of_edit(path, text, text.replace(old, new)).tampering == []
