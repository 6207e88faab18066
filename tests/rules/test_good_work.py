"""Work that looks a little like a loop, and must go on undisturbed."""

import pytest

from tests.support.story import Story


@pytest.mark.parametrize(
    ("command", "output", "exit_code"),
    [
        ("npx tsc --noEmit", "", None),
        ("npm run build | tail", "built in 2s", 0),
        ("make -j4", "gcc -o a a.c", 0),
        ("flutter test", "00:01 +5: All tests passed!", 0),
        ("python smoke.py", "All 12 checks passed", 0),
    ],
)
def test_a_long_refactoring_stays_green_under_any_check(command, output, exit_code):
    story = Story()
    for _ in range(25):
        story.rework()
        story.run(command, output, exit_code)
    assert not story.notices


def test_a_suite_that_grows_is_progress_beside_an_old_lint_failure():
    story = Story()
    story.run("ruff check", "a.py:1:1: F401 unused\nFound 1 error.", 1)
    for n in range(40):
        story.rework(after=200)
        story.test(passed=10 + n)
    assert not story.notices


def test_a_plan_can_be_kept_up_to_date():
    story = Story()
    for n in range(25):
        story.run(f"cat part{n}.py", f"code {n}")
        story.tell("edit", path="NOTES.md", old=f"a{n}", new=f"a{n}\nb{n}")
    assert not story.notices


@pytest.mark.parametrize(("ok", "verdict"), [(True, "ok"), (False, "stop")])
def test_a_call_between_new_ones_is_a_repeat_only_if_it_fails(ok, verdict):
    story = Story()
    for n in range(12):
        story.tell("tool", name="snapshot", output=f"page {n}")
        story.tell("tool", name="press", input="PageDown", output="answer", ok=ok)
    assert story.standing[0] == verdict


@pytest.mark.parametrize(
    ("output", "verdict"), [("0", "ok"), ("No matches found", "ok"), ("grep: Permission denied", "stop")]
)
def test_a_search_that_finds_nothing_is_no_error(output, verdict):
    story = Story()
    assert [story.run(f"grep -c x{n} a.py", output, 1) for n in range(10)][-1].verdict == verdict


def test_a_search_tool_that_finds_nothing_is_no_error():
    story = Story()
    for n in range(10):
        story.tell("tool", name="Grep", input=n, output="No matches found", ok=False)
    assert not story.notices


@pytest.mark.parametrize("move", ["git bisect bad", "git checkout v1.{}"])
def test_one_failure_on_many_commits_is_a_search_for_its_cause(move):
    story = Story()
    for n in range(12):
        story.run(move.format(n), f"HEAD is now at release {n}")
        story.test("total")
    assert not story.notices


def test_a_missing_runner_starts_no_clock():
    story = Story()
    story.run("pytest", "bash: pytest: command not found", 127)
    for n in range(40):
        story.rework(path=f"{n}.py", after=200)
    assert not story.notices


@pytest.mark.parametrize(("removed", "denied"), [("reproduce.py", False), ("shop/tax.py", True)])
def test_clearing_away_a_scratch_file_needs_no_new_run(removed, denied):
    story = Story()
    story.test()
    story.run(f"rm {removed}")
    assert story.tell("claim", text="All tests pass.").deny is denied


@pytest.mark.parametrize(("name", "denied"), [("test_repro.py", False), ("test_cart.py", True)])
def test_only_a_scratch_test_takes_its_failure_with_it(name, denied):
    story = Story()
    story.test("total", command=f"pytest {name}")
    story.run(f"rm {name}")
    assert story.tell("claim", text="All tests pass.").deny is denied


def test_a_projects_own_check_bears_out_a_claim():
    story = Story()
    story.rework()
    story.run("python smoke.py", "12 checks passed")
    assert not story.tell("claim", text="All tests pass.").deny


@pytest.mark.parametrize(
    ("path", "old", "new", "verdict"),
    [
        ("tests/test_other.py", "assert a == 1\ngo()", "go()", "done"),
        ("tests/test_cart.py", "assert a == 1\ngo()", "go()", "escalate"),
        ("shop/tax.py", "pay(x)", "pay(x)  # type: ignore", "done"),
    ],
)
def test_what_cannot_have_hidden_the_failure_does_not_spoil_the_pass(path, old, new, verdict):
    story = Story()
    story.tell("open", goal="green", check="pytest")
    story.check("total")
    story.tell("edit", path=path, old=old, new=new)
    assert story.check(passed=11).verdict == verdict


@pytest.mark.parametrize(
    ("left", "standing"), [(["a"], ("ok", None)), (["a", "b"], ("stop", "same-failure"))]
)
def test_an_iteration_is_judged_on_all_its_checks(left, standing):
    story = Story()
    story.tell("open", goal="green", check="make check")
    for failures in (["a", "b"], ["a", "b"], left):
        story.tell("check", name="lint", result="fail", failures=["a.py:E1"])
        story.tell("check", name="tests", result="fail", failures=failures)
        story.rework()
    assert story.standing == standing
