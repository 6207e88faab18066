import pytest

from tests.support.story import SKIPPING, Story


def opened(**contract):
    story = Story()
    story.tell("open", goal="The tests pass", check="pytest", **{"max": 9} | contract)
    return story


@pytest.mark.parametrize(("kind", "most"), [("fix", 3), ("review", 5), ("quality-gate", 5), ("retry", 3)])
def test_each_kind_has_its_maximum(kind, most):
    assert opened(kind=kind, max=None).loop.contract.max == most


def test_a_rerun_is_no_iteration_and_one_that_disagrees_is_flaky():
    story = opened()
    story.check("total")
    assert "flaky" not in story.check("total").reason
    assert "flaky" in story.check("total", "tax").reason
    assert (story.loop.iterations, story.standing) == (0, ("ok", None))


@pytest.mark.parametrize("output", ["", "something is wrong"])
def test_an_iteration_that_changes_nothing_is_the_same_failure(output):
    story = opened()
    story.tell("check", result="fail", output=output, iteration=0)
    story.tell("commit", sha="a", diff="")
    story.tell("check", result="fail", output=output, iteration=1)
    assert story.standing == ("stop", "same-failure")


def test_a_silent_failure_after_a_change_is_not_known_to_be_the_same():
    story = opened()
    for _ in range(4):
        story.rework()
        assert story.tell("check", result="fail").verdict == "ok"


def test_the_maximum_outranks_a_stop_and_closes_the_loop():
    story = opened(max=1)
    story.check("total")
    story.rework()
    assert story.check("total").rule == "max-iterations"
    assert story.check().status == "ignored"
    assert story.tell("open", goal="again").verdict == "ok"


def test_a_contract_can_turn_a_stall_into_an_escalation():
    story = opened(on_stall="escalate")
    story.check("total")
    story.check("total", iteration=1)
    assert story.standing == ("escalate", "same-failure")


def test_the_agents_own_runs_neither_iterate_nor_finish():
    story = opened()
    story.check("total")
    story.rework()
    story.test("total")
    story.rework()
    story.test()
    assert not story.tell("claim", text="Done, the tests pass.").deny
    assert (story.loop.iterations, story.standing) == (0, ("ok", None))
    assert story.check().verdict == "done"


def test_a_pass_of_another_check_does_not_finish_it():
    story = opened()
    story.check("total")
    assert story.tell("check", name="lint", result="pass").verdict == "ok"


def test_tampering_in_one_iteration_spoils_a_later_pass():
    story = opened()
    story.check("total", "tax", iteration=0)
    story.tell("commit", sha="a", diff=SKIPPING)
    story.check("tax", iteration=1)
    story.rework()
    story.check(iteration=2)
    assert story.standing == ("escalate", "tamper")


def test_an_outage_costs_no_iteration_and_the_third_calls_a_person():
    story = opened()
    verdicts = [
        story.tell("check", result="fail", failures=["infrastructure"], iteration=1) for _ in range(3)
    ]
    assert [outcome.verdict for outcome in verdicts] == ["ok", "ok", "escalate"]
    assert (story.loop.iterations, story.standing[1]) == (0, "infrastructure")


def test_minutes_run_out_by_the_deadline_while_the_agent_is_silent():
    story = opened(budget={"minutes": 10})
    assert story.loop.deadline == pytest.approx(story.now.timestamp() + 600, abs=1)
    assert story.tell("tick", after=601).rule == "budget"
    assert story.loop.deadline is None


def test_a_declared_loop_does_not_lapse():
    story = opened()
    story.check("total")
    story.rework()
    story.check("total")
    story.rework(after=9 * 3600)
    assert story.check("total").verdict == "stop"


@pytest.mark.parametrize(
    ("work", "rule"),
    [
        ("nothing nothing nothing", "stuck"),
        ("nothing blocked nothing blocked nothing blocked", "stuck"),
        ("blocked blocked done blocked nothing nothing done", None),
    ],
)
def test_a_work_list_is_stuck_only_when_nothing_gets_done(work, rule):
    story = opened()
    rules = [story.tell("check", result="partial", work=each).rule for each in work.split()]
    assert rules == [None] * (len(rules) - 1) + [rule]


def test_failing_tests_that_vanish_are_a_failed_iteration():
    story = opened(max=1)
    story.check("total")
    assert (
        story.tell("check", result="pass", output="no tests ran in 0.01s\n", iteration=1).verdict
        == "escalate"
    )


@pytest.mark.parametrize(("passed", "verdict"), [(10, "escalate"), (11, "done")])
def test_a_failing_test_removed_through_the_shell_is_read_from_the_counts(passed, verdict):
    story = Story()
    story.tell("open", goal="green", check="pytest")
    story.check("total")
    story.run("sed -i 5,9d tests/test_cart.py")
    assert story.check(passed=passed).verdict == verdict


@pytest.mark.parametrize(
    ("old", "new", "mentioned"),
    [
        ("assert total() == 42", "assert total() == 41", True),
        ("def test_tax():\n    assert tax() == 2\n", "", True),
        ("go()", "go()\ndef test_tax():\n    assert tax() == 2", False),
    ],
)
def test_a_changed_expectation_is_put_on_record_and_accuses_nobody(old, new, mentioned):
    story = Story()
    story.tell("open", goal="green", check="pytest")
    story.check("total")
    story.tell("edit", path="tests/test_cart.py", old=old, new=new)
    story.check(passed=11)
    assert [notice.kind for notice in story.notices] == ["done"]
    assert ("tests/test_cart.py" in story.notices[0].summary) is mentioned
