"""The hook as a client runs it: the installed command line, through a shell."""

import json
import os
import socket
import subprocess

import pytest

from loopwarden import locations
from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.install import SHIM, Shim
from loopwarden.client import Client
from tests.agents.recorded import denies, sample
from tests.support.waiting import wait_for


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPWARDEN_STATE_DIR", str(tmp_path / "state"))
    (tmp_path / "state").mkdir()
    return tmp_path / "state"


@pytest.fixture
def call(home, shop):
    def run(name, line=None, env=None, **fields):
        payload = sample("claude-code", name, shop) | fields
        handlers = CLIENTS["claude-code"].handlers(Shim.here("claude-code", "user"))
        command = handlers[payload["hook_event_name"]][0]["command"]
        done = subprocess.run(
            line(handlers) if line else command,
            shell=True,
            input=json.dumps(payload),
            env={"HOME": str(home), "LOOPWARDEN_AUTOSTART": "false", **(env or {})},
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout or "{}")

    return run


def test_the_hook_finds_the_daemon_that_commands_find(serve, call, state, shop, monkeypatch):
    daemon, resume = serve(env={"LOOPWARDEN_STATE_DIR": ""}), {"tool_input": {"command": "loopwarden resume"}}

    def reaches(**options):
        return wait_for(lambda: denies(call("pre-shell", **options, **resume)))

    assert call("pre-shell", **resume) == {}
    assert reaches(env={"LOOPWARDEN_STATE_DIR": str(daemon.state_dir)})
    monkeypatch.delenv("LOOPWARDEN_STATE_DIR")
    assert reaches(env={"LOOPWARDEN_CONFIG": str(daemon.config)})
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(daemon.config))
    assert reaches()

    payload = json.dumps(sample("gemini-cli", "pre-shell", shop) | resume)
    assert wait_for(
        lambda: denies(json.loads(daemon.run("hook", "gemini-cli", input=payload).stdout or "{}"))
    )
    heard = [each["client"] for each in daemon.client.get("/v1/agents")["clients"] if each["last_heard"]]
    assert heard == ["claude-code", "gemini-cli"]
    assert daemon.client.post("/v1/agents/next", folder=str(shop))["notices"] == []
    assert call("stop", line=lambda handlers: handlers["Stop"][1]["command"]) == {}, (
        "a script is not kept waiting"
    )


def test_while_the_store_is_down_the_agent_carries_on_and_its_events_wait(serve, call, redis_server):
    daemon = serve(f'[redis]\nurl = "{redis_server.url}"')
    here = {"LOOPWARDEN_STATE_DIR": str(daemon.state_dir)}
    redis_server.stop()
    assert [call(name, env=here) for name in ("post-shell-failing", "post-shell-ok")] == [{}, {}]

    redis_server.start()
    wait_for(lambda: daemon.run("status").returncode == 0)
    call("post-read", env=here)
    wait_for(lambda: [each["type"] for each in daemon.outcomes()].count("command") >= 2)
    commands = [each["status"] for each in daemon.outcomes() if each["type"] == "command"]
    assert commands.count("counted") == 2


def test_with_no_daemon_the_agent_carries_on_and_the_person_is_told(call, state):
    assert call("pre-edit") == {}
    assert "`autostart` is off" in call("session-start")["systemMessage"]


def test_with_a_hung_daemon_the_hook_gives_up(call, state):
    with socket.socket(socket.AF_UNIX) as hung:
        hung.bind(str(locations.socket_path(state)))
        hung.listen()
        assert "did not answer in time" in call("session-start")["systemMessage"]


@pytest.mark.parametrize(("name", "event", "number"), [("pre-edit", "PreToolUse", 0), ("stop", "Stop", 1)])
def test_with_loopwarden_uninstalled_nothing_is_denied_and_nobody_is_woken(call, state, name, event, number):
    assert (
        call(name, line=lambda handlers: handlers[event][number]["command"].replace(str(SHIM), "/gone")) == {}
    )


def test_with_loopwarden_uninstalled_the_person_is_told(call, state):
    reply = call(
        "session-start", line=lambda all_: all_["SessionStart"][0]["command"].replace(str(SHIM), "/gone")
    )

    assert "not guarding" in reply["systemMessage"]


def test_a_setting_makes_it_fail_closed_for_all_but_reading(call, state, tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text("[agents]\nfail_closed = true\n")
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(tmp_path / "config.toml"))

    assert denies(call("pre-edit"))
    assert call("pre-read") == {}


def test_a_hook_starts_the_daemon_which_records_what_it_missed_but_not_after_a_shutdown(call, state):
    """In a state folder whose path is too long for a socket."""
    long = {"LOOPWARDEN_STATE_DIR": str(state / ("deep" * 30))}
    client, allowed = Client(state / ("deep" * 30), autostart=False), long | {"LOOPWARDEN_AUTOSTART": "true"}
    call("post-shell-failing", env=long)
    call("session-start", env=allowed)
    wait_for(client.running)
    try:
        wait_for(lambda: "command" in [each["type"] for each in client.lines("/v1/outcomes", format="jsonl")])
        wait_for(lambda: call("session-start", env=long) == {})
    finally:
        subprocess.run(
            [*locations.program(), "shutdown"], env=os.environ | long, check=True, capture_output=True
        )

    assert "was shut down" in call("session-start", env=allowed)["systemMessage"]
