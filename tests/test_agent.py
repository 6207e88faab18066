"""The API for an agent of one's own, and its examples, against real daemons."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import loopwarden
from loopwarden.agent import Agent
from loopwarden.errors import BadInput, UsageError
from tests.docs.reference import DOCS
from tests.support.waiting import wait_for

TOKEN = "for-agents"
FAILURE = "FAILED test_cart.py::test_total - assert 41 == 42\n1 failed in 0.02s\n"
SUBSCRIBER = """
import sys
from loopwarden.agent import Agent

agent = Agent("any", url=sys.argv[1], token=sys.argv[2])
for notice in agent.follow("place", loops="job-*"):
    print(notice["loop"], notice["kind"], flush=True)
    input()
"""
LOOPING_AGENT = """
import os, time
from loopwarden.agent import Agent

agent = Agent(os.environ["LOOPWARDEN_LOOP"], url=os.getenv("AGENT_URL"), token=os.getenv("AGENT_TOKEN"))
while True:
    agent.edit("cart.py")
    time.sleep(0.02)
"""
# This one ends once the orchestrator has read as far as the given position.
SOUND_AGENT = """
import pathlib, sys, time

cursor = pathlib.Path("job.cursor")
while not cursor.exists() or cursor.read_text().strip() != sys.argv[1]:
    time.sleep(0.02)
"""


@pytest.fixture
def daemon(serve):
    """It keeps its port when it is restarted."""
    settings = f'http.agent_token = "{TOKEN}"\nhttp.listen = "127.0.0.1:%s"\n'
    daemon = serve(settings % 0)
    daemon.address = daemon.url
    daemon.configure(settings % daemon.address.rpartition(":")[2])
    return daemon


@pytest.fixture(params=["socket", "tcp"])
def agent(request, daemon):
    way = (
        {"url": daemon.address, "token": TOKEN} if request.param == "tcp" else {"state_dir": daemon.state_dir}
    )
    return Agent("shop", "fixer", timeout=60, **way)


def stop(daemon, loop):
    return daemon.client.emit([{"type": "edit", "loop": loop, "path": "cart.py"}] * 8)[-1]["notice"]


def test_an_agent_is_stopped_refused_and_recovers(agent, daemon, tmp_path):
    assert agent.ask(command="pytest")
    for rate in range(8):
        agent.command("pytest", FAILURE.encode(), 1)
        last = agent.edit(Path("cart.py"), f"rate = {rate}", f"rate = {rate + 1}")
    assert agent.turn(tools=2, tokens=100, cost=0.5).halts
    assert agent.tool("search", {"for": {"rate"}}, object()).error is None

    denied = agent.ask(path="cart.py")
    assert (bool(denied), denied.notice, "reset" in denied.next) == (False, last.notice, True)
    assert not agent.claim("All tests pass.")
    notices = agent.follow(tmp_path / "place")
    agent.ack(next(each for each in notices if each["kind"] == "stop"))
    assert (
        f"the agent fixer acknowledged the stop notice {denied.notice}"
        in daemon.run("explain", "shop").stdout
    )
    unknown = agent.ack("beef")
    assert (bool(unknown), "no notice has the id" in unknown.error) == (False, True)
    assert agent.reset("Round once")
    assert not agent.status().halts
    assert next(agent.follow(tmp_path / "place"))["kind"] == "resolved"


def test_an_agent_that_comes_back_late_gets_its_own_verdict_and_not_the_call_for_a_person(serve):
    daemon, pull = serve("agents.take_within = 0.2\n"), "forge.test/acme/shop#7"
    stopped, fixer = (Agent(loop, state_dir=daemon.state_dir, timeout=60) for loop in ("shop", pull))
    notice = stop(daemon, "shop")
    head = {"loop": pull, "sha": "a" * 40}
    red = {"type": "check", "result": "fail", "failures": ["test_total"]}
    daemon.client.emit([head | {"type": "commit", "agent": True}, head | red])
    wait_for(lambda: [each["rule"] for each in daemon.loops().values()] == ["unattended"] * 2)

    denied = stopped.ask(path="cart.py")
    assert (denied.allowed, denied.verdict, denied.rule, denied.notice) == (False, "stop", "edits", notice)
    assert "loopwarden reset" in denied.next
    assert not fixer.status().halts
    assert fixer.ack(fixer.turn(tools=1).notice)
    assert daemon.loops()[pull]["verdict"] == "ok"


def test_an_outage_allows_everything_warns_once_and_loses_no_report(agent, daemon, caplog):
    daemon.kill()
    rulings = [agent.edit("cart.py") for _ in range(8)] + [agent.ask(path="cart.py"), agent.claim("Done")]
    assert all(ruling.allowed and ruling.error for ruling in [*rulings, agent.status()])
    assert agent.ack(rulings[-1].notice)
    assert len(caplog.records) == 1

    daemon.start()
    assert not agent.ask(path="cart.py")
    assert [each["type"] for each in daemon.outcomes()] == ["edit"] * 8 + ["intent"]


def test_a_daemon_that_never_answers_does_not_hold_the_agent():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ruling = Agent("shop", url=f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.05).ask(path="cart.py")
    assert (ruling.allowed, "timed out" in ruling.error) == (True, True)


def test_a_wrong_token_fails_open_but_a_subscriber_is_told(daemon, tmp_path):
    agent = Agent("shop", url=daemon.address, token="wrong")
    ruling = agent.ask(path="cart.py")
    assert (ruling.allowed, "http.agent_token" in ruling.error) == (True, True)
    with pytest.raises(BadInput, match="Authorization"):
        next(agent.follow(tmp_path / "place"))


def test_a_damaged_cursor_is_named(tmp_path):
    (tmp_path / "place").write_text("yesterday")
    with pytest.raises(BadInput, match="place holds no position"):
        next(Agent("shop", state_dir=tmp_path).follow(tmp_path / "place"))


@pytest.mark.parametrize(
    "way",
    [
        {"url": "ftp://127.0.0.1"},
        {"url": "127.0.0.1:port"},
        {"token": "t"},
        {"url": "127.0.0.1", "token": "a\nb"},
    ],
)
def test_a_wrong_address_is_refused_at_once(way):
    with pytest.raises(UsageError):
        Agent("shop", **way)


def test_a_subscriber_may_name_its_loops_as_status_shows_them(agent, daemon, tmp_path):
    stop(daemon, "not-mine")
    stop(daemon, "ada@desk:fix:/home/ada/shop")
    assert next(agent.follow(tmp_path / "cursor", "shop@*"))["loop"] == "ada@desk:fix:/home/ada/shop"


def test_a_subscriber_misses_nothing_when_it_or_the_daemon_is_killed(daemon, tmp_path):
    def subscribe():
        command = [sys.executable, "-c", SUBSCRIBER, daemon.address, TOKEN]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, cwd=tmp_path, text=True, bufsize=1, **pipes)

    def handle(subscriber):
        line = subscriber.stdout.readline().strip()
        subscriber.stdin.write("\n")
        return line

    stop(daemon, "job-1")
    with subscribe() as first:
        try:
            assert handle(first) == "job-1 warn"
            assert first.stdout.readline() == "job-1 stop\n"
        finally:
            first.kill()
    stop(daemon, "not-mine")
    stop(daemon, "job-2")
    with subscribe() as second:
        try:
            assert [handle(second) for _ in range(3)] == ["job-1 stop", "job-2 warn", "job-2 stop"]
            daemon.kill()
            stop(daemon.start(), "job-3")
            assert [handle(second) for _ in range(2)] == ["job-3 warn", "job-3 stop"]
        finally:
            second.kill()


def test_it_needs_only_the_standard_library(daemon, tmp_path):
    """With -S no installed package can be imported. The last agent looks for a daemon in the usual place."""
    stop(daemon, "shop")
    code = f"""
