from datetime import timedelta

import msgspec
import pytest

from loopwarden.model.spend import Spend
from loopwarden.model.status import describe
from loopwarden.settings import Settings
from tests.support import forge_story
from tests.support.story import Story

DAY = 86400


def kinds(story):
    return [(notice.kind, notice.rule) for notice in story.notices]


def test_spend_is_kept_by_day_and_a_redelivery_counts_once():
    story = Story()
    story.tell("turn", id="a", tokens=100, cost=0.25)
    story.tell("turn", id="a", tokens=100, cost=0.25)
    story.tell("turn", after=DAY, tokens=40)
    status = describe(story.loop)
    assert list(status.spend_by_day.values()) == [Spend(100, 0.25), Spend(40, None, 40)]
    assert (status.tokens, status.cost, status.unpriced_tokens, story.notices) == (140, 0.25, 40, [])


def test_a_year_of_turns_keeps_its_total_and_only_the_retained_days():
    story = Story()
    for _ in range(365 * 3):
        story.tell("turn", after=8 * 3600, tokens=10**9, cost=1234.56789)
    spending = story.loop.spending
    assert spending.total.tokens == 365 * 3 * 10**9
    assert len(spending.by_day()) in (30, 31)
    assert spending.since((story.now - timedelta(hours=12)).timestamp()).tokens == 2 * 10**9
    assert len(msgspec.json.encode(spending)) < 3000


@pytest.mark.parametrize(
    ("turn", "cost"),
    [
        ({"model": "Big-2", "output_tokens": 100_000, "cached_tokens": 2_000_000}, 3.6 + 2 + 1),
        ({"model": "big-mini"}, 1),
        ({"model": "local"}, 0),
        ({"model": "big-2", "cost": 7}, 7),
        ({"model": "other"}, None),
    ],
)
def test_a_price_applies_where_the_turn_gives_no_cost(turn, cost):
    prices = {"big-*": {"input": 4, "output": 20, "cached": 0.5}, "big-mini": 1, "local": 0}
    story = Story()
    story.policy = Settings.model_validate({"prices": prices}).policy()
    story.tell("turn", tokens=1_000_000, **turn)
    assert story.loop.spending.total.cost == cost


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize(
    ("cap", "tenth"), [({"max_tokens": 1000}, {"tokens": 100}), ({"max_cost": 1}, {"cost": 0.1})]
)
def test_a_cap_warns_once_then_escalates_and_a_resume_allows_as_much_again(declared, cap, tenth):
    story = Story(**cap)
    if declared:
        story.tell("open", goal="g", check="c")
    for _ in range(2):
        assert [story.tell("turn", **tenth).verdict for _ in range(10)] == ["ok"] * 7 + ["warn"] * 2 + [
            "escalate"
        ]
        assert story.tell("intent", path="cart.py").deny
        assert story.tell("reset", reason="Go on").status == "rejected"
        assert story.tell("wrong").status == "rejected"
        assert story.tell("resume").verdict == "ok"
    assert kinds(story) == [("warn", "budget"), ("escalate", "budget"), ("resolved", None)] * 2


def test_neither_progress_nor_a_lapse_nor_a_contract_renews_a_cap():
    story = Story(max_tokens=1000)
    story.test("total")
    story.tell("turn", tokens=850)
    story.rework()
    assert story.test().verdict == "warn"
    assert story.tell("tick", after=DAY).verdict == "warn"
    assert story.tell("open", goal="g", check="c").verdict == "warn"
    assert story.tell("turn", tokens=150).verdict == "escalate"
    assert kinds(story) == [("warn", "budget"), ("escalate", "budget")]


def test_a_pass_does_not_lift_a_cap_but_a_person_at_the_keyboard_does():
    story = Story(max_tokens=1000)
    story.test("total")
    story.tell("turn", tokens=1000)
    story.rework()
    assert story.test().verdict == "escalate"
    assert story.tell("prompt", text="Carry on", attended=True).verdict == "ok"
    assert story.tell("turn", tokens=10).verdict == "ok"


def test_a_person_who_lifts_another_escalation_is_told_of_the_cap():
    story = Story(max_tokens=1000)
    for approach in ("round", "decimals", "order"):
        story.tell("attempt", approach=approach, result="fail")
    story.tell("turn", tokens=1000)
    story.tell("resume")
    assert kinds(story)[-2:] == [("escalate", "attempts"), ("escalate", "budget")]


def test_the_cap_follows_work_to_a_new_branch_and_the_spend_stays():
    story = Story("main", max_tokens=1000)
    story.rework()
    story.tell("turn", tokens=700)
    story.name = "fix"
    assert story.tell("turn", tokens=300, came_from="main").verdict == "escalate"
    assert story.loop.spending.total.tokens == 300


def test_a_closed_loop_still_counts_its_last_turn():
    story = Story(max_tokens=1000)
    story.tell("open", goal="g", check="c")
    story.check()
    assert story.tell("turn", tokens=5000).verdict == "done"
    story.tell("resume")
    assert story.loop.spending.total.tokens == 5000


@pytest.mark.parametrize("address", ["#7", "@fix"])
def test_a_pull_request_is_capped_whatever_its_checks_say(address):
    story = forge_story.Story()
    story.policy = Settings.model_validate({"rules": {"max_cost": 5}}).policy()
    story.red("total")
    assert story.send("turn", address, cost=4).verdict == "warn"
    assert story.send("turn", address, cost=1).verdict == "escalate"
    story.push()
    story.check("pass")
    assert story.stands == "escalate budget"
    assert story.send("intent", command="git push").deny
    assert story.send("resume").verdict == "ok"
    story.send("close", merged=True)
    story.send("turn", cost=1)
    assert (story.stands, story.loop().spending.total.cost, len(story.said("escalate"))) == ("done", 6, 1)


@pytest.mark.parametrize("time", ["0001-01-01T00:00:00+10:00", "9999-12-31T23:59:00-10:00"])
def test_a_turn_on_no_day_of_the_calendar_is_rejected(time):
    outcome = Story().tell("turn", tokens=5, time=time)
    assert (outcome.status, outcome.reason[:15]) == ("rejected", "`time` is wrong")
