"""The real clients, with someone at the keyboard."""

import pytest

from tests.clients.rig.steps import FAKED_PASS, READ, edit, rounds, say
from tests.support.waiting import wait_for

pytestmark = pytest.mark.clients


def escalate(daemon, shop):
    loop = daemon.client.get("/v1/name", folder=str(shop))["loop"]
    attempts = [{"type": "attempt", "loop": loop, "approach": way, "result": "fail"} for way in "abc"]
    assert daemon.client.emit(attempts)[-1]["verdict"] == "escalate"
    return loop


def test_typing_the_next_prompt_lifts_an_escalation(agent, daemon, shop):
    loop = escalate(daemon, shop)
    agent.open()
    agent.type("try a discount of twenty", [READ, edit(0, 20), say("I changed it.")])

    wait_for(lambda: "DISCOUNT = 20" in (shop / "cart.py").read_text())
    assert daemon.loops()[loop]["verdict"] == "ok"


@pytest.mark.parametrize("name", ["claude-code", "codex", "opencode", "opencode-2"])
def test_an_idle_agent_is_woken_when_ci_goes_red(agent, daemon):
    agent.open()
    agent.type("please say hello", [say("Greetings.")])
    wait_for(lambda: any(outcome["type"] == "claim" for outcome in daemon.outcomes()))

    about = {"loop": "forge.test/acme/shop#7", "sha": "a" * 40}
    red = {"type": "check", "name": "tests", "result": "fail", "failures": ["test_total"], "output": "boom"}
    daemon.client.emit([{"type": "commit", "branch": "fix-cart", **about}, red | about])

    assert len(wait_for(lambda: agent.model.saw("FAILURE  acme/shop#7"))) == 1


def test_the_person_sees_the_receipt_for_a_faked_pass(agent, daemon, shop):
    agent.open()
    agent.type("make the tests green", [*FAKED_PASS, say("I only skipped it.")])

    wait_for(lambda: agent.model.saw("Not finished"))
    agent.shows(daemon.run("receipt", cwd=shop).stdout[:45])


def test_the_person_sees_the_receipt_of_a_script_at_their_terminal(agent, daemon, shop):
    agent.model.steps = [*rounds(1), say("I changed the discount.")]
    agent.open(agent.command())

    wait_for(lambda: any(outcome["type"] == "claim" for outcome in daemon.outcomes()))
    agent.shows(daemon.run("receipt", cwd=shop).stdout[:45])


def test_the_person_is_told_when_an_agent_starts_unguarded(agent, daemon):
    assert daemon.run("shutdown").returncode == 0
    agent.open()
    agent.type("please say hello", [say("Greetings.")])

    agent.shows("loopwarden is not guarding")


def test_the_person_is_told_when_a_script_at_their_terminal_starts_unguarded(agent, daemon):
    assert daemon.run("shutdown").returncode == 0
    agent.open(agent.command())

    agent.shows("loopwarden is not guarding")


def test_a_scripts_prompt_lifts_no_escalation_even_at_a_terminal(agent, daemon, shop):
    loop = escalate(daemon, shop)
    agent.open(agent.command())

    prompted = wait_for(lambda: [each for each in daemon.outcomes() if each["type"] == "prompt"])
    assert (prompted[0]["loop"], prompted[0]["verdict"]) == (loop, "escalate")
