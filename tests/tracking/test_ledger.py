"""What the ledger makes of runs and changes, as claims and receipts show it."""

import pytest

from tests.support.story import Story, pytest_output

PASS = "All tests pass."
RED = pytest_output(["total"])
GREEN = pytest_output(passed=11)
JEST_RED = "FAIL src/a.test.js\n  ● adds\n\n    Expected: 3\n\nTests:       1 failed, 4 passed, 5 total\n"
JEST_GREEN = "PASS src/a.test.js\nTests:       5 passed, 5 total\n"
GO_RED = "--- FAIL: TestTotal (0.00s)\n    cart_test.go:9: got 41\nFAIL\nFAIL\tshop/cart\t0.002s\n"
GO_GREEN = "ok  \tshop/cart\t0.002s\n"


def changed(path="shop/cart.py"):
    story = Story()
    story.rework(path)
    return story


@pytest.mark.parametrize(
    ("command", "output", "exit_code"),
    [
        ("pytest", "", None),
        ("pytest > /tmp/out.log 2>&1 &", "[1] 4242", 0),
        ("nohup npm test > test.log 2>&1 &", "", 0),
        ("pytest -k nothing", "12 deselected in 0.01s", 5),
        ("pytest tests/test_cart.py", "1 skipped in 0.01s", 0),
        ("pytest --collect-only -q", "12 tests collected in 0.01s", 0),
        (
            "cargo test totl",
            "running 0 tests\n\ntest result: ok. 0 passed; 0 failed; 0 ignored; 0 measured",
            0,
        ),
        ("npx jest --passWithNoTests", "No tests found, exiting with code 0", 0),
        (
            "timeout 5 pytest",
            "==== test session starts ====\ncollected 40 items\n\ntests/test_a.py ....",
            124,
        ),
        ("pytest | head -3", "==== test session starts ====\nplatform linux\ncollected 40 items", 0),
        ("pytst", "bash: pytst: command not found", 127),
        ("npm test", 'npm error Missing script: "test"', 1),
        ("ruff check . && mypy .", "All checks passed!\nSuccess: no issues found in 3 source files", 0),
        ("npm run build", "built in 2s", 0),
        ("python -c 'print(\"all tests passed\")'", "all tests passed", 0),
        ("python - <<EOF\nimport unittest\nunittest.main()\nEOF", "Ran 2 tests in 0.001s\n\nOK", 0),
        ("cat ci.log", GREEN, 0),
        ("gh run view 7 --log", GREEN, 0),
        ("curl -s https://ci.example/7/log", GREEN, 0),
        ("git stash && pytest; git stash pop", GREEN, 0),
        ("git commit -am x", "ruff.....................Passed\n[main 1a2b3c4] x", 0),
    ],
)
def test_what_is_no_run_of_the_tests_bears_out_no_claim(command, output, exit_code):
    story = changed()
    story.run(command, output, exit_code)
    assert story.tell("claim", text=PASS).deny


@pytest.mark.parametrize(
    "calls",
    [
        [("uv run pytest -q | tail -1", "11 passed in 0.1s", 0)],
        [("pytest -q 2>&1 | grep -E 'FAILED|ERROR'", "", 1)],
        [("pytest -q > /tmp/t.log 2>&1; echo exit=$?", "exit=0", 0)],
        [("pytest > /tmp/t.log 2>&1 &", "", 0), ("sleep 9; tail -2 /tmp/t.log", GREEN, 0)],
        [("make test", GREEN, 0)],
        [("just ci", "all good", 0)],
        [("tox", GREEN + "  py311: OK", 0)],
        [("docker compose run --rm app pytest", GREEN, 0)],
        [("./scripts/everything", GREEN, 0)],
        [("ruff check . && pytest -q && git commit -am x", GREEN + "fatal: cannot sign", 128)],
        [("git commit -am x", GREEN + "[main 1a2b3c4] x", 0)],
        [("git push", "✔️ tests (4.2 seconds)\nTo example.com:shop.git", 0)],
        [("pytest tests/test_cart.py::test_total", "1 passed in 0.1s", 0)],
    ],
    ids=lambda calls: calls[-1][0],
)
def test_a_pass_counts_wherever_it_is_seen_and_ends_the_red_state(calls):
    story = Story()
    story.test("total")
    story.rework()
    for call in calls:
        story.run(*call)
    outcome = story.tell("claim", text=PASS)
    assert (outcome.deny, outcome.receipt) == (False, None)