import os
from loopwarden.agent import Agent
for agent in Agent("shop"), Agent("shop", url="{daemon.address}", token="{TOKEN}"):
    print(agent.ask(path="cart.py").verdict, agent.ack(next(agent.follow(str(id(agent))))).error)
del os.environ["LOOPWARDEN_CONFIG"]
print(Agent("shop").edit("cart.py").error)
"""
    environment = daemon.env | {"PYTHONPATH": str(Path(loopwarden.__file__).parents[1])}
    command = [sys.executable, "-S", "-c", code]
    ran = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout.startswith("stop None\nstop None\nno daemon is running"), ran.stderr


def test_the_guides_example_prints_what_is_shown(daemon):
    (code,) = re.findall(r"(?ms)^```python\n(.*?)^```", (DOCS / "own-agent.md").read_text())
    ran = subprocess.run([sys.executable, "-c", code], env=daemon.env, capture_output=True, text=True)
    assert (ran.stderr, ran.stdout.splitlines()) == ("", re.findall(r"(?m)^# (.*)", code))


def run_example(daemon, folder, name, *args):
    environment = os.environ | {
        "AGENT_URL": daemon.address,
        "AGENT_TOKEN": TOKEN,
        "LANGSMITH_TRACING": "false",
    }
    command = [sys.executable, DOCS / "examples" / name, *args]
    return subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)


def acknowledgers(daemon, loop):
    records = daemon.client.history(loop)["records"]
    return [each["event"]["actor"] for each in records if each["outcome"]["type"] == "ack"]


def test_the_orchestrator_ends_a_looping_agent_and_leaves_a_sound_one(daemon, tmp_path):
    stopped = run_example(daemon, tmp_path, "orchestrator.py", "job", sys.executable, "-c", LOOPING_AGENT)
    assert (stopped.returncode, acknowledgers(daemon, "job")) == (2, ["orchestrator"]), stopped.stderr

    daemon.client.emit([{"type": "resume", "loop": "job"}])
    (tmp_path / "job.cursor").unlink()
    last = next(at for at, notice in daemon.client.follow_notices() if notice["kind"] == "resolved")
    ran = run_example(daemon, tmp_path, "orchestrator.py", "job", sys.executable, "-c", SOUND_AGENT, last)
    assert (ran.returncode, "stop cart.py" in ran.stdout) == (0, True), ran.stderr


def test_the_langchain_middleware_denies_an_edit_and_sends_a_false_claim_back(daemon, tmp_path):
    ran = run_example(daemon, tmp_path, "langchain_middleware.py")

    assert ran.returncode == 0, ran.stderr
    assert "tool: Denied. [loopwarden] STOP" in ran.stdout
    assert "ai: Done: all tests pass.\nhuman: Not finished." in ran.stdout
    assert ran.stdout.endswith("ai: I could not fix it: test_total still fails.\n")
    assert set(acknowledgers(daemon, "langchain-demo")) == {"langchain"}
