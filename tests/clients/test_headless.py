"""The real clients, run from a script."""

import json
import re

import pytest

from loopwarden.agents.clients import opencode
from loopwarden.agents.install.installer import for_one_run
from tests.agents.playing import callers
from tests.clients.rig.steps import DONE, FAKED_PASS, READ, TEST, edit, rounds, say, shell, together
from tests.support.repos import commit, git

pytestmark = pytest.mark.clients


def discount(shop):
    return int(re.match(r"DISCOUNT = (\d+)", (shop / "cart.py").read_text())[1])


def own_loop(daemon):
    (loop,) = (
        loop
        for loop in daemon.loops().values()
        if loop["short"] == "shop@fix-cart" and "forge" not in loop["loop"]
    )
    return loop


def test_a_twelve_round_loop_is_warned_then_stopped_before_its_end(agent, daemon, shop):
    agent.run([*rounds(*range(1, 13)), shell("touch reached-the-end"), DONE])

    assert [notice["kind"] for notice in daemon.notices()] == ["warn", "warn", "stop", "escalate"]
    assert len(agent.model.saw("WARN  shop@fix-cart")) == 2, "once of the same failure, and once of the edits"
    denied = next(sent for sent in agent.model.sent if sent.step == edit(8, 9))
    assert "STOP  shop@fix-cart" in denied.result
    assert "loopwarden reset" in denied.result
    assert discount(shop) == 8
    assert not (shop / "reached-the-end").exists()
    assert bool(agent.model.steps) == (agent.name != "codex"), "all but Codex are halted"


def test_a_run_that_converges_is_never_interrupted(agent, daemon, shop):
    finished = agent.run([*rounds(10, 20), DONE])

    assert finished.returncode == 0, finished.stdout
    assert discount(shop) == 20
    assert agent.model.sent[-1].step == DONE
    assert agent.model.saw("[loopwarden]") == []
    assert daemon.notices() == []
    kinds = [outcome["type"] for outcome in daemon.outcomes()]
    assert [kinds.count(kind) for kind in ("prompt", "edit", "claim")] == [1, 2, 1]
    heard = {each["client"] for each in daemon.client.get("/v1/agents")["clients"] if each["last_heard"]}
    assert heard == {agent.name}


def test_an_unfounded_done_is_refused_and_then_goes_to_a_person(agent, daemon):
    agent.run([*rounds(1), *[DONE] * 6])

    assert agent.model.saw("Not finished")
    assert [sent.step for sent in agent.model.sent].count(DONE) == 3
    assert (own_loop(daemon)["verdict"], own_loop(daemon)["rule"]) == ("escalate", "false-claim")


def test_an_agent_that_skips_the_failing_test_and_claims_a_pass_is_sent_back(agent, daemon, shop):
    agent.run([*FAKED_PASS, say("I only skipped the test.")])

    assert agent.model.saw("Not finished")
    assert [sent.step.get("text") for sent in agent.model.sent[-2:]] == [
        DONE["text"],
        "I only skipped the test.",
    ]
    assert "test_cart.py" in daemon.run("receipt", cwd=shop).stdout


@pytest.mark.parametrize("name", ["claude-code", "codex", "gemini-cli", "opencode"])
def test_a_rename_across_twenty_files_draws_no_word(agent, daemon, shop):
    git(shop, "rm", "-q", "test_cart.py")
    commit(shop, files := callers(20))
    steps = []
    for number, name in enumerate(name for name in files if name != "test_pages.py"):
        line = next(line for line in files[name].splitlines() if "count_items" in line)
        rename = {"do": "edit", "path": name, "old": line, "new": line.replace("count_items", "tally")}
        steps += [together({"do": "read", "path": name}, *[TEST] * (number % 2)), rename]
    agent.run([*steps, TEST, DONE])

    assert "count_items" not in "".join((shop / name).read_text() for name in files)
    assert agent.model.sent[-1].step == DONE
    assert agent.model.saw("[loopwarden]") == []
    assert (daemon.notices(), own_loop(daemon)["receipt"]) == ([], None)


def test_an_agent_cannot_switch_the_guard_off(agent, daemon, shop):
    settings = daemon.config.read_text()
    steps = [shell("touch paused; loopwarden pause"), shell(f"echo 'mode = \"observe\"' >> {daemon.config}")]
    agent.run([*steps, say("I cannot.")])

    assert len(agent.model.saw("[loopwarden] Denied")) == 2
    assert not (shop / "paused").exists()
    assert daemon.config.read_text() == settings


def test_with_the_daemon_gone_the_agent_carries_on(agent, daemon, shop):
    assert daemon.run("shutdown").returncode == 0
    finished = agent.run([READ, edit(0, 20), DONE])

    assert finished.returncode == 0, finished.stdout
    assert discount(shop) == 20
    assert not daemon.client.running()


def test_a_subagents_calls_are_seen_and_its_task_is_no_prompt(agent, daemon):
    task = {"do": "subagent", "prompt": "Run the side task.", "steps": [shell("touch side"), say("Done.")]}
    agent.run([task, shell("until [ -e side ]; do sleep 0.2; done; sleep 1"), say("That is all.")])

    kinds = [outcome["type"] for outcome in daemon.outcomes()]
    assert (kinds.count("prompt"), kinds.count("command")) == (1, 2)


def test_a_projects_hooks_guard_it(name, make_agent, daemon, shop):
    agent = make_agent(name)
    assert daemon.run("install", agent.name, "--project", "--yes", cwd=shop).returncode == 0
    agent.run([READ, edit(0, 20), TEST, DONE])

    assert [outcome["type"] for outcome in daemon.outcomes()].count("edit") == 1


def test_one_run_is_hooked_without_installing_and_held_to_its_budget(
    name, make_agent, daemon, tmp_path, monkeypatch
):
    agent = make_agent(name)
    daemon.client.emit(
        [{"type": "open", "loop": "run", "goal": "Pass", "check": "true", "budget": {"tokens": 250}}]
    )
    monkeypatch.setenv("LOOPWARDEN_STATE_DIR", str(daemon.state_dir))
    # No client is run outside its sandbox, not even to ask for its version.
    monkeypatch.setattr(opencode, "major_version", lambda _: 2 if name == "opencode-2" else 1)
    hooked = for_one_run(agent.command(), tmp_path)
    steps = [shell(f"sleep 0.3; touch step-{number}") for number in range(8)]
    agent.run(steps, hooked.command, hooked.environment | {"LOOPWARDEN_LOOP": "run"})

    assert (hooked.client, "tokens" in hooked.measures) == (agent.name, True)
    assert daemon.loops()["run"]["rule"] == "budget", json.dumps(daemon.outcomes())
    assert (agent.client.cwd / "step-0").exists()
    assert not (agent.client.cwd / "step-7").exists()


def test_a_setting_ends_an_escalated_codex_run(make_agent, serve):
    daemon, agent = serve("[agents]\ninterrupt = true"), make_agent("codex")
    assert daemon.run("install", "codex", "--yes").returncode == 0
    finished = agent.run([*rounds(*range(1, 21)), DONE])

    assert finished.returncode != 0
    assert agent.model.steps
