import subprocess
import sys

import click
import pytest

from loopwarden.cli import main


def every_command(group=main.program, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield (*path, name)
        if isinstance(command, click.Group):
            yield from every_command(command, (*path, name))


def test_every_help_has_an_example(cli):
    assert [path for path in [(), *every_command()] if "Example:" not in cli(*path, "--help").out] == []


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["stauts"], 64, "Did you mean 'status'?"),
        (["track"], 64, "Missing argument"),
        ([], 64, "Usage:"),
        (["replay", "nowhere.jsonl"], 65, "cannot read nowhere.jsonl"),
        (["status"], 69, "no daemon is running"),
        (["config", "check", "--config", "nowhere.toml"], 78, "nowhere.toml: No such file"),
    ],
)
def test_no_error_exits_with_a_verdicts_code(cli, monkeypatch, args, code, words):
    monkeypatch.setenv("LOOPWARDEN_CONFIG", "")
    result = cli(*args)
    assert result.code == code
    assert words in result.err
    assert "Traceback" not in result.err


@pytest.mark.parametrize("command", [["status"], ["config", "check"]])
@pytest.mark.parametrize("variable", ["LOOPWARDEN_STATE_DIR", "LOOPWARDEN_CONFIG"])
def test_the_home_of_an_unknown_user_is_a_bad_setting(cli, monkeypatch, command, variable):
    monkeypatch.setenv(variable, "~no-such-user/loopwarden")
    result = cli(*command)
    assert result.code == 78
    assert f"{variable}: the home folder in '~no-such-user/loopwarden' is unknown" in result.err


def test_a_removed_current_folder_troubles_only_the_commands_that_need_it(cli, project, monkeypatch):
    (gone := project / "worktree").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    assert (cli("config", "check").code, cli("status", "--json").code) == (0, 0)
    result = cli("check")
    assert result.code == 65
    assert "the current folder no longer exists" in result.err


def test_a_bug_exits_with_70(cli):
    assert cli(program=click.Command("crash", callback=lambda: 1 / 0)).code == 70


def test_version_and_completion(cli, monkeypatch):
    assert cli("--version").out.startswith("loopwarden 0.")
    assert "_LOOPWARDEN_COMPLETE" in cli("completion", "zsh").out
    for name, value in {
        "_LOOPWARDEN_COMPLETE": "bash_complete",
        "COMP_WORDS": "loopwarden sta",
        "COMP_CWORD": "1",
    }.items():
        monkeypatch.setenv(name, value)
    assert cli().out == "plain,status\n"


def test_track_imports_nothing_heavy():
    code = "import sys, loopwarden.cli.main, loopwarden.cli.edits; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"aiohttp", "asyncio", "msgspec", "pydantic", "redis", "rich"} & set(modules.split())


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('url = "rediss://me:hunter2/x@localhost/0"', "Percent-encode"),
        ('url = "rediss://me:hunter2@localhost?ssl_ca_cert=ca.pem"', "unknown"),
        ('url = "rediss://me:hunter2@localhost?ssl_ca_certs=nowhere.pem"', "`ssl_ca_certs` names is missing"),
        ('url_file = "redis://me:hunter2@localhost"', "a URL goes in `url`"),
    ],
)
def test_a_redis_url_that_can_never_work_fails_the_check(cli, monkeypatch, tmp_path, line, words):
    (file := tmp_path / "settings.toml").write_text(f"[redis]\n{line}")
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(file))
    result = cli("config", "check")
    assert result.code == 78
    assert words in result.err
    assert "hunter2" not in result.err
