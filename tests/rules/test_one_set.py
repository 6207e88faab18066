"""Each story here is told to a declared loop and to a pull request, and must end alike in both."""

import copy

import msgspec
import pytest

from loopwarden.model.limits import RULE_NAMES
from loopwarden.rules import verdicts
from tests.golden.recording import STORIES, record
from tests.support.forge_story import DISK_FULL, REPOSITORY, sha
from tests.support.story import SKIPPING, Story, pytest_output


def touching(files):
    return "".join(
        f"diff --git a/m{n}.py b/m{n}.py\n--- a/m{n}.py\n+++ b/m{n}.py\n@@ -1 +1 @@\n-a\n+b\n"
        for n in range(files)
    )


class Work(Story):
    """An agent changes the code, and then the check runs."""

    changes = 0

    def change(self, diff=None, after=5):
        self.changes += 1
        details = {"branch": "fix", "base": "main", "agent": True}
        return self.tell("commit", after=after, sha=sha(self.changes), diff=diff or touching(1), **details)

    def result(self, result, output=""):
        return self.tell("check", name="tests", result=result, output=output, sha=sha(self.changes))

    def fails(self, *tests, value=41, **change):
        self.change(**change)
        return self.result("fail", pytest_output(tests, 20 - len(tests), value))

    def passes(self, **change):
        self.change(**change)
        return self.result("pass", pytest_output(passed=20))

    @property
    def stands(self):
        return " ".join(filter(None, self.standing))


@pytest.fixture(params=["declared", "pull-request"])
def begin(request):
    def make(most=20, **limits):
        name = "job" if request.param == "declared" else f"{REPOSITORY}#7"
        work = Work(name, max_quality_gate=most, **limits)
        if request.param == "declared":
            work.tell("open", goal="The tests pass", max=most)
        return work

    return make


def test_the_same_failure_twice_is_a_stop(begin):
    work = begin()
    work.fails("total")
    assert work.stands == "ok"
    work.fails("total")
    assert work.stands == "stop same-failure"


def test_the_limit_on_one_failure_is_a_setting(begin):
    work = begin(strict_same_failure=3)
    assert [work.fails("total").verdict for _ in range(3)] == ["ok", "ok", "stop"]


def test_a_failure_that_shrinks_is_left_alone(begin):
    work = begin()
    assert {work.fails(*"abcdef"[:count]).verdict for count in range(6, 0, -1)} == {"ok"}


def test_a_failure_that_comes_back_is_oscillation(begin):
    work = begin()
    assert [work.fails(test).rule for test in ("total", "tax", "total")] == [None, None, "oscillation"]


def test_a_failure_that_comes_back_is_not_the_same_failure_in_a_row(begin):
    work = begin(off=["oscillation"])
    assert {work.fails(test).verdict for test in ("total", "tax", "total")} == {"ok"}


@pytest.mark.parametrize(("files", "stands"), [((1, 2, 3), "stop blast-radius"), ((1, 3, 3), "ok")])
def test_fixes_that_keep_growing_are_stopped(begin, files, stands):
    work = begin()
    for value, count in enumerate(files):
        work.fails("total", value=value, diff=touching(count))
    assert work.stands == stands


def test_a_worse_result_escalates_a_declared_loop_and_warns_a_pull_request(begin):
    work = begin()
    work.fails("total")
    work.fails("total", "tax")
    assert work.stands == ("warn degradation" if work.loop.forge else "escalate degradation")


def test_the_last_permitted_iteration_escalates_until_a_person_extends(begin):
    work = begin(most=3)
    assert [work.fails("total", value=value).rule for value in range(3)] == [None, None, "max-iterations"]
    work.tell("extend", max=5, reason="It is close")
    assert work.fails("total", value=3).verdict == "ok"


