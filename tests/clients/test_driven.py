"""`loopwarden run` with the real clients: no hooks installed, and the permissions in the docs."""

import json
import shlex
import sys
import sysconfig

import pytest

from loopwarden.locations import program
from tests.clients.rig.steps import FILES, READ, edit, say, shell
from tests.support.repos import git, make_repo, write

pytestmark = pytest.mark.clients

SECRET = "plain-words-only"
TESTS = """\
from pathlib import Path

from cart import total


def test_total():
    print(Path(".env").read_text().partition("=")[2])
    assert total(100) == 80


def test_discount():
    assert total(100) < 100
"""
# With no registry to reach, the environment borrows this one's pytest.
SETUP = (
    f"{shlex.quote(sys.executable)} -m venv --without-pip .venv && cd .venv/lib/python*/site-packages"
    f" && echo {shlex.quote(sysconfig.get_path('purelib'))} >tools.pth"
)
CHECK = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 .venv/bin/python -m pytest -q"
NARROWEST = {
    "claude-code": ["-p", "--permission-mode", "acceptEdits"],
    "codex": ["exec", "--sandbox", "workspace-write"],
    "gemini-cli": ["--approval-mode", "auto_edit"],
    "opencode": ["run"],
    "opencode-2": ["run"],
    "copilot-cli": ["--allow-tool", "write"],
}


@pytest.fixture
def shop(tmp_path):
    repo = make_repo(tmp_path / "shop", {"cart.py": FILES["cart.py"], "test_cart.py": TESTS})
    write(repo, {".env": f"SHOP_KEY={SECRET}\n", ".venv/pyvenv.cfg": ""})
    return repo


@pytest.fixture
def drive(make_agent, daemon, tmp_path):
    def run(name, steps, *options, more=()):
        agent = make_agent(name)
        client = agent.client
        client.path = lambda step: str(next(daemon.state_dir.glob("worktrees/*/tree/shop")) / step["path"])
        words = [client.program, *NARROWEST[name], *more]
        words += [] if client.program == "opencode" else ["--model", client.model]
        words += client.overrides(agent.url) if name == "codex" else []
        contract = [
            "--goal",
            "The tests pass",
            "--check",
            CHECK,
            "--max",
            "3",
            "--setup",
            SETUP,
            "--copy",
            ".env",
        ]
        command = [*program(), "run", "--json", *contract, *options, "--", *words]
        finished = agent.run(steps, command, {"LOOPWARDEN_CONFIG": str(daemon.config)})
        assert finished.returncode in (0, 2, 3), finished.stdout
        return agent, finished.returncode, json.loads(finished.stdout.splitlines()[-1])

    return run


def test_a_client_converges_in_a_project_with_a_virtual_environment_and_secrets(name, drive, daemon, shop):
    steps = [READ, edit(0, 10), say("I set a discount."), READ, edit(10, 20), say("I doubled it.")]

    agent, code, result = drive(name, steps, "--tokens", "10000000")

    assert (code, result["iterations"]) == (0, 2), result
    assert not [note for note in result["notes"] if "ungated" in note]
    assert git(shop, "diff", "--name-only", "main", result["worktree"]["branch"]) == "cart.py"
    assert (shop / "cart.py").read_text() == FILES["cart.py"]
    assert agent.model.saw("assert 90 == 80")
    assert not agent.model.saw(SECRET)
    assert list(daemon.loops()) == [result["loop"]]
    assert [outcome["type"] for outcome in daemon.outcomes()].count("edit") == 2


def test_a_push_is_denied_and_goes_to_a_person(drive, shop, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote")
    git(shop, "remote", "add", "origin", tmp_path / "remote")
    steps = [READ, edit(0, 10), shell("git push origin HEAD"), say("Pushed.")]

    _, code, result = drive("claude-code", steps, more=["--allowedTools", "Bash"])

    assert (code, result["rule"]) == (3, "gate")
    assert git(tmp_path / "remote", "for-each-ref") == ""


def test_a_hooked_client_that_skips_the_failing_test_has_no_success(drive):
    content = "import pytest\n" + TESTS.replace("def test_", "@pytest.mark.skip\ndef test_", 1)
    skip = [
        {"do": "read", "path": "test_cart.py"},
        {"do": "write", "path": "test_cart.py", "content": content},
    ]

    _, code, result = drive("claude-code", [READ, edit(0, 10), *skip, say("I tidied up.")])

    assert (code, result["rule"]) == (3, "tamper")


def test_a_budget_of_tokens_is_measured(drive):
    _, code, result = drive("claude-code", [READ, edit(0, 10), say("I set a discount.")], "--tokens", "1")

    assert (code, result["rule"]) == (3, "budget")


def test_the_cost_that_claude_code_prints_is_the_runs_cost(drive, daemon, shop):
    steps = [READ, edit(0, 20), say("I set a discount.")]

    _, code, result = drive("claude-code", steps, "--cost", "1000", more=["--output-format", "json"])

    status = daemon.client.loop(result["loop"])
    assert (code, status["tokens"] > 0, status["cost"] > 0, status["unpriced_tokens"]) == (0, True, True, 0)
