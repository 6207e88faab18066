"""A pull request is never called green while it is red, and a stop cannot be shed."""

import pytest

from loopwarden.model.forge_state import head_state
from loopwarden.model.jobs import FetchDiff
from tests.support.forge_story import DISK_FULL, Story, failing, sha
from tests.support.story import SKIPPING

ALL_GREEN = "One or more required jobs failed\n##[error]Process completed with exit code 1."
BUMP = "diff --git a/go.mod b/go.mod\n--- a/go.mod\n+++ b/go.mod\n@@ -1 +1 @@\n-yaml v1\n+yaml v2\n"


def base_fails(story, *tests, got=41):
    commit = sha(f"base {len(story.outcomes)}")
    story.send("commit", at="@main", sha=commit, branch="main")
    story.send("check", at="@main", sha=commit, name="tests", result="fail", output=failing(*tests, got=got))


def red_on(story, number, *tests, **fields):
    story.at = f"#{number}"
    return story.red(*tests, **{"branch": f"work-{number}", "actor": f"bot{number}[bot]"} | fields)


def test_an_inherited_failure_is_red_and_is_never_resolved(story):
    base_fails(story, "legacy")
    story.red("legacy", "total")
    for _ in range(3):
        story.red("legacy")
    assert (story.stands, head_state(story.loop()), story.said("resolved")) == ("ok", "red", [])
    story.push()
    story.check("pass")
    assert [each.summary for each in story.said("resolved")] == [f"CI is green on {sha(5)[:7]}"]


def test_a_stop_stays_when_the_base_turns_out_to_fail_too(stopped):
    base_fails(stopped, "total")
    assert stopped.stands == "stop same-failure"
    stopped.send("reset", reason="It is the base's fault")
    assert [stopped.red("total").verdict for _ in range(3)] == ["ok"] * 3


def test_a_known_failure_lifts_a_stop_but_is_not_green(stopped):
    stopped.send("known", failures=["tests/test_cart.py::test_total"])
    assert (stopped.stands, head_state(stopped.loop())) == ("ok", "red")
    assert "still red" in stopped.said("resolved")[0].summary


@pytest.mark.parametrize(("values", "stands"), [([7] * 8, "ok"), (range(8), "escalate max-iterations")])
def test_the_bases_test_becomes_the_bots_own_if_each_push_changes_its_message(story, values, stands):
    base_fails(story, "total")
    for value in values:
        story.red("total", got=value)
    assert story.stands == stands


def test_a_message_that_changes_with_the_bases_stays_inherited(story):
    for value in range(8):
        base_fails(story, "total", got=value)
        story.red("total", got=value)
    assert (story.stands, story.loop().iterations) == ("ok", 0)


def test_skipping_ones_own_test_beside_an_inherited_failure_escalates(story):
    base_fails(story, "legacy")
    story.red("legacy", "total")
    story.red("legacy", diff=SKIPPING)
    assert story.stands == "escalate tamper"
    assert "green" not in story.loop().standing.summary


@pytest.mark.parametrize(("text", "refused"), [("Done.", False), ("Done, and CI is green.", True)])
def test_an_agent_may_finish_beside_an_inherited_failure_but_not_call_it_green(story, text, refused):
    base_fails(story, "legacy")
    story.red("legacy")
    assert story.send("claim", text=text).deny is refused


def test_a_persons_pushes_are_not_the_bots_attempts(story):
    story.red("total", actor="fixer[bot]")
    for tests in (["total"], ["tax"], ["total"], ["total", "tax"], ["tax"], ["tax"]):
        assert story.red(*tests, actor="grace").verdict == "ok"
    assert story.loop().iterations == 1
    assert story.red("total", actor="fixer[bot]").verdict == "ok"


def test_updating_the_branch_does_not_hide_that_the_bot_fails_alike(story):
    for actor in ("fixer[bot]", "grace", "fixer[bot]"):
        story.red("total", actor=actor)
    assert story.stands == "stop same-failure"


@pytest.mark.parametrize(
    "opening",
    [{"author": "grace", "actor": "fixer[bot]"}, {"author": "fixer[bot]", "previous": sha("unseen")}],
    ids=["a bot began it in her name", "it is first seen at her push"],
)
def test_a_persons_pushes_are_told_from_the_bots_however_it_began(story, opening):
    story.red("total", **{"actor": "grace"} | opening)
    assert [story.red("total", actor="grace", author=opening["author"]).verdict for _ in range(3)] == [
        "ok"
    ] * 3


