"""What keeps installed hooks from running is named."""

import json

import pytest

from loopwarden.agents.clients import CLIENTS, claude_code
from loopwarden.agents.install import Shim
from loopwarden.agents.install.installer import inspect, plan_install, run_obstacle
from loopwarden.doctor import diagnose_hooks
from tests.support.repos import write

CLAUDE, GEMINI = CLIENTS["claude-code"], CLIENTS["gemini-cli"]


@pytest.mark.parametrize("file", ["managed-settings.json", "managed-settings.d/10-hooks.json"])
def test_an_administrators_ban_on_hooks_is_found(tmp_path, monkeypatch, file):
    monkeypatch.setattr(claude_code, "_MANAGED_FOLDERS", [tmp_path])
    write(tmp_path, {file: '{"allowManagedHooksOnly": true}'})

    assert inspect(CLAUDE).obstacle == f"{tmp_path / file} sets `allowManagedHooksOnly`"


def test_a_bare_claude_code_is_known_to_have_no_hooks(tmp_path, monkeypatch):
    for variable in ("CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"):
        monkeypatch.delenv(variable, raising=False)
    assert CLAUDE.launch_obstacle(["-p", "go"], tmp_path) is None
    assert "--bare" in CLAUDE.launch_obstacle(["--bare", "-p", "go"], tmp_path)
    monkeypatch.setenv("CLAUDE_CODE_SIMPLE", "1")
    assert "CLAUDE_CODE_SIMPLE" in CLAUDE.launch_obstacle([], tmp_path)


def test_a_gemini_hook_that_was_disabled_is_found(home):
    disabled = {"hooksConfig": {"disabled": [Shim.here("gemini-cli", "user").line()]}}
    write(home, {".gemini/settings.json": json.dumps(disabled)})

    assert "hooksConfig.disabled" in inspect(GEMINI).obstacle


@pytest.mark.parametrize(
    ("levels", "trusted"),
    [
        ({}, False),
        ({"src": "TRUST_FOLDER"}, True),
        ({"src/blog": "TRUST_PARENT"}, True),
        ({"src": "TRUST_FOLDER", "src/shop": "DO_NOT_TRUST"}, False),
    ],
)
def test_gemini_has_no_hooks_in_a_folder_that_it_does_not_trust(home, tmp_path, levels, trusted):
    listed = {str(tmp_path / path): level for path, level in levels.items()}
    write(home, {".gemini/trustedFolders.json": json.dumps(listed)})

    assert (GEMINI.launch_obstacle([], tmp_path / "src/shop") is None) == trusted
    assert GEMINI.launch_obstacle(["--skip-trust"], tmp_path / "src/shop") is None


@pytest.mark.parametrize(
    ("name", "file", "text"),
    [
        ("claude-code", "shop/.claude/settings.local.json", '{"disableAllHooks": true}'),
        ("codex", "shop/.codex/config.toml", "[features]\nhooks = false"),
        ("gemini-cli", "shop/.gemini/settings.json", '{"hooksConfig": {"enabled": false}}'),
        ("opencode", "shop/opencode.jsonc", '{"plugins": [{"package": "x"}, "-*",], // none\n}'),
        ("copilot-cli", "home/.copilot/settings.json", '{"disableAllHooks": true}'),
        ("copilot-cli", "shop/.claude/settings.json", '{"disableAllHooks": true}'),
        ("cursor", "home/.cursor/hooks.json", '{"version": 1, "hooks": {"afterEdit": []}}'),
    ],
)
def test_doctor_and_run_name_the_file_that_switches_hooks_off(name, file, text, home, shop, monkeypatch):
    monkeypatch.setenv("GEMINI_CLI_TRUST_WORKSPACE", "true")
    (shop / "src").mkdir()
    monkeypatch.chdir(shop / "src")
    client, (top, path) = CLIENTS[name], file.split("/", 1)
    plan_install(client, trust=True).apply()
    assert run_obstacle(client, shop / "src", []) is None

    write({"home": home, "shop": shop}[top], {path: text})
    plan_install(client, trust=True).apply()

    assert path in run_obstacle(client, shop / "src", [])
    assert path in next(each.detail for each in diagnose_hooks(None) if each.name == name)


@pytest.mark.parametrize(
    ("name", "arguments", "named"),
    [
        ("claude-code", ["--settings", '{"disableAllHooks": true}'], "disableAllHooks"),
        ("claude-code", ["--setting-sources=project"], "--setting-sources"),
        ("codex", ["exec", "--disable", "hooks"], "--disable hooks"),
        ("codex", ["-c", "features.hooks = false"], "features.hooks"),
        ("opencode", ["run", "--pure"], "--pure"),
        ("opencode", ["run", "--server=somewhere"], "somewhere"),
    ],
)
def test_run_names_the_argument_that_switches_hooks_off(name, arguments, named, shop):
    plan_install(CLIENTS[name], trust=True).apply()

    assert named in run_obstacle(CLIENTS[name], shop, arguments)


def test_a_run_of_cursor_needs_installed_hooks(shop):
    assert "loopwarden install cursor" in run_obstacle(CLIENTS["cursor"], shop, ["-p"])


def test_doctor_says_that_copilot_skips_an_untrusted_projects_hooks(home, shop, monkeypatch):
    monkeypatch.chdir(shop)
    plan_install(CLIENTS["copilot-cli"], shop).apply()

    def said():
        return next(each.detail for each in diagnose_hooks(None) if each.name == "copilot-cli")

    assert "does not trust" in said()
    write(home, {".copilot/config.json": "// managed\n" + json.dumps({"trustedFolders": [str(shop.parent)]})})
    assert "hooks are installed" in said()


def test_a_projects_unreadable_settings_do_not_count_as_switching_hooks_off(shop):
    write(shop, {".claude/settings.json": "{"})

    assert run_obstacle(CLAUDE, shop, []) is None