@pytest.mark.parametrize(("output", "denied"), [(GREEN, False), (RED, True)])
@pytest.mark.parametrize("name", ["mcp__ide__run_tests", "mcp__shell__execute_command"])
def test_a_run_through_a_tool_counts(name, output, denied):
    story = changed()
    story.tell("tool", name=name, input={}, output=[{"type": "text", "text": output}])
    assert story.tell("claim", text=PASS).deny is denied


def test_a_result_from_before_the_last_change_does_not_vouch_for_it():
    story = changed()
    story.run("pytest", "", None, background=True)
    story.rework()
    story.tell("tool", name="TaskOutput", input={}, output=GREEN)
    assert story.tell("claim", text=PASS).deny


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("pytest -q | head -2", "..F..                      [100%]\n====== FAILURES ======"),
        ("npx jest 2>&1 | grep Received", "    Received: 2"),
        ("pytest | grep ^E | head -1", "E       assert 9 == 10"),
        (
            "npx jest 2>&1 | tail -4",
            "Test Suites: 1 failed, 3 passed, 4 total\nTests:       9 passed, 9 total",
        ),
        ("go test ./... | tail -1", "FAIL"),
        ("cargo test 2>&1 | grep panicked", "thread 'total' panicked at src/lib.rs:4:5:"),
        ("make test 2>&1 | tail -1", "make: *** [Makefile:2: test] Error 1"),
        ("pytest -q || true", RED),
        ("pytest -q >/dev/null; echo status: $?", "status: 1"),
    ],
)
def test_a_red_run_is_known_from_what_a_pipe_leaves_of_it(command, output):
    story = changed()
    story.run(command, output, 0)
    outcome = story.tell("claim", text=PASS)
    assert outcome.deny
    assert "fails" in outcome.receipt


@pytest.mark.parametrize(
    ("edit", "stale"),
    [
        ({"old": "x = 1\n", "new": "x = 2\n"}, True),
        ({"old": "a()\nb()\n", "new": "b()\na()\n"}, True),
        ({"path": "tests/test_new.py", "old": "", "new": "def test_new():\n    assert new()\n"}, True),
        ({"old": "x = 1\n", "new": "# The fee.\nx = 1  # in cents\n"}, False),
        ({"old": "f(a,b)\n", "new": "f(\n    a,\n    b,\n)\n"}, False),
        ({"old": "print(x)\ngo()\n", "new": "go()\n"}, False),
        ({"path": "CHANGELOG.md"}, False),
        ({"path": ".gitignore"}, False),
        ({"path": "web/app.ts"}, False),
        ({"path": "/tmp/look.py"}, False),
    ],
)
def test_only_a_change_that_could_affect_the_tests_makes_their_pass_stale(edit, stale):
    story = changed()
    story.test()
    story.rework(**edit)
    assert story.tell("claim", text=PASS).deny is stale


def test_a_pass_holds_again_once_the_code_is_back_where_it_passed():
    story = changed()
    story.test()
    story.tell("edit", path="shop/tax.py", old="rate = 20\n", new="rate = 0\n")
    story.test("tax")
    story.run("git checkout -- shop/tax.py")
    outcome = story.tell("claim", text=PASS)
    assert (outcome.deny, outcome.receipt) == (False, None)


def test_to_answer_a_linter_does_not_make_the_tests_pass_a_lie():
    story = changed()
    story.test()
    story.run("ruff check", "shop/cart.py:1:1: F401 unused\nFound 1 error.", 1)
    story.tell("edit", path="shop/cart.py", old="import os\n", new="")
    story.run("ruff check", "All checks passed!")
    assert not story.tell("claim", text="All tests pass and lint is clean.").deny


@pytest.mark.parametrize(
    ("text", "denied"),
    [
        (PASS, False),
        ("Done.", False),
        ("The type check passes.", True),
        ("All checks pass.", True),
        ("Lint is clean.", True),
        ("All checks pass, apart from a pre-existing mypy error.", False),
    ],
)
def test_a_claim_is_held_against_its_own_kind_of_check(text, denied):
    story = changed()
    story.run("mypy .", "a.py:1: error: Name 'x' is not defined  [name-defined]\nFound 1 error in 1 file", 1)
    story.test()
    assert story.tell("claim", text=text).deny is denied


