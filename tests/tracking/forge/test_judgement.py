import pytest

from loopwarden.model.forge_state import head_state
from loopwarden.model.jobs import FetchDiff, FetchLog, Rerun
from tests.support.forge_story import DISK_FULL, Story, failing, sha


def diff(old, new, path="tests/test_cart.py"):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1,2 +1,2 @@\n def test_total():\n-    {old}\n+    {new}\n"


LOOSENED = diff("assert total() == 42", "assert total()")


def test_a_failure_that_comes_back_is_a_stop(story):
    for test in ("total", "tax", "total"):
        story.red(test)
    assert story.stands == "stop oscillation"


def test_a_worse_head_warns_and_progress_lifts_that(story):
    story.red("a", "b")
    story.red("a", "b", "c")
    assert story.stands == "warn degradation"
    story.red("a")
    assert story.stands == "ok"


def test_the_maximum_holds_while_improving_and_moves_only_on_record(story):
    for left in range(6, 1, -1):
        story.red(*"abcdef"[:left])
    assert story.stands == "escalate max-iterations"
    assert story.send("extend", max=6).status == "rejected"
    assert story.send("extend", max=6, reason="nearly there").verdict == "ok"
    assert story.red("a").verdict == "escalate"


def test_fixes_that_keep_growing_are_stopped(story):
    for files in (1, 3, 6):
        story.red("total", got=files, diff="".join(diff("a", "b", f"{n}.txt") for n in range(files)))
    assert story.stands == "stop blast-radius"


def test_a_bot_that_pushes_on_is_escalated_until_a_true_pass(stopped):
    stopped.push()
    assert stopped.stands == "escalate defiance"
    assert stopped.check("pass").verdict == "ok"
    assert len(stopped.said("resolved")) == 1


def test_a_persons_push_after_a_stop_is_no_defiance(stopped):
    assert stopped.push(actor="grace").verdict == "stop"


def test_another_jobs_pass_does_not_lift_a_stop(stopped):
    stopped.push(actor="grace")
    stopped.check("pass", name="lint")
    assert stopped.wait(10).verdict == "stop"


def test_a_job_that_never_starts_is_given_up(story):
    story.red("total")
    story.check("pass", name="lint")
    assert story.red("total").verdict == "ok"
    assert story.loop().deadline == story.time.timestamp() + 300
    assert story.wait(5).verdict == "stop"


def test_no_checks_and_cancelled_checks_are_not_green(story):
    story.red("total")
    story.push()
    story.wait(10)
    story.check("cancelled")
    story.check("pass", name="lint")
    assert head_state(story.loop()) == "pending"
    assert not story.said("resolved")


def test_a_required_check_must_report():
    story = Story(required_checks=["unit", "e2e *"])
    story.push()
    assert story.check("fail", name="docs").status == "ignored"
    story.check("pass", name="unit")
    story.wait(61)
    assert (head_state(story.loop()), story.stands) == ("pending", "escalate waiting")
    story.check("pass", name="e2e [firefox]")
    assert (head_state(story.loop()), story.stands) == ("green", "ok")


def test_the_newest_run_decides(story):
    story.push()
    story.check("pass", run=2)
    assert story.check("fail", failing("total"), run=1).status == "ignored"
    assert story.check("pending", run=2).status == "ignored"
    assert head_state(story.loop()) == "green"


def test_a_summary_speaks_only_where_no_job_does(story):
    story.red("total")
    story.check("fail", name="CI", summary=True)
    story.red("total")
    assert story.stands == "stop same-failure"
    story.at = "#8"
    story.push(branch="other")
    story.check("fail", name="CI", summary=True)
    assert story.loop().iterations == 1


def test_the_failure_notice_waits_for_the_log():
    story = Story("webhook:hub")
    story.push()
    story.check("fail", job="5", url="https://forge.example/5")
    assert [task.job for task in story.asked(FetchLog)] == ["5"]
    assert not story.notices
    story.send("log", name="tests", sha=sha(1), output=failing("total"))
    (notice,) = story.notices
    assert notice.summary == f"tests failed on {sha(1)[:7]}: a new failure"
    assert notice.evidence[0] == "tests/test_cart.py::test_total: assert 41 == 42"
    assert (notice.url, notice.branch) == ("https://forge.example/5", "fix")


def test_the_failure_notice_says_why_there_is_no_log():
    story = Story("webhook:hub")
    story.push()
    story.check("fail")
    story.send("log", name="tests", sha=sha(1), missing="the forge answered 404")
    story.push()
    story.check("fail")
    story.wait(1)
    first, second = story.said("failure")
    assert "404" in first.evidence[-1]
    assert "within 60 seconds" in second.evidence[-1]