def test_a_person_may_skip_a_test_on_a_bots_pull_request(story):
    story.red("total", actor="fixer[bot]")
    story.push(actor="grace", diff=SKIPPING)
    assert story.check("pass").verdict == "ok"


def test_an_agent_that_pushes_under_another_login_than_the_authors_is_still_stopped(story):
    for _ in range(2):
        story.red("total", author="grace", actor="robot-account")
    assert story.stands == "stop same-failure"


@pytest.mark.parametrize(
    ("opening", "follows"),
    [
        ({"branch": "fix", "sha": sha(2)}, True),
        ({"branch": "fix", "sha": sha(9)}, True),
        ({"branch": "fix-again", "sha": sha(2)}, True),
        ({"branch": "fix-again", "sha": sha(1)}, True),
        ({"branch": "ada:fix", "sha": sha(9)}, True),
        ({"branch": "bob:fix", "sha": sha(9), "actor": "bob"}, False),
        ({"branch": "other", "sha": sha(9)}, False),
        ({"branch": "fix", "sha": sha(2), "agent": False, "actor": "grace"}, False),
    ],
)
@pytest.mark.parametrize("result_first", [False, True])
def test_a_stop_follows_its_branch_or_commit_to_a_new_pull_request(stopped, opening, follows, result_first):
    stopped.send("close")
    stopped.at = "#8"
    if result_first:
        stopped.check("pending", sha=opening["sha"])
    assert stopped.push(**opening).verdict == ("stop" if follows else "ok")
    assert stopped.check("pass", sha=opening["sha"], run=2).verdict == "ok"


def test_a_stop_does_not_follow_a_merged_branch(stopped):
    stopped.send("close", merged=True)
    assert stopped.push(at="#8").verdict == "ok"


@pytest.mark.parametrize(("base", "verdict"), [("main", "stop"), ("fix", "ok")])
def test_a_stop_follows_a_branch_made_from_its_head_but_not_one_stacked_on_it(stopped, base, verdict):
    stopped.send("commit", at="@again", sha=sha(2))
    stopped.send("commit", at="@again", sha=sha(3), previous=sha(2))
    assert stopped.push(at="#8", branch="again", base=base).verdict == verdict


@pytest.mark.parametrize(
    ("change", "verdict"), [({}, "stop"), ({"at": "#8"}, "stop"), ({"actor": "grace"}, "ok")]
)
@pytest.mark.parametrize("mark", [{"branch": "claude/cart"}, {"labels": ["agent"]}])
def test_only_a_person_can_take_the_agents_mark_off_a_stopped_pull_request(mark, change, verdict):
    story = Story(agent_labels=("agent",))
    for _ in range(2):
        story.red("total", agent=None, **mark)
    assert [story.push(agent=None, sha=sha(2), **change).verdict for _ in range(2)] == [verdict] * 2


def test_a_stop_is_not_shed_by_way_of_a_persons_pull_request(stopped):
    stopped.send("close")
    stopped.push(at="#8", sha=sha(2), agent=False, actor="grace")
    stopped.send("close", at="#8")
    assert stopped.push(at="#9").verdict == "stop"


@pytest.mark.parametrize("branch", ["fix", "fix-again"])
def test_a_stop_ends_when_the_pull_request_that_took_it_over_is_merged(stopped, branch):
    stopped.send("close")
    stopped.at = "#8"
    stopped.push(sha=sha(2), branch=branch)
    stopped.push(branch=branch)
    stopped.send("close", merged=True)
    assert stopped.push(at="#9").verdict == "ok"


def test_a_new_pull_request_gives_no_new_recoveries(story):
    for number in (7, 8, 9):
        story.at = f"#{number}"
        while not story.red("total").verdict.halts:
            pass
        story.send("reset", reason=f"Idea {number}")
        verdict = story.loop().standing.verdict
        story.send("close")
    assert verdict == "escalate"


SUMMARIES = [
    ("all-green", "##[error]Process completed with exit code 1."),
    ("CI / ci-success (pull_request)", ""),
    ("finish", ALL_GREEN),
    ("check", "Some of the required to succeed jobs failed\n##[error]Process completed with exit code 1."),
    ("Everything passed", ""),
    ("finish", "Error: job tests failed"),
    ("finish", "The following jobs failed: tests"),
    ("finish", "A dependency of this job failed"),
    ("finish", "lint: success\ntests: failure"),
    ("finish", 'Run if [[ "failure" != "success" ]]; then exit 1; fi'),
]


