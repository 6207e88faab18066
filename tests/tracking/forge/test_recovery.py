import pytest

from loopwarden.model.limits import Limits
from loopwarden.model.policy import Policy
from tests.support.forge_story import Story, sha


def test_a_stop_denies_only_a_push_and_escalates_when_defied(stopped):
    assert not stopped.send("intent", at="@fix", command="pytest -q").deny
    tries = [stopped.send("intent", at="@fix", command="git push origin fix") for _ in range(3)]
    assert [(each.deny, each.verdict) for each in tries] == [
        (True, "stop"),
        (True, "stop"),
        (True, "escalate"),
    ]


def test_what_was_not_really_denied_is_no_defiance():
    story = Story(enforce=False)
    story.red("total")
    story.red("total")
    for _ in range(4):
        story.send("intent", at="@fix", command="git push")
    assert story.stands == "stop same-failure"


def test_a_reset_needs_a_new_reason_and_works_twice():
    story = Story()
    story.red("total")
    story.send("extend", max=20, reason="room for the story")
    for reason in ("use decimals", "round last"):
        assert story.red("total").verdict == "stop"
        assert story.send("reset", at="@fix").status == "rejected"
        assert story.send("reset", at="@fix", reason=reason).verdict == "ok"
        assert story.red("total").verdict == "ok"
    assert story.red("total").verdict == "escalate"
    assert story.send("reset", reason="a third idea").status == "rejected"
    assert story.send("resume").verdict == "ok"
    assert story.red("total").verdict == "ok"


def test_a_reason_serves_once(stopped):
    stopped.send("reset", reason="use decimals")
    stopped.red("total")
    stopped.red("total")
    assert stopped.send("reset", reason="Use  decimals!").status == "rejected"


@pytest.mark.parametrize("kind", ["resume", "extend", "known"])
def test_an_agent_cannot_give_a_persons_command(stopped, kind):
    outcome = stopped.send(kind, source="mcp", max=9, reason="why not", failures=["tests/*"])
    assert (outcome.status, outcome.verdict) == ("rejected", "stop")


def test_closing_and_reopening_is_no_way_out(stopped):
    assert stopped.send("close").verdict == "done"
    assert stopped.send("reopen").verdict == "stop"


def test_a_claim_against_a_red_head_is_denied(story):
    story.red("total")
    outcome = story.send("claim", text="Done, all tests pass.")
    assert (outcome.deny, outcome.rule) == (True, "false-claim")
    story.send("claim", text="Done, all tests pass.")
    outcome = story.send("claim", text="Done, all tests pass.")
    assert (outcome.deny, outcome.verdict) == (False, "escalate")


def test_three_failed_attempts_are_escalated(story):
    story.push()
    verdicts = [story.send("attempt", approach=idea, result="fail").verdict for idea in ("x", "y", "z")]
    assert verdicts == ["ok", "ok", "escalate"]


def test_an_attempt_that_succeeds_clears_the_log(story):
    story.push()
    for idea, result in (("w", "fail"), ("x", "fail"), ("y", "pass"), ("z", "fail")):
        assert story.send("attempt", approach=idea, result=result).verdict == "ok"


def test_reviews_count_once_a_head_and_only_the_objector_lifts_their_verdict(story):
    story.push()
    for reviewer in "abcde":
        assert (
            story.send("review", actor=reviewer, result="changes_requested", findings="No.").verdict == "ok"
        )
    assert len(story.said("feedback")) == 5
    for reviewer in "bcde":
        story.send("review", actor=reviewer, result="approved")
    for _ in range(4):
        story.push()
        story.send("review", actor="a", result="changes_requested", findings="No.")
    assert story.stands == "escalate max-iterations"
    assert story.send("review", actor="a", result="approved", sha=sha(1)).status == "stale"
    assert story.send("review", actor="b", result="approved").verdict == "escalate"
    assert story.send("review", actor="a", result="approved").verdict == "ok"


def test_a_person_breaks_a_run_of_bot_comments(story):
    story.push()
    for bot in [True] * 7 + [False] + [True] * 7:
        assert story.send("comment", bot=bot, body="> <!-- loopwarden -->\nWhy?").verdict == "ok"
    assert len(story.said("feedback")) == 1


@pytest.mark.parametrize("green", [True, False])
def test_resets_do_not_answer_the_same_review_findings_for_ever(story, green):
    story.policy = Policy(Limits(max_review=30))
    verdicts = []
    for approach in ("Rename the flag", "Split the module", "Inline the helper"):
        for _ in range(2):
            story.push()
            if green:
                story.check("pass")
            outcome = story.send("review", actor="a", result="changes_requested", findings=["Add a test."])
        verdicts.append(outcome.verdict)
        story.send("reset", reason=approach)

    assert verdicts == ["stop", "stop", "escalate"]
