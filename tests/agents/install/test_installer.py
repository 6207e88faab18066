import json
import tomllib

import pytest
from click.testing import CliRunner

from loopwarden.agents.clients import CLIENTS
from loopwarden.agents.install import all_handlers, installer, our_handlers
from loopwarden.cli import agents as commands
from loopwarden.errors import BadSettings
from tests.support.repos import write

THEIRS = {"hooks": [{"type": "command", "command": "say ça"}]}
ODD_JSON = '{\r\n\t"hooks": {"Stop": [%s], "Other": []},  "n": 1.50, "mcpServers": {}}' % json.dumps(THEIRS)  # noqa: UP031
EXISTING = {
    ".claude/settings.json": ODD_JSON,
    ".claude.json": '{"mcpServers":{"other":{"command":"x"}}}',
    ".codex/hooks.json": ODD_JSON,
    ".codex/config.toml": '# mine\nmodel = "m"\n\n[mcp_servers.other]\ncommand = "x"\n\n[tui]\nx = 1 # kept',
    ".gemini/settings.json": ODD_JSON,
    ".config/opencode/opencode.json": '{"mcp": {}}\n',
    ".copilot/mcp-config.json": '{"mcpServers":{"other":{"command":"x"}}}',
    ".cursor/hooks.json": '{"version": 1, "hooks": {"stop": [{"command": "./mine.sh"}]}}',
}


def run(command, *args, input=None):
    result = CliRunner().invoke(getattr(commands, command), list(args), input=input, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def tree(*folders):
    paths = (path for folder in folders for path in folder.rglob("*") if ".git" not in path.parts)
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mode) for path in paths}


@pytest.mark.parametrize("existing", [{}, EXISTING], ids=["empty", "existing"])
@pytest.mark.parametrize("level", [[], ["--project"]], ids=["user", "project"])
@pytest.mark.parametrize("client", CLIENTS)
def test_install_is_repeatable_and_undone_exactly(client, home, shop, existing, level, monkeypatch):
    monkeypatch.chdir(shop)
    write(home, existing)
    write(shop, existing)
    before, project = tree(home, shop), shop if level else None

    assert "Would " in run("install", client, "--yes", "--dry-run", *level)
    assert tree(home, shop) == before
    run("install", client, "--yes", *level)
    installed, found = tree(home, shop), installer.inspect(CLIENTS[client], project)
    assert (found.installed, found.current, found.trusted, found.obstacle) == (True, True, True, None)
    assert "already" in run("install", client, "--yes", *level)
    run("uninstall", client, "--dry-run", *level)
    assert tree(home, shop) == installed
    run("uninstall", client, *level)
    assert tree(home, shop) == before
    assert not installer.inspect(CLIENTS[client], project).installed


def test_install_merges_and_uninstall_keeps_what_was_added_since(home):
    write(home, EXISTING)
    run("install", "claude-code")
    file = home / ".claude/settings.json"
    settings = json.loads(file.read_text())
    assert settings["hooks"]["Stop"][0] == THEIRS
    assert list(json.loads((home / ".claude.json").read_text())["mcpServers"]) == ["other", "loopwarden"]

    file.write_text(json.dumps(settings | {"theme": "dark"}))
    run("uninstall", "claude-code")
    assert json.loads(file.read_text()) == json.loads(ODD_JSON) | {"theme": "dark"}


def test_hooks_of_an_installation_that_has_moved_are_replaced_in_place(home, monkeypatch):
    run("install", "gemini-cli")
    monkeypatch.setattr("sys.executable", "/new home/python")
    assert not installer.inspect(CLIENTS["gemini-cli"]).current
    run("install", "gemini-cli")

    handlers = [found[3] for found in all_handlers(json.loads((home / ".gemini/settings.json").read_text()))]
    assert len(handlers) == len(CLIENTS["gemini-cli"].moments)
    assert all(
        each["command"].startswith("'/new home/python'") and each["timeout"] == 5000 for each in handlers
    )
    run("uninstall", "gemini-cli")
    assert tree(home) == {}


