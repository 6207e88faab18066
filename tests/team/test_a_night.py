"""One night of a team: its daemon, the daemons of two people, and one Redis."""

import json
import subprocess
import sys

from loopwarden.agent import Agent
from tests.docs.reference import DOCS
from tests.support.waiting import wait_for

GREEN, RED = "forge.test/acme/shop#7", "forge.test/acme/shop#8"
TEAM = 'http = { listen = "127.0.0.1:0", agent_token = "for-agents" }\nprices."*" = 10\n'
LOOPING_AGENT = """
import os, sys, time
from loopwarden.agent import Agent

agent = Agent(os.environ["LOOPWARDEN_LOOP"], url=sys.argv[1], token="for-agents", owner="alice", timeout=60)
agent.turn(tools=1, tokens=200_000)
while True:
    agent.edit("cart.py")
    time.sleep(0.05)
"""


def pull_request(loop, sha, assignee, result):
    head = {"loop": loop, "sha": sha * 40}
    people = {"author": "fixer[bot]", "assignees": [assignee]}
    return [
        {"type": "commit", "branch": f"fix-{sha}", "base": "main", **head, **people},
        {
            "type": "check",
            "name": "tests",
            "result": result,
            "failures": ["test_total"] * (result == "fail"),
            **head,
        },
    ]


def received(file):
    notices = map(json.loads, file.read_text().splitlines() if file.exists() else [])
    return {
        (each["loop"], "unattended" if each["rule"] == "unattended" else each["kind"]) for each in notices
    }


def test_each_person_hears_of_their_own_loops_and_the_digest_sums_up(serve, redis_server, tmp_path):
    redis = f'redis.url = "{redis_server.url}"\n'
    files = {name: tmp_path / f"{name}.jsonl" for name in ("alice", "bob")}
    team = serve(TEAM + redis)
    alice, bob = (
        serve(
            f'{redis}redis.guest = true\nowner = "{name}"\n'
            f'sinks.me = {{ kind = "file", path = "{file}", owners = ["{name}"] }}'
        )
        for name, file in files.items()
    )

    # Alice's agent reports to the team's daemon. Its orchestrator listens to hers, ends it and acknowledges.
    agent = [sys.executable, "-c", LOOPING_AGENT, team.url]
    command = [sys.executable, DOCS / "examples/orchestrator.py", "cart", *agent]
    ran = subprocess.run(command, env=alice.env, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 2, ran.stderr
    assert "the agent orchestrator acknowledged the stop notice" in bob.run("explain", "cart").stdout

    # Bob's program never listens, and neither does the bot whose pull request is his.
    silent = Agent("tax", state_dir=bob.state_dir, timeout=60)
    silent.turn(tools=1, tokens=50_000, cost=1.5)
    assert [silent.edit("tax.py") for _ in range(8)][-1].halts
    team.client.emit(pull_request(GREEN, "a", "alice", "pass") + pull_request(RED, "b", "bob", "fail"))

    # The night passes.
    team.configure(f"{TEAM}{redis}agents.take_within = 0.2")
    team.client.reload()
    wait_for(lambda: {("tax", "unattended"), (RED, "unattended")} <= received(files["bob"]))
    wait_for(lambda: ("cart", "stop") in received(files["alice"]))
    assert received(files["alice"]) == {("cart", "warn"), ("cart", "stop")}
    assert {loop for loop, _ in received(files["bob"])} == {"tax", RED}
    assert alice.client.inbox(mine=True) == []
    assert {item["loop"] for item in bob.client.inbox(mine=True)} == {"tax", RED}

    morning = team.client.digest()
    digest, groups = morning["digest"], morning["digest"]["groups"]
    assert {
        name: {(line["loop"], line["owner"]) for line in lines} for name, lines in groups.items() if lines
    } == {
        "ready": {(GREEN, "alice")},
        "escalated": {("tax", "bob"), (RED, "bob")},
        "stopped": {("cart", "alice")},
    }
    assert (digest["tokens"], digest["cost"]) == (250_000, 3.5)
    assert {each["owner"]: each["cost"] for each in digest["spend"]} == {"alice": 2, "bob": 1.5}
    for words in ("Ready to merge", "Needs a person", "No agent took this in time", "Spent: 250,000 tokens"):
        assert words in morning["text"]

    for item in bob.client.inbox(mine=True):
        assert bob.run("ack", item["id"]).returncode == 0
    assert team.client.inbox() == []
    assert "bob acknowledged the stop notice" in team.run("explain", "tax").stdout