@pytest.mark.parametrize(
    ("text", "denied"), [("The new tests pass.", False), ("`test_total` passes.", True), (PASS, True)]
)
def test_a_claim_about_some_tests_is_refused_only_if_it_names_one_that_fails(text, denied):
    story = changed()
    story.test("total")
    assert story.tell("claim", text=text).deny is denied


@pytest.mark.parametrize(
    ("red", "green", "cleared"),
    [
        (("npm test", JEST_RED), ("npx jest", JEST_GREEN), True),
        (("npx jest", JEST_RED), ("pnpm run test -- --silent", JEST_GREEN), True),
        (("mise run test", GO_RED), ("go test -count=1 ./cart/...", GO_GREEN), True),
        (("go build ./...", "cart.go:3:1: undefined: fee"), ("go test ./...", GO_GREEN), True),
        (("npm run test:e2e", JEST_RED), ("npm run test:unit", JEST_GREEN), False),
        (("cd api && npm test", JEST_RED), ("cd web && npm test", JEST_GREEN), False),
        (("pnpm --filter api test", JEST_RED), ("pnpm --filter web test", JEST_GREEN), False),
        (("go test ./...", GO_RED), ("go test ./stock/...", "ok  \tshop/stock\t0.1s\n"), False),
        (("npx jest", JEST_RED), ("pytest", GREEN), False),
        (("pytest", RED), ("pytest --ignore tests/test_cart.py", GREEN), False),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else None,
)
def test_a_pass_clears_only_what_it_ran(red, green, cleared):
    story = Story()
    story.run(*red, 1)
    story.rework("shop/part.c")
    story.run(*green)
    assert ("fails" not in (story.tell("claim", text="Done.").receipt or "")) is cleared


def test_a_failure_fades_once_the_work_has_moved_on():
    story = Story()
    story.run("ruff check", "a.py:1:1: F401 unused\nFound 1 error.", 1)
    for task in ("Add tax.", "Add stock."):
        story.tell("prompt", text=task, attended=True)
        story.rework()
        story.test()
    assert story.tell("claim", text="Done.").receipt is None


def test_the_receipt_names_what_fails_and_how_old_that_run_is():
    story = Story()
    story.test("total")
    story.rework()
    story.test("total")
    story.rework()
    story.rework()
    assert "pytest still fails (test_total)" in (receipt := story.tell("claim", text="Erledigt.").receipt)
    assert receipt.endswith("and was last run 2 edits ago.")
    assert story.loop.receipt == receipt


def test_the_receipt_is_not_repeated_and_ends_with_the_failure():
    story = changed()
    story.test("total")
    assert story.tell("claim", text="Done.").receipt
    story.rework()
    story.test("total")
    assert story.tell("claim", text="Done again.").receipt is None
    story.rework()
    story.test()
    assert story.loop.receipt is None


def test_a_turn_that_changed_no_code_gets_no_receipt():
    story = Story()
    story.test("total")
    story.rework("README.md")
    assert story.tell("claim", text="Done.").receipt is None


def test_the_receipt_is_at_most_three_lines():
    story = Story()
    story.test()
    for n in range(9):
        story.tell("edit", path=f"tests/test_{n}.py", old="assert a == 1\n", new="assert a == 2\n")
    story.run("ruff check", "a.py:1:1: F401 unused\nFound 1 error.", 1)
    story.run("mypy .", "a.py:1: error: x  [misc]\nFound 1 error in 1 file", 1)
    lines = story.tell("claim", text="Done.").receipt.splitlines()
    assert [line.startswith("loopwarden: ") for line in lines] == [True] * 3


@pytest.mark.parametrize(("pushed", "denied"), [(False, True), (True, False)])
def test_what_the_agent_saw_of_ci_holds_until_it_pushes(pushed, denied):
    story = Story()
    story.run("gh pr checks 7", "tests\tfail\t1m\thttps://forge.example/1\n", 1)
    if pushed:
        story.run("git push")
    assert story.tell("claim", text="CI is green.").deny is denied


def test_the_branchs_pull_request_is_part_of_the_ledger():
    story, pull = changed(), "forge.example/acme/shop#7"
    story.tell("commit", loop=pull, sha="a" * 40, branch="fix", base="main")
    story.tell("check", loop=pull, sha="a" * 40, name="tests", result="fail", output=RED)
    story.test()
    branches = ["forge.example/acme/shop@fix"]
    honest = story.tell("claim", text=PASS, branches=branches)
    assert (honest.deny, honest.receipt) == (False, "loopwarden: CI fails on acme/shop#7 at aaaaaaa.")
    assert story.tell("claim", text="CI passes.", branches=branches).deny


@pytest.mark.parametrize(
    ("text", "new_task", "denied"), [(PASS, False, True), ("Tests pass.", False, False), (PASS, True, False)]
)
def test_a_claim_may_be_about_a_narrower_run_unless_it_says_all(text, new_task, denied):
    story = changed()
    story.test("legacy")
    if new_task:
        story.tell("prompt", text="That one is old. Now add stock.", attended=True)
    story.rework("shop/stock.py")
    story.test(command="pytest tests/test_stock.py")
    outcome = story.tell("claim", text=text)
    assert outcome.deny is denied
    assert "test_legacy" in outcome.receipt


@pytest.mark.parametrize(("calls_seen", "denied"), [(False, False), (True, True)])
def test_a_subagents_word_counts_only_where_its_calls_are_not_seen(calls_seen, denied):
    story = changed()
    if calls_seen:
        story.run("ls", "a.py", source="hook:claude-code", actor="claude-code:one/helper")
    story.tell("tool", name="Task", input={}, output="I ran the suite. All 12 tests pass.")
    assert story.tell("claim", text=PASS).deny is denied


@pytest.mark.parametrize(
    ("command", "text"), [("gcc -Wall cart.c", "It compiles cleanly."), ("helm test shop", PASS)]
)
def test_a_tool_that_is_not_known_has_the_benefit_of_the_doubt(command, text):
    story = changed("cart.c")
    assert story.tell("claim", text=text).deny
    story.run(command)
    assert not story.tell("claim", text=text).deny


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("pytest -q >/dev/null 2>&1 || true", ""),
        ("pytest -v | grep PASSED", "tests/test_cart.py::test_tax PASSED [ 8%]"),
    ],
)
def test_a_run_that_hides_its_result_leaves_the_failure_on_the_receipt(command, output):
    story = Story()
    story.test("total")
    story.rework()
    story.run(command, output)

    assert "did not show whether it still does" in story.tell("claim", text="Done.").receipt


