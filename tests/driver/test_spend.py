"""What a run costs, and what it leaves for the morning."""

import shlex

import pytest

from loopwarden.errors import BadInput
from loopwarden.locations import program
from loopwarden.model.events import Budget
from tests.support.driving import printed, writes
from tests.support.repos import git

GREEN = printed()
PRINTS = """echo '{"type": "result", "total_cost_usd": 0.6}'"""
TURN = '{"type": "turn", "loop": "%s", "cost": 0.6}'
EMITS = f"""printf '{TURN}' "$LOOPWARDEN_LOOP" | {shlex.join(program())} emit"""


@pytest.mark.parametrize("report", [PRINTS, EMITS, f"{EMITS}; {PRINTS}"], ids=["prints", "emits", "both"])
async def test_an_agent_without_hooks_is_held_to_the_cost_that_it_reports(play, daemon, monkeypatch, report):
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(daemon.config))
    result = await play(f"{writes(printed('total'))}; {report}", report, budget=Budget(cost=1))

    assert (result.verdict, result.rule, result.iterations) == ("escalate", "budget", 2)
    assert daemon.client.loop(result.loop)["cost"] == 1.2
    (line,) = [
        each
        for each in daemon.client.digest()["digest"]["groups"]["escalated"]
        if each["loop"] == result.loop
    ]
    assert line["branch"] == result.worktree.branch


async def test_a_budget_of_cost_ends_a_run_whose_agent_reports_none(play):
    with pytest.raises(BadInput, match="cost cannot be measured for this agent: it reported none"):
        await play(printed("total"), budget=Budget(cost=1))


async def test_a_finished_run_is_ready_to_merge_until_it_is_merged(play, daemon, project):
    def ready():
        return [line["branch"] for line in daemon.client.digest()["digest"]["groups"]["ready"]]

    branch = (await play(GREEN | {"cart.py": "total = 42\n"})).worktree.branch
    assert branch in ready()
    # Other tests' runs are ready too, and the text lists only the first few.
    assert f"branch {ready()[0]}" in daemon.client.digest()["text"].partition("Ready to merge")[2]
    git(project, "merge", branch)
    assert branch not in ready()