@pytest.mark.parametrize(
    ("client", "file", "text"),
    [
        ("claude-code", ".claude/settings.json", '{"a": 1,}'),
        ("claude-code", ".claude.json", "[]"),
        ("codex", ".codex/config.toml", "model = "),
        ("codex", ".codex/config.toml", "mcp_servers = 3"),
        ("gemini-cli", ".gemini/settings.json", '{"hooks": {"BeforeTool": {}}}'),
        ("opencode", ".config/opencode/opencode.json", "/* note\n{}"),
        ("opencode", ".config/opencode/plugins/loopwarden.js", "// mine"),
    ],
)
def test_settings_that_cannot_be_understood_are_left_untouched(home, client, file, text):
    write(home, {file: text})
    before = tree(home)

    with pytest.raises(BadSettings, match=f"{file}.*Nothing was changed"):
        run("install", client, "--yes")
    assert tree(home) == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("client", "file", "text"),
    [
        ("gemini-cli", ".gemini/settings.json", '/* mine */\n{\n  "hooks": {\n    // mine\n  }\n}\n'),
        ("opencode", ".config/opencode/opencode.json", '{\r\n  "a": "//", // mine\r\n  // mine\r\n}'),
        ("codex", ".codex/config.toml", '# mine\r\nmodel = "x" # mine\r\n'),
    ],
)
def test_comments_and_the_encoding_outlast_install_and_uninstall(home, client, file, text, encoding):
    write(home, {file: ""})
    (home / file).write_bytes(text.encode(encoding))
    run("install", client, "--yes")
    installed = (home / file).read_bytes()
    assert installer.inspect(CLIENTS[client]).obstacle is None
    assert installed.startswith("".encode(encoding))
    assert (installed.decode(encoding).count("mine"), "loopwarden" in installed.decode(encoding)) == (2, True)

    (home / file).write_bytes(f"{installed.decode(encoding)}\n".encode(encoding))
    run("uninstall", client)

    left = (home / file).read_text(encoding)
    assert (left.count("mine"), "loopwarden" in left) == (2, False)


def test_install_warns_that_claude_code_reads_no_comments(home):
    write(home, {".claude/settings.json": "{} // mine"})
    assert "has comments" in run("install", "claude-code")
    assert (home / ".claude/settings.json").read_text().endswith("} // mine")


def test_a_linked_settings_file_stays_linked(home):
    write(home, {"dotfiles/gemini.json": "{}"})
    (home / ".gemini").mkdir()
    (home / ".gemini/settings.json").symlink_to(home / "dotfiles/gemini.json")
    run("install", "gemini-cli")

    assert our_handlers(json.loads((home / "dotfiles/gemini.json").read_text()))


@pytest.mark.parametrize(("answer", "trusted"), [("y\n", True), ("n\n", False), ("", False)])
def test_codexs_trust_is_recorded_only_with_consent(answer, trusted):
    said = run("install", "codex", input=answer)

    found = installer.inspect(CLIENTS["codex"])
    assert (found.installed, found.trusted, "until they are trusted" in said) == (True, trusted, not trusted)


def test_a_codex_hook_that_moves_up_keeps_its_trust(home):
    run("install", "codex", "--yes")
    file, config = home / ".codex/hooks.json", home / ".codex/config.toml"
    hooks = json.loads(file.read_text())
    hooks["hooks"]["Stop"].append(THEIRS)
    file.write_text(json.dumps(hooks))
    config.write_text(config.read_text() + f'\n[hooks.state."{file}:stop:1:0"]\ntrusted_hash = "theirs"\n')
    run("uninstall", "codex")

    assert json.loads(file.read_text()) == {"hooks": {"Stop": [THEIRS]}}
    assert tomllib.loads(config.read_text()) == {
        "hooks": {"state": {f"{file}:stop:0:0": {"trusted_hash": "theirs"}}}
    }


def test_install_says_when_the_hooks_are_off_or_no_sink_would_reach_a_person(home, monkeypatch):
    sink = '[sinks.team]\nkind = "apprise"\nurl = "json://127.0.0.1/"\n'
    write(home, {".claude/settings.json": '{"disableAllHooks": true}', "config.toml": sink})
    said = run("install", "claude-code")
    assert "disableAllHooks" in said
    assert commands.NO_SINK in said

    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(home / "config.toml"))
    assert commands.NO_SINK not in run("install", "claude-code")


@pytest.mark.parametrize("existing", [{}, EXISTING], ids=["empty", "existing"])
@pytest.mark.parametrize("written", [False, True], ids=["before", "after"])
@pytest.mark.parametrize("installs", [True, False], ids=["install", "uninstall"])
@pytest.mark.parametrize("failure", [KeyboardInterrupt, ValueError, OSError])
def test_any_failure_on_the_way_leaves_everything_as_it_was(
    home, monkeypatch, existing, written, installs, failure
):
    write(home, existing)
    if not installs:
        run("install", "claude-code")
    plan = (installer.plan_install if installs else installer.plan_uninstall)(CLIENTS["claude-code"])
    before, really, turns = tree(home), installer._write, iter([False, False, True])

    def fail_at_the_last(*args, **options):
        fails = next(turns, False)
        if written or not fails:
            really(*args, **options)
        if fails:
            raise failure

    monkeypatch.setattr(installer, "_write", fail_at_the_last)
    with pytest.raises(BadSettings if failure is OSError else failure):
        plan.apply()
    assert tree(home) == before


def test_a_file_that_cannot_be_put_back_is_named_and_the_others_are(home, monkeypatch):
    write(home, EXISTING)
    plan, really = installer.plan_install(CLIENTS["claude-code"]), installer._write
    turns = iter([False, False, True, True])

    def fail_twice(*args, **options):
        if next(turns, False):
            raise OSError(28, "No space left on device")
        really(*args, **options)

    monkeypatch.setattr(installer, "_write", fail_twice)
    with pytest.raises(BadSettings, match=r"could not be put back: \S+json\.$"):
        plan.apply()
    assert not list(home.rglob("installs/*"))
