"""A person's word lifts what it was given for, and nothing else."""

import msgspec
import pytest

from loopwarden.tracking.documents import LOOP_PREFIX
from tests.support.story import Story


def failing(**contract):
    story = Story()
    story.tell("open", goal="The tests pass", check="pytest", **{"max": 9} | contract)
    story.check("total")
    return story


def skip_total(story):
    test = "def test_total():\n"
    story.tell("edit", path="tests/test_cart.py", old=test, new="@pytest.mark.skip\n" + test)


@pytest.mark.parametrize("word", [{"type": "approve", "gate": "push"}, {"type": "resume"}])
def test_tampering_outlasts_a_gate(word):
    story = failing()
    skip_total(story)
    assert story.denies("git push")
    story.tell(word["type"], **word, actor="person")
    story.check()
    assert story.standing == ("escalate", "tamper")


def test_a_person_who_was_shown_the_tampering_can_accept_it():
    story = failing()
    skip_total(story)
    assert story.check().rule == "tamper"
    story.tell("resume", actor="person")
    assert story.check().verdict == "done"


def test_a_known_failure_does_not_excuse_hiding_another():
    story = failing()
    skip_total(story)
    story.check("legacy", passed=11)
    story.tell("known", failures=["tests/test_cart.py::test_legacy"], actor="person")
    assert story.check("legacy", passed=11).verdict != "done"


def test_the_budget_and_the_iterations_outlast_an_approval():
    story = failing(budget={"tokens": 100})
    story.rework()
    story.check("total", passed=11)
    story.tell("turn", tokens=90)
    assert story.denies("git push")
    assert story.tell("approve", gate="push").verdict == "ok"
    assert (story.denies("git push"), story.loop.course.used) == (False, 1)
    assert story.tell("turn", tokens=10).rule == "budget"
    assert story.tell("approve", gate="merge").rule == "budget"


def test_a_stop_outlasts_an_approval():
    story = failing()
    story.check("total", iteration=1)
    assert story.denies("git push")
    story.tell("approve", gate="push")
    assert story.standing == ("stop", "same-failure")


def test_only_a_persons_approval_of_that_gate_lifts_it():
    story = failing()
    assert story.denies("git push")
    assert story.tell("approve", gate="push", source="mcp").status == "rejected"
    assert story.tell("approve", gate="merge").rule == "gate"


def test_a_gate_that_was_stored_without_a_subject_can_be_approved():
    story = failing()
    assert story.denies("gh pr merge 7")
    loop = story.loop
    loop.standing, loop.course.before_gate = msgspec.structs.replace(loop.standing, subject=None), None
    loop.layout = 1
    story.documents[LOOP_PREFIX + story.name] = msgspec.json.encode(loop)
    assert story.tell("approve", gate="merge").verdict == "ok"


def test_a_contract_that_rolls_back_outlasts_any_number_of_worse_iterations():
    story = failing(on_stall="rollback", max=5)
    for _ in range(4):
        story.rework()
        story.check("total", "tax", passed=9)
        assert story.standing == ("stop", "degradation")
        assert story.tell("reset", how="rollback", path=".").verdict == "ok"
    story.rework()
    assert story.check("total", "tax", passed=9).rule == "max-iterations"


def test_a_new_contract_is_no_way_around_tampering():
    story = Story()
    story.test("total")
    skip_total(story)
    assert story.tell("open", goal="The tests pass", source="cli").status == "rejected"
    story.tell("wrong", actor="person")
    assert story.tell("open", goal="The tests pass", source="cli").status == "counted"


def test_an_agent_cannot_renew_a_spent_budget_with_a_new_contract():
    story = failing(budget={"tokens": 10})
    story.tell("turn", tokens=10)
    assert story.tell("open", goal="Again", source="mcp").rule == "budget"


def test_with_the_tamper_rule_off_a_pass_meets_the_goal():
    story = Story(off=("tamper",))
    story.tell("open", goal="The tests pass")
    story.check("total")
    skip_total(story)
    assert story.check().verdict == "done"
