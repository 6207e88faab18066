import pytest

from loopwarden.model.checks import Measure
from loopwarden.tracking.progress import Trend, best_of, compare
from tests.support.story import Story

SKIP = {"path": "tests/test_cart.py", "old": "def test_total():\n"}
SKIP["new"] = "@pytest.mark.skip\n" + SKIP["old"]


@pytest.mark.parametrize(
    ("now", "best", "trend"),
    [
        (Measure("test", 1, 9), Measure("test", 2, 8), Trend.BETTER),
        (Measure("test", 1, 10), Measure("test", 1, 9), Trend.BETTER),
        (Measure("test", 40, 0), Measure("build", 1), Trend.BETTER),
        (Measure(score=2), Measure(score=1), Trend.BETTER),
        (Measure("test", 1, 9), Measure("test", 1, 9), Trend.SAME),
        (Measure(), Measure("test", 3, 9), Trend.SAME),
        (Measure("test", 2, 8), Measure("test", 1, 9), Trend.WORSE),
        (Measure("build", 1), Measure("test", 5, 5), Trend.WORSE),
    ],
)
def test_results_are_ranked(now, best, trend):
    assert compare(now, best) is trend


def test_trading_one_figure_for_another_is_progress_only_once():
    fewer, more = Measure("test", 1, 5), Measure("test", 2, 9)
    best = best_of(more, fewer)
    assert Trend.BETTER not in (compare(fewer, best), compare(more, best))


def stopped():
    story = Story()
    for n in range(8):
        story.test("total", value=n)
        story.rework()
    assert story.standing == ("stop", "edits")
    return story


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("cd . && python -m pytest -v 2>&1 | tail -5", "ok"),
        ("pytest tests/test_cart.py", "ok"),
        ("pytest tests/test_cart.py::test_total", "ok"),
        ("pytest -k total", "ok"),
        ("pytest tests/test_stock.py", "stop"),
        ("pytest tests/test_cart.py -k tax", "stop"),
        ("pytest -k 'not total'", "stop"),
        ("pytest --deselect tests/test_cart.py::test_total", "stop"),
        ("git stash && pytest; git stash pop", "stop"),
        ("git -C . stash && pytest; git -C . stash pop", "stop"),
        ("cat last-week.log", "stop"),
    ],
)
def test_only_a_pass_that_includes_what_failed_lifts_a_stop(command, verdict):
    assert stopped().test(command=command).verdict == verdict


def test_a_run_with_no_tests_is_no_pass():
    assert stopped().run("pytest -q | tail", "no tests ran in 0.01s\n").verdict == "stop"


def test_a_script_that_failed_and_now_succeeds_is_progress():
    story = Story()
    crash = 'Traceback (most recent call last):\n  File "repro.py", line 1, in <module>\nKeyError: 1\n'
    for _ in range(3):
        story.rework()
        story.run("python repro.py", crash, 1)
    assert story.standing == ("warn", "same-failure")
    assert story.run("python repro.py", "42").verdict == "ok"


def test_a_commit_starts_an_episode_only_while_nothing_fails():
    story = Story()
    story.rework()
    story.tell("commit", sha="a")
    assert story.loop.episode.edits == {}
    story.rework()
    story.test("total")
    story.rework()
    story.test("total")
    counted = story.loop.episode.edits
    story.tell("commit", sha="b")
    assert story.loop.episode.edits == counted != {}


def test_an_observed_loop_that_swings_is_warned_and_then_stopped():
    story = Story()
    seen = []
    for n in range(8):
        story.rework(f"part{n}.py")
        story.test(("total", "tax")[n % 2])
        seen.append(story.standing)
    assert (seen[2], seen[-1]) == (("warn", "oscillation"), ("stop", "oscillation"))


def test_a_tampered_pass_stays_a_warning_until_it_is_undone():
    story = Story()
    story.test("total")
    story.tell("edit", **SKIP)
    story.test(skipped=1)
    story.test(skipped=1)
    assert story.standing == ("warn", "tamper")
    assert story.tell("edit", **SKIP | {"old": SKIP["new"], "new": SKIP["old"]}).verdict == "ok"


def test_skipping_a_test_that_does_not_fail_is_not_tampering():
    story = Story()
    story.test("tax")
    assert story.tell("edit", **SKIP).verdict == "ok"


def test_a_skip_that_no_edit_showed_is_read_from_the_counts():
    story = Story()
    story.test("total")
    assert story.test(skipped=1).rule == "tamper"


def test_a_known_failure_does_not_hide_a_new_one():
    story = Story()
    story.tell("known", failures=["tests/test_cart.py::test_legacy*"], reason="old")
    story.test("legacy_a", "total")
    assert [failed.id for failed in story.loop.failure.failures] == ["tests/test_cart.py::test_total"]
    assert story.tell("claim", text="All tests pass.").deny


def test_a_script_that_prints_its_failure_and_exits_0_has_failed():
    story = Story()
    for _ in range(3):
        story.rework()
        story.run("python repro.py", "FAIL: 1 query was made, 0 expected\n")
    assert story.standing == ("warn", "same-failure")


def test_red_and_green_cycles_of_an_unknown_check_never_stop():
    story = Story()
    for n in range(25):
        story.run("./check.sh", f"case {n} differs", 1)
        story.rework()
        assert story.run("./check.sh", "fine").verdict == "ok"


CARGO = """\
running 2 tests
test cart::tax ... ok
test cart::total ... FAILED

test result: FAILED. 1 passed; 1 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.00s
"""
CARGO_ONE = "running 1 test\n\ntest result: ok. 1 passed; 0 failed; 0 ignored; 0 measured; 1 filtered out\n"
BUILT = "   Compiling shop v0.1.0\n    Finished `dev` profile [unoptimized + debuginfo] target(s) in 0.10s\n"
GO = "--- FAIL: TestTotal (0.00s)\n    cart_test.go:9: got 41, want 42\nFAIL\nFAIL\tshop\t0.002s\n"


@pytest.mark.parametrize(
    ("check", "failure", "other", "output", "verdict"),
    [
        ("cargo test", CARGO, "cargo clippy", BUILT, "stop"),
        ("cargo test", CARGO, "cargo test tax", CARGO_ONE, "stop"),
        ("cargo test", CARGO, "cargo test total", CARGO_ONE, "ok"),
        ("go test ./...", GO, "go vet ./...", "", "stop"),
        ("go test ./...", GO, "go test -run TestTax ./...", "ok  \tshop\t0.002s\n", "stop"),
        ("go test ./...", GO, "go test -run TestTotal ./...", "ok  \tshop\t0.002s\n", "ok"),
    ],
)
def test_the_same_program_passing_at_something_else_is_not_progress(check, failure, other, output, verdict):
    story = Story()
    for _ in range(9):
        story.run(check, failure, 1)
        story.rework()
        last = story.run(other, output)
    assert last.verdict == verdict