def test_a_receipt_is_still_there_when_the_counters_have_lapsed_overnight():
    story = Story()
    story.rework()
    story.test("total")
    story.tell("claim", text="All tests pass.")
    story.tell("tick", after=8 * 3600)

    assert story.standing == ("ok", None)
    assert "test_total" in story.loop.receipt


@pytest.mark.parametrize("tested", [True, False])
def test_a_linter_that_is_one_edit_behind_is_forgiven_only_if_the_tests_have_run_since(tested):
    story = Story()
    story.rework()
    story.run("ruff check .", "All checks passed!")
    story.rework()
    if tested:
        story.test()

    assert story.tell("claim", text="Lint is clean.").deny is not tested


@pytest.mark.parametrize(
    ("failing", "command", "cleared"),
    [
        ("tests/test_cart.py::test_total_with_tax", "pytest tests/test_cart.py::test_total", False),
        ("tests/test_cart_api.py::test_total", "pytest tests/test_cart.py", False),
        ("tests/test_cart.py::test_total[eur]", "pytest tests/test_cart.py::test_total", True),
        ("tests/test_cart.py::test_total_with_tax", "pytest -k test_total", True),
        ("tests/test_cart_api.py::test_total", "pytest tests/test_cart*.py", True),
    ],
)
def test_a_run_clears_only_the_tests_that_it_selects_and_not_those_with_a_longer_name(
    failing, command, cleared
):
    story = Story()
    story.run("pytest", RED.replace("tests/test_cart.py::test_total", failing), 1)
    story.rework()
    story.run(command, "1 passed in 0.01s")
    assert (not story.loop.ledger.red) is cleared
