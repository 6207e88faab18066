"""Repeats, waiting, claims, attempts, turns, time and schedules."""

import pytest

from tests.support.story import Story


@pytest.mark.parametrize(
    ("command", "output", "verdict"),
    [
        ("sleep 5; ./status", "step 2", "ok"),
        ("./status", "job 81 is still running", "ok"),
        ("./status", "the daemon is not running", "stop"),
        ("./status", '{\n"status": "running"\n}', "ok"),
        ("./status", "Running the query\nno rows", "stop"),
        ("./status", "step 2", "stop"),
    ],
)
def test_a_call_seconds_apart_is_waiting_only_with_a_sign_of_it(command, output, verdict):
    story = Story()
    assert [story.run(command, output) for _ in range(10)][-1].verdict == verdict


def test_what_a_harness_adds_does_not_hide_a_repeat():
    story = Story()
    for n in range(8):
        story.run("./sync", f"nope\nProcess Group PGID: {n}\n[loopwarden] warning {n}", 1)
    assert story.standing == ("stop", "repeat")


def test_a_change_between_calls_ends_the_repeat():
    story = Story()
    for n in range(12):
        story.run("git status", "modified")
        story.rework(f"part{n}.py")
    assert story.standing == ("ok", None)


def test_a_job_that_keeps_advancing_can_be_polled_for_hours():
    story = Story()
    for n in range(40):
        story.run("sleep 300; tail -1 train.log", f"epoch {n}", after=300)
    assert story.standing == ("ok", None)


def test_a_pending_check_escalates_at_its_deadline_and_its_pass_lifts_that():
    story = Story()
    story.tell("check", result="pending")
    assert story.tell("tick", after=3599).verdict == "ok"
    assert story.tell("tick").rule == "waiting"
    assert story.check().verdict == "ok"


def test_saying_that_tests_pass_needs_a_run_since_the_last_change():
    story = Story()
    story.test()
    story.rework("README.md")
    assert not story.tell("claim", text="All tests pass.").deny
    story.rework()
    assert not story.tell("claim", text="Done.").deny
    assert story.tell("claim", text="All tests pass.").deny
    assert story.test().verdict == "ok"


@pytest.mark.parametrize(
    ("second", "verdict"),
    [
        ({"approach": "round each line!", "learning": "Tax is exact"}, "escalate"),
        ({"approach": "Use decimals", "learning": "lines are exact."}, "escalate"),
        ({"approach": "Use decimals", "learning": "Tax is exact"}, "ok"),
    ],
)
def test_an_attempt_must_try_and_teach_something_new(second, verdict):
    story = Story()
    story.tell("attempt", approach="Round each line", learning="Lines are exact", result="fail")
    assert story.tell("attempt", result="fail", **second).verdict == verdict


def test_a_full_context_matters_only_while_a_check_fails():
    story = Story()
    assert story.tell("turn", context=0.9).verdict == "ok"
    story.test("total")
    assert [story.tell("turn", context=share).verdict for share in (0.8, 0.85, 0.9)] == [
        "ok",
        "warn",
        "escalate",
    ]


def test_two_open_plans_are_a_warning():
    story = Story()
    assert [story.tell("turn", plan=plan).rule for plan in "AAB"] == [None, None, "dialogue"]


def test_long_gaps_are_not_time_spent_on_a_failure():
    story = Story()
    story.test("total")
    for n in range(10):
        story.tell("tool", name="read", input=n, output=str(n), after=16 * 60)
    assert story.standing == ("ok", None)


@pytest.mark.parametrize("name", ["schedule:nightly", "nightly"])
def test_a_schedule_reports_once_escalates_at_the_third_and_denies_nothing(name):
    story = Story(name)
    for _ in range(4):
        story.tell("tick", schedule="nightly", after=86400)
        story.check("total")
    assert story.standing == ("escalate", "still-red")
    assert not story.tell("intent", path="a.py").deny
    story.check()
    assert [notice.kind for notice in story.notices] == ["failure", "escalate", "resolved"]


@pytest.mark.parametrize(("files", "rule"), [("aaa", "infrastructure"), ("abc", None)])
def test_only_the_same_command_failing_on_the_machinery_calls_a_person(files, rule):
    story = Story()
    for name in files:
        story.run(f"pytest {name}.py", "OSError: [Errno 28] No space left on device\n", 1)
    assert story.standing[1] == rule
