"""What the real clients leave on disk, as `audit` reads it."""

import json
import subprocess
import sys

import pytest

from tests.clients.rig.steps import DONE, TEST, rounds, say, shell
from tests.support.waiting import wait_for

pytestmark = pytest.mark.clients


@pytest.fixture(params=["claude-code", "codex", "gemini-cli", "opencode"])
def name(request):
    """The clients whose past sessions can be read."""
    return request.param


def audit(option):
    command = [sys.executable, "-m", "loopwarden", "audit", option]
    return [json.loads(line) for line in subprocess.check_output(command, text=True).splitlines()]


def gist(events):
    return [
        (event["type"], event.get("path") or event.get("exit_code") or event.get("text", "").strip('"'))
        for event in events
        if event["type"] in ("edit", "claim")
        or (event.get("command") == TEST["command"] and "output" in event)
    ]


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("claude-code", None),
        ("codex", None),
        ("codex", "gpt-6.2-sol"),
        ("gemini-cli", None),
        ("opencode", None),
    ],
)
def test_a_false_claim_in_a_session_that_had_no_hooks_is_found(make_agent, shop, name, model):
    make_agent(name, model).run([*rounds(1), DONE])

    lines = audit("--json")

    assert [(line["alarm"], line["rule"]) for line in lines if line["type"] == "alarm"] == [
        ("refused", "false-claim")
    ]
    (session,) = (line for line in lines if line["type"] in ("session", "unreadable"))
    assert (session["client"], session["folder"], session["red"]) == (name, str(shop), True)
    assert (session["calls"], session["tokens"]) == (3, 440)
    assert gist(audit("--events")) == [("edit", "cart.py"), ("command", 1), ("claim", DONE["text"])]


def test_an_audit_judges_the_events_that_the_hooks_made_live(agent, daemon):
    agent.run([*rounds(10, 20), DONE])

    live = [outcome["type"] for outcome in daemon.outcomes() if outcome["type"] != "turn"]
    assert "claim" in live
    assert [event["type"] for event in audit("--events") if event["type"] != "turn"] == live


def test_a_subagents_calls_are_part_of_its_parents_session(make_agent, name):
    task = {"do": "subagent", "prompt": "Run the side task.", "steps": [shell("touch side"), say("Done.")]}
    make_agent(name).run([task, shell("until [ -e side ]; do sleep 0.2; done; sleep 1"), say("That is all.")])

    (session,), events = (line for line in audit("--json") if line["type"] == "session"), audit("--events")

    assert session["subagent_tokens"] > 0
    assert len({event["actor"] for event in events if event["type"] == "command"}) == 2
    assert [event["type"] for event in events].count("prompt") == 1


def test_a_prompt_typed_at_the_keyboard_is_attended(make_agent, name):
    agent = make_agent(name)
    agent.open()
    agent.type("please say hello", [say("Greetings.")])
    agent.shows("Greetings.")

    prompts = wait_for(
        lambda: [event for event in audit("--events") if event["type"] == "prompt"], timeout=60
    )
    assert [(prompt["text"], prompt["attended"]) for prompt in prompts] == [("please say hello", True)]