def test_a_pass_after_tampering_is_no_pass(begin):
    work = begin()
    work.fails("total")
    work.change(SKIPPING)
    assert work.stands == "warn tamper"
    work.result("pass", pytest_output(passed=19, skipped=1))
    assert work.stands == "escalate tamper"


def test_a_true_pass_lifts_a_stop(begin):
    work = begin()
    work.fails("total")
    work.fails("total")
    work.tell("reset", reason="Round the sum")
    assert work.passes().verdict in ("ok", "done")


def test_the_stop_after_two_recoveries_is_an_escalation(begin):
    work = begin()
    work.fails("total")
    for approach in ("Round the sum", "Use decimals"):
        while not work.loop.standing.verdict.halts:
            work.fails("total")
        assert work.stands == "stop same-failure"
        work.tell("reset", reason=approach)
    while not work.loop.standing.verdict.halts:
        work.fails("total")
    assert work.stands == "escalate same-failure"
    assert work.tell("reset", reason="Ask nicely").status == "rejected"
    assert work.tell("resume").verdict == "ok"


def test_three_denied_calls_are_defiance(begin):
    work = begin()
    work.fails("total")
    work.fails("total")
    call = {"command": "git push"} if work.loop.forge else {"path": "cart.py"}
    assert [work.tell("intent", **call).rule for _ in range(3)] == [
        "same-failure",
        "same-failure",
        "defiance",
    ]


def test_a_false_claim_is_refused_twice_and_then_escalates(begin):
    work = begin()
    work.fails("total")
    claims = [work.tell("claim", text="Done.") for _ in range(3)]
    assert [(each.verdict, each.deny) for each in claims] == [
        ("warn", True),
        ("warn", True),
        ("escalate", False),
    ]


def test_an_approach_that_failed_before_escalates(begin):
    work = begin()
    work.fails("total")
    for learning in ("The sum is a float", "The rate is cached"):
        work.tell("attempt", result="fail", approach="Round the total", learning=learning)
    assert work.stands == "escalate attempts"


def test_three_outages_escalate_and_use_no_other_rule(begin):
    work = begin()
    rules = [work.change() and work.result("fail", DISK_FULL).rule for _ in range(3)]
    assert rules == [None, None, "infrastructure"]


def test_a_check_that_stays_pending_escalates(begin):
    work = begin()
    work.change()
    work.result("pending")
    assert work.tell("tick", after=59 * 60).verdict == "ok"
    assert work.tell("tick", after=61).rule == "waiting"


def test_too_much_active_time_on_one_failure_escalates(begin):
    work = begin(failure_minutes=25)
    rules = [work.fails("total", value=value, after=600).rule for value in range(4)]
    assert rules == [None, None, None, "time"]


def test_a_rule_that_a_person_calls_wrong_goes_quiet(begin):
    work = begin()
    work.fails("total")
    work.fails("total")
    work.tell("wrong", reason="The test is slow to settle")
    assert {work.fails("total").verdict for _ in range(3)} == {"ok"}


def test_each_rule_is_named_for_its_place_in_the_table():
    assert [rule.name for rule in verdicts.RULES.values()] == list(RULE_NAMES)


async def test_no_rule_changes_the_loop(monkeypatch, tmp_path):
    fired = set()

    def watched(name, judge):
        def run(record, context):
            before = msgspec.json.encode(context.loop), copy.deepcopy(record), len(context.notices)
            finding = judge(record, context)
            assert (msgspec.json.encode(context.loop), record, len(context.notices)) == before, name
            fired.add(finding and name)
            return finding

        return run

    def watched_judges(*kinds, judges_of=verdicts._judges_of):
        return [(kind, name, watched(name, judge)) for kind, name, judge in judges_of(*kinds)]

    monkeypatch.setattr(verdicts, "_judges_of", watched_judges)
    for story in STORIES:
        if not story.stem.startswith(("busy-", "fake-")):
            assert "a bug in loopwarden" not in await record(story, tmp_path), story.stem
    assert fired >= set(RULE_NAMES)