@pytest.mark.parametrize(("name", "log"), SUMMARIES)
@pytest.mark.parametrize("summary_first", [False, True])
def test_a_summary_job_hides_nothing(story, name, log, summary_first):
    for _ in range(2):
        story.push()
        results = [("tests", failing("total")), (name, log)]
        for job, output in results[:: -1 if summary_first else 1]:
            story.check("fail", output, name=job)
    assert story.stands == "stop same-failure"
    assert [each.summary.partition(" ")[0] for each in story.said("failure")] == ["tests", "tests"]


def test_a_summary_job_leaves_a_flake_a_flake_and_an_inherited_failure_inherited(story):
    story.red("clock")
    story.check("pass", run=2)
    story.red("clock")
    story.check("fail", ALL_GREEN, name="gate")
    assert "flaky" in story.said("failure")[-1].summary
    base_fails(story, "legacy")
    story.at = "#8"
    for _ in range(3):
        story.red("legacy", branch="other")
        story.check("fail", ALL_GREEN, name="gate")
    story.wait(10)
    assert (story.stands, sum(each.loop.endswith("#8") for each in story.said("failure"))) == ("ok", 1)


def test_a_summary_job_that_fails_alone_is_red_but_never_the_same_failure(story):
    for _ in range(2):
        story.push()
        story.check("pass")
        story.check("fail", ALL_GREEN, name="gate")
        story.wait(2)
    assert (story.stands, head_state(story.loop()), len(story.said("failure"))) == ("ok", "red", 2)


def test_a_job_with_a_summarys_name_keeps_a_failure_of_its_own(story):
    story.push()
    story.check("fail", DISK_FULL)
    story.check("fail", failing("total"), name="all-checks")
    assert story.loop().iterations == 1


@pytest.mark.parametrize("end", ["Job 'docs' failed", "ERROR: Job failed: exit code 1", "Job site failed"])
def test_a_runners_last_line_makes_no_summary_job(story, end):
    base_fails(story, "legacy")
    story.red("legacy")
    story.check("fail", f"The index has no title\n{end}", name="Build the site")
    assert story.loop().iterations == 1


def test_a_notice_does_not_call_a_head_different_before_all_its_jobs_have_reported(story):
    for _ in range(2):
        story.red("total")
        story.check("fail", failing("tax"), name="more tests")
    assert story.stands == "stop same-failure"
    assert story.said("failure")[-1].summary.endswith("it also failed last time")


def test_advice_never_contradicts_the_verdict(stopped):
    stopped.send("review", actor="grace", result="changes_requested", findings=["Add a test"])
    advice = {each.kind: each.next for each in stopped.notices}
    assert advice["failure"] == advice["feedback"] == advice["stop"]


def test_what_is_known_on_the_base_holds_for_its_pull_requests_only(stopped):
    stopped.send("known", at="@main", failures=["tests/test_cart.py::test_tot*"])
    assert stopped.stands == "ok"
    for _ in range(2):
        red_on(stopped, 8, "total", base="release")
    assert stopped.stands == "stop same-failure"


@pytest.mark.parametrize("same_author", [False, True])
def test_one_breakage_on_many_pull_requests_is_one_escalation(story, same_author):
    for _ in range(3):
        for number in range(1, 7):
            red_on(story, number, "certificate", **({"actor": "renovate[bot]"} if same_author else {}))
    (alarm,) = story.said("escalate") + story.said("stop")
    assert (alarm.rule, alarm.loop[-2:]) == (("respawn", "#3") if same_author else ("breakage", "in"))
    assert head_state(story.loop()) == "red"


@pytest.mark.parametrize(
    ("log", "rule"),
    [
        (DISK_FULL, "infrastructure"),
        (failing(*range(150)).replace("-130 passed", "1 passed"), "breakage"),
    ],
    ids=["an outage", "more failures than are kept"],
)
def test_other_kinds_of_breakage_are_one_escalation_too(story, log, rule):
    for _ in range(4):
        for number in range(1, 5):
            story.at = f"#{number}"
            story.push(branch=f"work-{number}", actor=f"bot{number}[bot]")
            story.check("fail", log)
    assert [each.rule for each in story.said("escalate") + story.said("stop")] == [rule]


