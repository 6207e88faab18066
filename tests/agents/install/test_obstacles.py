"""What keeps installed hooks from running is named."""

import json

import pytest

from loopwarden.agents.clients import CLIENTS, claude_code
from loopwarden.agents.install import Shim
from loopwarden.agents.install.installer import inspect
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
