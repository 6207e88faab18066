"""A rule that a person calls wrong, or that the settings turn off."""

from dataclasses import replace

import pytest

from loopwarden.model.limits import Limits
from tests.support.forge_story import Story, failing
from tests.support.story import SKIPPING


def story_with(**limits):
    story = Story()
    story.policy = replace(story.policy, limits=Limits(**{"max_quality_gate": 9} | limits))
    return story


def test_a_rule_that_was_called_wrong_is_quiet_until_a_head_is_green():
    story = story_with()
    story.red("total")
    assert story.red("total").rule == "same-failure"
    assert story.send("wrong", actor="ada").verdict == "ok"
    assert [story.red("total").verdict for _ in range(2)] == ["ok", "ok"]
    story.push()
    story.check("pass")
    story.red("total")
    assert (story.red("total").rule, story.loop().wrong) == ("same-failure", {"same-failure": 1})


def test_the_maximum_still_counts_and_cannot_be_called_wrong():
    story = story_with(max_quality_gate=3)
    story.red("total")
    story.red("total")
    story.send("wrong")
    assert story.red("total").rule == "max-iterations"
    assert (story.send("wrong").status, story.stands) == ("rejected", "escalate max-iterations")


def test_neither_an_agent_nor_a_quiet_loop_can_be_told_so():
    story = story_with()
    story.red("total")
    assert story.send("wrong").status == "rejected"
    story.red("total")
    assert (story.send("wrong", source="mcp").status, story.loop().wrong) == ("rejected", {})


def test_a_green_head_counts_once_its_tampering_was_called_wrong():
    story = story_with()
    story.red("total")
    story.push(diff=SKIPPING)
    assert story.check("pass").rule == "tamper"
    assert story.send("wrong").verdict == "ok"
    assert story.wait(10).verdict == "ok"


@pytest.mark.parametrize("word", ["wrong", "resume"])
def test_lifting_another_verdict_does_not_excuse_tampering(word):
    story = story_with()
    story.red("total", "tax")
    story.push(diff=SKIPPING)
    story.check("fail", failing("tax"))
    assert story.red("tax").rule == "same-failure"
    story.send(word)
    story.push()
    assert (story.check("pass").verdict, story.loop().standing.rule) == ("escalate", "tamper")


def test_a_rule_that_is_off_says_nothing_and_hides_no_other():
    story = story_with(off=("same-failure", "false-claim"))
    assert [story.red("total").verdict for _ in range(3)] == ["ok"] * 3
    assert not story.send("claim", text="All tests pass.").deny
    assert story.red("total", "tax").rule == "degradation"


def test_skipping_the_last_of_many_failing_tests_is_tampering():
    story = story_with()
    story.red(*(f"item_{number}" for number in range(15)), "total")
    story.push(diff=SKIPPING)

    assert (story.check("pass").verdict, story.loop().standing.rule) == ("escalate", "tamper")