def test_a_forges_headline_never_proves_the_same_failure():
    story = Story("webhook:hub")
    for _ in range(2):
        story.push()
        story.check("fail", "Error: your tests failed")
        story.wait(2)
    assert story.stands == "ok"


def test_a_pass_after_tampering_is_escalated(story):
    story.red("total")
    story.push(diff=LOOSENED)
    assert story.stands == "warn tamper"
    story.check("pass")
    assert story.stands == "escalate tamper"
    assert story.send("resume").verdict == "ok"


def test_weakening_a_test_that_is_not_failing_is_not_tampering(story):
    story.red("tax")
    story.push(diff=LOOSENED)
    assert story.check("pass").verdict == "ok"


def test_green_waits_for_the_diff_and_undone_tampering_is_forgiven():
    story = Story("webhook:hub")
    story.red("total")
    story.push()
    story.check("pass")
    assert not story.said("resolved")
    assert story.send("commit", sha=sha(2), diff=LOOSENED).verdict == "escalate"
    story.push()
    assert story.asked(FetchDiff)[-1].previous == sha(1)
    story.send("commit", sha=sha(3), diff=diff("a", "b", "cart.py"))
    assert story.check("pass").verdict == "ok"


def test_a_flaky_test_is_remembered_and_excused_once(story):
    story.red("total")
    story.check("pass")
    story.at = "#8"
    story.red("total", branch="other")
    assert "flaky" in story.notices[-1].summary
    assert story.red("total", branch="other").verdict == "ok"
    assert story.red("total", branch="other").verdict == "stop"


def test_reruns_are_opt_in_and_capped():
    for allowed in (0, 2):
        story = Story("webhook:hub", reruns=allowed)
        story.push()
        for run in (1, 2, 3):
            story.check("fail", run=run)
            story.send("log", name="tests", sha=sha(1), output=DISK_FULL)
        assert len(story.asked(Rerun)) == allowed
        assert (story.stands, story.loop().iterations) == ("escalate infrastructure", 0)


def test_only_what_the_base_lacks_counts(story):
    story.at = "@main"
    story.red("legacy", branch="main")
    story.at = "#7"
    story.red("legacy")
    story.red("legacy")
    assert story.loop().iterations == 0
    assert sum("inherited" in notice.summary for notice in story.notices) == 1
    story.red("legacy", "total")
    story.red("legacy", "total")
    assert story.stands == "stop same-failure"


def test_known_failures_are_left_out(stopped):
    assert stopped.send("known", failures=["tests/test_cart.py::test_to*"]).verdict == "ok"


@pytest.mark.parametrize(
    ("ending", "verdict"), [("", "ok"), ("!!!! stopping after 1 failures !!!!\n", "stop")]
)
def test_a_job_that_stopped_at_a_known_failure_is_not_green(stopped, ending, verdict):
    stopped.push()
    stopped.check(
        "fail", output=f"FAILED tests/test_cart.py::test_total - assert 41 == 42\n{ending}1 failed in 0.1s\n"
    )
    stopped.send("known", failures=["tests/test_cart.py::test_total"])
    assert (stopped.stands == "ok") == (verdict == "ok")


def test_a_branch_is_only_ever_still_red(story):
    story.at = "@main"
    assert [story.red("total", branch="main").verdict for _ in range(3)] == ["ok", "ok", "escalate"]
    assert not story.send("intent", command="git push").deny
    story.push(branch="main")
    assert story.check("pass").verdict == "ok"


def test_a_chain_of_fixes_for_fixes_is_escalated_but_a_green_stack_is_not():
    for result, verdict in (("fail", "escalate"), ("pass", "ok")):
        story = Story()
        for number, base in ((1, "main"), (2, "b1"), (3, "b2")):
            story.at = f"#{number}"
            story.push(branch=f"b{number}", base=base)
            story.check(result, failing(f"t{number}") if result == "fail" else "")
        assert story.outcomes[-1].verdict == verdict


def test_only_minutes_of_steady_pushing_count_as_time_on_a_failure():
    for gap, stands in ((14, "escalate time"), (20, "ok")):
        story = Story()
        story.red("total")
        for _ in range(7):
            story.wait(gap)
            story.push()
        story.check("fail", failing("total", got=40))
        assert story.stands == stands


def test_a_cancelled_pipeline_is_not_green_for_the_jobs_that_got_through(story):
    story.push()
    story.check("pass", name="build")
    story.check("cancelled", name="pipeline", summary=True)
    assert head_state(story.loop()) == "pending"
