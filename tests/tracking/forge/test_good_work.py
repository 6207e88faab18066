"""Work that looks like a loop from one angle, and is none."""

from datetime import timedelta

import pytest

from loopwarden.model.forge_state import head_state
from tests.support.forge_story import DISK_FULL, Story, failing, sha

UNUSED_IMPORT = "{}:3:8: F401 [*] `os` imported but unused\nFound 1 error.\n"
DELETED_TEST = (
    "--- a/tests/test_old.py\n+++ b/tests/test_old.py\n@@ -1,3 +1,1 @@\n import old\n"
    "-def test_legacy():\n-    assert old.total() == 1\n"
)


def test_reaching_a_job_that_could_not_run_before_is_progress(story):
    story.red("total")
    story.check("cancelled", name="e2e")
    story.push()
    story.check("pass")
    assert story.check("fail", failing(*"abcd"), name="e2e").verdict == "ok"


def test_two_jobs_that_fail_by_turns_still_oscillate(story):
    for red, green in ("xy", "yx", "xy"):
        story.push()
        story.check("fail", failing(red), name=red)
        story.check("pass", name=green)
    assert story.stands == "stop oscillation"


@pytest.mark.parametrize(("at", "result"), [("#7", "pending"), ("@main", "pending"), ("#7", "fail")])
def test_a_mended_job_counts_though_its_head_never_got_green(story, at, result):
    story.at = at
    for _ in range(6):
        story.red("total")
        story.check("pass", name="e2e")
        story.push()
        story.check(result, DISK_FULL * (result == "fail"), name="e2e")
        story.check("pass")
    assert {each.verdict for each in story.outcomes} == {"ok"}


@pytest.mark.parametrize(("faulty", "verdict"), [("cart.py", "ok"), ("tests/test_old.py", "escalate")])
def test_deleting_a_test_hides_a_linters_failure_only_if_that_was_in_it(story, faulty, verdict):
    story.push()
    story.check("fail", UNUSED_IMPORT.format(faulty), name="lint")
    story.push(diff=DELETED_TEST)
    assert story.check("pass", name="lint").verdict == verdict


@pytest.mark.parametrize(("got", "stands"), [(41, "ok"), (7, "stop same-failure")])
def test_a_failure_stays_inherited_after_the_base_is_mended_until_it_changes(story, got, stands):
    base = {"at": "@main", "name": "tests"}
    story.send("check", **base, sha=sha("broken"), result="fail", output=failing("legacy"))
    story.red("legacy")
    story.send("check", **base, sha=sha("mended"), result="pass")
    story.red("legacy", got=got)
    story.red("legacy", got=got)
    assert story.stands == stands


def test_a_push_that_is_announced_late_does_not_displace_the_one_after_it(story):
    story.red("total")
    story.push(sha=sha(3), previous=sha(2))
    assert story.push(sha=sha(2), previous=sha(1)).status == "stale"
    story.check("pass", sha=sha(3))
    assert head_state(story.loop()) == "green"


def test_a_push_does_not_defy_a_stop_that_it_could_not_have_heard_of(story):
    story.red("total")
    story.check("pass", name="lint")
    story.red("total")
    story.time += timedelta(minutes=6)
    assert story.push().verdict == "stop"


def test_nor_does_one_that_a_poll_finds_together_with_the_stop(stopped):
    assert stopped.push(source="poll:hub").verdict == "stop"
    stopped.wait(2)
    assert stopped.push(source="poll:hub").verdict == "escalate"


def test_a_bot_that_recorded_a_new_approach_may_push(stopped):
    stopped.send("reset", at="@fix", reason="round each line, not the sum")
    stopped.red("total")
    stopped.push()
    stopped.check("pass")
    assert not stopped.said("escalate")
    assert (head_state(stopped.loop()), stopped.stands) == ("green", "ok")


def test_a_green_head_lifts_defiance_also_when_red_ones_came_between():
    story = Story("webhook:hub")
    for _ in range(3):
        story.red("total")
        story.send("commit", sha=sha(story.pushes), diff="")
    assert story.stands == "escalate defiance"
    story.push()
    story.check("pass")
    assert story.send("commit", sha=sha(4), diff="").verdict == "ok"
    assert story.red("tax").verdict == "ok"


@pytest.mark.parametrize(("title", "verdict"), [("Add the cart page", "ok"), ("Fix CI failures", "escalate")])
def test_a_stack_of_features_is_no_chain_of_fixes(story, title, verdict):
    for number, base in ((1, "main"), (2, "b1"), (3, "b2")):
        story.at = f"#{number}"
        story.red(f"t{number}", branch=f"b{number}", base=base, title=title)
    assert story.outcomes[-1].verdict == verdict


@pytest.mark.parametrize(("merged", "verdict"), [(True, "ok"), (False, "escalate")])
def test_a_pull_request_that_was_merged_was_no_failed_try(story, merged, verdict):
    for number in (1, 2, 3):
        story.at = f"#{number}"
        outcome = story.red("broken_link", branch=f"b{number}")
        story.send("close", merged=merged)
    assert outcome.verdict == verdict


def test_many_findings_of_a_review_bot_are_no_chatter_but_one_endless_thread_is(story):
    story.push()
    for line in range(30):
        for bot in ("reviewer[bot]", "fixer[bot]"):
            assert story.send("comment", actor=bot, body="Hm.", thread=f"cart.py:{line}").verdict == "ok"
    for _ in range(6):
        story.send("comment", bot=True, body="Thanks!", thread="cart.py:29")
    assert story.stands == "escalate chatter"
