"""What the rules are told of the real clients' turns, folders and slow commands."""

import json
import re
import shlex

import pytest

from loopwarden.agents.clients import CLIENTS, opencode
from loopwarden.agents.install.installer import for_one_run, obstacle_in
from loopwarden.locations import program
from tests.clients.rig.steps import TEST, say, shell, together, tool
from tests.support.repos import write

pytestmark = pytest.mark.clients


def commands(daemon):
    (loop,) = (name for name in daemon.loops() if "forge" not in name)
    records = daemon.client.get("/v1/history", loop=loop)["records"]
    return [each["event"] for each in records if each["outcome"]["type"] == "command" and each.get("event")]


def test_calls_that_the_model_makes_at_once_share_a_turn(agent, daemon):
    agent.run([shell("echo a"), together(shell("echo b"), shell("echo c")), shell("echo d"), say("So.")])

    turns = {each["command"][-1]: each.get("turn") for each in commands(daemon)}
    assert turns["b"] == turns["c"]
    assert len({turns["a"], turns["b"], turns["d"]}) == 3
    assert turns["b"]


def read_geminis_job(texts):
    return tool("read_background_output", pid=int(re.findall(r"PID: (\d+)", texts)[-1]))


SLOW = f"sleep 1; {TEST['command']}; code=$?; touch ended; exit $code"
WAIT = shell("until [ -e ended ]; do sleep 0.2; done; sleep 1")
IN_THE_BACKGROUND = {
    "claude-code": [tool("Bash", command=SLOW, run_in_background=True), WAIT],
    "codex": [tool("exec_command", cmd=SLOW, yield_time_ms=250), WAIT],
    "gemini-cli": [tool("run_shell_command", command=SLOW, is_background=True), WAIT, read_geminis_job],
    "opencode-2": [tool("shell", command=SLOW, background=True), WAIT],
    "copilot-cli": [
        tool("bash", command=SLOW, description="Test", mode="async", shellId="job"),
        tool("read_bash", shellId="job", delay=60),
    ],
}


@pytest.mark.parametrize("name", IN_THE_BACKGROUND)
def test_a_run_in_the_background_reaches_the_rules_with_its_output(name, agent, daemon):
    agent.run([*IN_THE_BACKGROUND[name], say("So.")])

    (result,) = (each for each in commands(daemon) if each["command"] == SLOW and not each.get("background"))
    assert "total is wrong" in result["output"], json.dumps(result)


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("claude-code", "--bare"),
        ("claude-code", "--safe-mode"),
        ("codex", "--disable=hooks"),
        ("opencode", "--pure"),
    ],
)
def test_a_flag_that_run_names_does_switch_the_hooks_off(agent, daemon, shop, flag):
    agent.run([shell("touch ran"), say("So.")], [*agent.command(), flag])

    assert (shop / "ran").exists()
    assert daemon.outcomes() == []
    assert obstacle_in(CLIENTS[agent.name], shop, [flag])


@pytest.mark.parametrize(("name", "version"), [("opencode", 1), ("opencode-2", 2)])
def test_a_hooked_run_of_opencode_keeps_the_users_instructions(
    name, version, make_agent, daemon, home, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / ".config"))
    write(home, {".config/opencode/AGENTS.md": "Always spell colour with a u."})
    agent = make_agent(name)
    monkeypatch.setattr(opencode, "major_version", lambda _: version)
    hooked = for_one_run(agent.command(), tmp_path)
    agent.run([say("So.")], hooked.command, hooked.environment)

    assert agent.model.saw("spell colour with a u")


@pytest.mark.parametrize(
    ("name", "file", "settings"),
    [
        ("copilot-cli", "shop/.github/copilot/settings.json", {"disableAllHooks": True}),
        ("opencode-2", "shop/opencode.json", {"plugins": ["-loopwarden"]}),
    ],
)
def test_a_setting_that_doctor_names_does_switch_the_hooks_off(agent, daemon, shop, tmp_path, file, settings):
    write(tmp_path, {file: json.dumps(settings)})
    agent.run([shell("touch ran"), say("So.")])

    assert (shop / "ran").exists()
    assert daemon.outcomes() == []
    assert file in obstacle_in(CLIENTS[agent.name], shop)


@pytest.mark.parametrize("name", ["copilot-cli"])
def test_copilot_is_counted_once_where_it_also_runs_claude_codes_hooks(agent, daemon, shop):
    assert daemon.run("install", "claude-code", "--project", cwd=shop).returncode == 0
    agent.run([shell("echo a"), say("So.")])

    assert [each["client"] for each in daemon.client.agents() if each["last_heard"]] == ["copilot-cli"]
    assert [each["command"] for each in commands(daemon)] == ["echo a"]


def test_a_server_of_opencode_2_that_is_already_running_takes_up_the_plugin(make_agent, daemon):
    install = shlex.join([*program(), "install", "opencode"])
    script = f"opencode run one && {install} && sleep 2 && opencode run two"
    steps = [say("So."), shell("echo a"), say("So.")]
    make_agent("opencode-2").run(steps, ["sh", "-c", script], {"LOOPWARDEN_CONFIG": str(daemon.config)})

    assert [each["command"] for each in commands(daemon)] == ["echo a"]


@pytest.mark.parametrize("name", ["copilot-cli"])
def test_copilot_can_call_the_mcp_tools_and_they_count_as_no_work(agent, daemon):
    agent.run([shell("echo a"), tool("loopwarden-status"), say("So.")])

    assert "shop@fix-cart" in agent.model.sent[1].result
    assert "tool" not in [outcome["type"] for outcome in daemon.outcomes()]