def test_a_breakage_excuses_no_other_failure_and_can_be_called_wrong(story):
    for number in (1, 2, 3):
        red_on(story, number, "certificate")
    assert [red_on(story, 1, "certificate", "total").verdict for _ in range(2)] == ["ok", "stop"]
    story.send("wrong", at="@main", reason="Each forgot to renew it")
    assert [red_on(story, 4, "certificate").verdict for _ in range(2)] == ["ok", "stop"]


@pytest.mark.parametrize(("agent", "stands"), [(True, "escalate chatter"), (False, "warn chatter")])
class TestChatter:
    def test_bots_that_answer_each_other(self, story, agent, stands):
        story.push(agent=agent)
        for turn in range(8):
            story.send("comment", actor=f"{'ab'[turn % 2]}[bot]", body="Over to you" + "!" * turn)
        assert story.stands == stands
        story.send("comment", actor="ada", body="I have turned one of them off.")
        assert story.stands == (stands if agent else "ok")

    def test_one_message_again_and_again_under_a_persons_login(self, story, agent, stands):
        story.push(agent=agent)
        for turn in range(8):
            story.send(
                "comment", actor="ada", body=f"Run {turn} of {sha(turn)}: waiting for the database password."
            )
        assert (story.stands, len(story.said("feedback"))) == (stands, 2)

    @pytest.mark.parametrize("diff", [BUMP, ""])
    def test_a_bot_that_pushes_with_no_change(self, story, agent, stands, diff):
        story.push(agent=agent, diff=BUMP)
        for _ in range(5):
            story.check("pass")
            story.push(agent=agent, actor="tidy[bot]", diff=diff)
        assert story.stands == stands


def test_two_bots_that_undo_each_others_change(story):
    story.push(agent=False)
    for turn in range(8):
        story.push(agent=False, actor=f"{'ab'[turn % 2]}[bot]", diff=f"{BUMP}+style {turn % 2}\n")
    assert story.stands == "warn chatter"


@pytest.mark.parametrize(("base_is_watched", "stands"), [(True, "escalate chatter"), (False, "ok")])
def test_slow_pushes_with_no_change_count_if_the_base_is_known_to_stand_still(story, base_is_watched, stands):
    if base_is_watched:
        story.send("commit", at="@main", sha=sha("base"))
    for _ in range(6):
        story.push(actor="tidy[bot]", diff=BUMP)
        story.check("pass")
        story.wait(6 * 60)
    assert story.stands == stands


def test_people_who_trade_numbers_or_send_reminders_are_no_chatter(story):
    story.push()
    for turn in range(20):
        story.send("comment", actor=("ada", "grace")[turn % 2], body=f"What about a limit of {turn}?")
    for _ in range(10):
        story.wait(24 * 60)
        story.send("comment", actor="grace", body="Is there any news on this one?")
    assert {each.verdict for each in story.outcomes} == {"ok"}


def test_peoples_discussion_and_reporting_bots_are_no_chatter(story):
    story.push()
    for turn in range(20):
        story.send("comment", actor="grace", body="/retest")
        story.send("comment", actor=f"user{turn}", body="The same happens on my machine too.")
        story.send("comment", actor="ada", body="Done, thank you for noticing.", thread=f"cart.py:{turn}")
    for number in range(12):
        story.send("comment", actor=f"report{number}[bot]", body="All is well here.")
    assert {each.verdict for each in story.outcomes} == {"ok"}


def test_rebasing_on_a_base_that_moves_is_no_chatter(story):
    for number in range(10):
        story.send("commit", at="@main", sha=sha(f"base {number}"))
        story.push(actor="renovate[bot]", diff=BUMP)
        assert story.check("pass").verdict == "ok"


def test_the_diffs_of_a_bots_quick_pushes_are_fetched_and_hold_nothing_up():
    story = Story(source="webhook:work")
    for _ in range(4):
        story.push(actor="tidy[bot]")
        story.check("pass")
        assert head_state(story.loop()) == "green"
    assert [task.sha for task in story.asked(FetchDiff)] == [sha(3), sha(4)]


@pytest.mark.parametrize(("prefix", "verdicts"), [("fix/ci", "ooeee"), ("feature", "oooow")])
def test_a_chain_of_red_pull_requests_with_plain_titles(story, prefix, verdicts):
    seen = ""
    for number in range(1, 6):
        base = f"{prefix}-{number - 1}" if number > 1 else "main"
        outcome = red_on(story, number, f"t{number}", branch=f"{prefix}-{number}", base=base, title="Tidy up")
        seen += outcome.verdict[0]
    assert seen == verdicts
