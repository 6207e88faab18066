import asyncio

import pytest

from loopwarden.cards.files import NotApproved, read_card
from loopwarden.cards.reports import review_card
from loopwarden.cards.state import Wake
from loopwarden.errors import BadInput
from tests.support.driving import MAY_PUSH, starts
from tests.support.repos import commit, git
from tests.support.waiting import eventually

MADE = {"check": "test -f made"}


async def test_an_unapproved_or_changed_card_runs_nothing(desk):
    tables = {"entry": [f"touch {desk.folder}/entered"], "exit": MADE}
    desk.write("convergence", approve=False, **tables)
    with pytest.raises(NotApproved, match="not approved"):
        await desk.run()
    desk.write("convergence", **tables)
    desk.write("convergence", approve=False, goal="Something else", **tables)
    with pytest.raises(NotApproved, match="has changed"):
        await desk.run()
    assert not (desk.folder / "entered").exists()
    assert starts(desk.folder) == 0


async def test_an_escalated_card_waits_and_an_extension_carries_on_the_same_run(desk):
    ending = {"check": "cat score", "score": r"\d+", "threshold": 9}
    commit(desk.repo, {"score": "1"})
    desk.write("convergence", ["echo 5 >score", "echo 9 >score"], exit=ending, stop={"max": 1})
    first = await desk.run()
    assert ((await desk.run()).exit_code, starts(desk.folder)) == (3, 1)
    assert len(desk.inbox()) == 1
    desk.answer("extend", max=2, reason="It is close")
    second = await desk.run(Wake(cause="answer"))
    assert (second.verdict, second.result.run, desk.state.counters.iterations) == (
        "done",
        first.result.run,
        2,
    )
    assert (await desk.run(Wake(cause="answer"))).summary == "there is nothing to carry on"


async def test_a_person_has_the_last_word_where_the_card_asks_for_one(desk):
    desk.write("convergence", ["echo one >made", "echo two >made"], exit=MADE, verification={"person": True})
    running = asyncio.create_task(desk.run())
    await eventually(desk.inbox)
    desk.answer("retry", reason="Say two")
    (asked,) = await eventually(desk.inbox)
    assert "+two" in asked["evidence"][0]
    desk.answer("approve")
    assert (await running).verdict == "done"
    assert "Say two" in desk.prompt(2)


async def test_a_gate_that_a_person_approves_lets_the_run_go_on(desk):
    desk.write("convergence", f"{MAY_PUSH} && echo >made", exit=MADE)
    assert (await desk.run()).rule == "gate"
    assert review_card(desk.state, read_card(desk.path).card).gates == {"push": 1}
    desk.answer("approve")
    assert (await desk.run()).verdict == "done"


async def test_a_watch_card_is_never_done_and_an_idle_run_leaves_nothing(desk):
    desk.write("watch", "echo >made", iteration=MADE)
    assert ((await desk.run()).verdict, desk.state.status) == ("ok", "watching")
    git(desk.repo, "merge", "-q", desk.state.branch)
    assert ((await desk.run()).verdict, starts(desk.folder)) == ("ok", 1)
    assert len(git(desk.repo, "worktree", "list").splitlines()) == 2


async def test_a_commit_that_is_on_no_remotes_branch_is_not_run(desk):
    git(desk.repo, "clone", "-q", desk.repo, desk.folder / "origin")
    git(desk.repo, "remote", "add", "origin", desk.folder / "origin")
    forked = commit(desk.repo, {"other": "x"})
    trigger = {"kind": "event", "on": "red-check"}
    desk.write("watch", iteration=MADE, trigger=trigger, isolation={"base": "event"})
    with pytest.raises(BadInput, match="comes from a fork"):
        await desk.run(Wake(cause="red-check", loop="example.com/acme/shop#7", branch="main", sha=forked))
    assert starts(desk.folder) == 0


async def test_it_ends_after_quiet_rounds_and_its_findings_are_another_cards_list(desk):
    turns = [
        "echo FINDING: a",
        "echo none",
        "echo '- **FINDING:** b'",
        "echo 'FINDING: A.'",
        "echo FINDING: no",
    ]
    check = {"check": '[ "$LOOPWARDEN_ITEM" != no ]'}
    desk.write("discovery", turns, exit={"quiet_rounds": 2}, iteration=check, stop={"max": 5})
    assert ((await desk.run()).verdict, starts(desk.folder)) == ("done", 5)
    assert [(each.text, each.confirmed) for each in desk.state.findings] == [
        ("a", True),
        ("b", True),
        ("no", False),
    ]
    assert "```text\na\nb\n```" in desk.prompt(4)
    assert git(desk.repo, "branch", "--list", "loopwarden/*") == ""

    desk.path = desk.repo / "mend.toml"
    does, lists = 'echo >"$LOOPWARDEN_ITEM"', {"findings_of": "card.toml"}
    desk.write("burn-down", does, exit={"check": "true"}, state=lists)
    assert (await desk.run()).verdict == "done"
    assert desk.files() == {"a", "b"}


async def test_an_agent_that_fails_has_not_found_nothing(desk):
    desk.write("discovery", "exit 1", exit={"quiet_rounds": 1})
    assert ((await desk.run()).rule, starts(desk.folder)) == ("stuck", 3)


async def test_a_rate_limit_is_charged_no_round(desk):
    desk.write(
        "discovery", ["echo rate limit exceeded; exit 1", "true"], exit={"quiet_rounds": 1}, stop={"max": 1}
    )
    assert (await desk.run()).verdict == "done"
