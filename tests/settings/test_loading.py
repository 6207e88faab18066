import json

import pytest

from loopwarden import autostart, locations
from loopwarden.agents.spool import reply_without_daemon
from loopwarden.errors import BadSettings
from loopwarden.settings import load_settings
from loopwarden.settings.section import parse_duration
from tests.agents.recorded import sample


@pytest.fixture
def config(tmp_path, monkeypatch):
    path = tmp_path / "config.toml"
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(path))
    return path


def fault():
    with pytest.raises(BadSettings) as raised:
        load_settings()
    return str(raised.value)


def test_no_file_is_needed(home):
    settings = load_settings()
    assert (settings.rules.warn_edits, settings.rules.stop_edits, settings.mode) == (5, 8, "enforce")
    assert settings.state_dir.is_relative_to(home)


def test_flags_win_over_the_environment_which_wins_over_the_file(config, monkeypatch):
    config.write_text('mode = "observe"\n[rules]\nwarn_edits = 2\nstop_edits = 3\n[http]\nlisten = "a:1"')
    monkeypatch.setenv("LOOPWARDEN_RULES__STOP_EDITS", "4")
    monkeypatch.setenv("LOOPWARDEN_HTTP__LISTEN", "b:2")
    settings = load_settings({"http": {"listen": "c:3"}})
    assert (settings.mode, settings.rules.warn_edits, settings.rules.stop_edits) == ("observe", 2, 4)
    assert settings.http.listen == "c:3"


def test_the_shell_scripts_variables_set_the_edit_limits(monkeypatch):
    monkeypatch.setenv("LOOP_WARN_THRESHOLD", "3")
    monkeypatch.setenv("LOOP_HARD_THRESHOLD", "4")
    rules = load_settings().rules
    assert (rules.warn_edits, rules.stop_edits) == (3, 4)


def test_the_shipped_example_loads(monkeypatch):
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(locations.shipped("config") / "config.example.toml"))
    settings = load_settings()
    assert all([settings.watch, settings.webhooks, settings.schedules, settings.sinks])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\n\n"])
def test_a_file_reads_the_same_however_it_was_saved(config, encoding, line_end):
    config.write_bytes(
        'state_dir = "café"\n[rules]\nstop_edits = 9\n'.replace("\n", line_end).encode(encoding)
    )
    assert load_settings().rules.stop_edits == 9
    assert load_settings().state_dir == locations.state_dir() == config.parent / "café"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[rules]\nwarn_edit = 3", "rules.warn_edit: unknown key; the nearest is `warn_edits`"),
        ("[redis]\nurl_fil = 'x'", "redis.url_fil: unknown key; the nearest is `url_file`"),
        ("[[watch]]\npath = 'x'\nchek = 'y'", "watch[1].chek: unknown key; the nearest is `check`"),
        ("[rules]\nwarn_edits = 'many'", "rules.warn_edits: it should be a valid integer"),
        ("mode = 'strict'", "mode: it should be 'enforce' or 'observe'"),
        ("[http]\nlisten = '8377'", "http.listen: '8377' is not HOST:PORT"),
        ("[retention]\nloops = 'a month'", "retention.loops: 'a month' is not a duration"),
        ("[watch]\npath = 'x'", "watch: it should be a list; write each table as [[watch]]"),
        ("[[watch]]\npath = 'x'\ncheck = ''", "watch[1].check: it should not be empty"),
        ("rules = 3", "rules: it should be a table"),
        ("[rules", "not valid TOML"),
    ],
)
def test_bad_settings_give_file_key_and_cause(config, text, words):
    config.write_text(text)
    assert fault().startswith(f"{config}: {words}")


def test_a_named_file_must_exist(config):
    assert fault() == f"{config}: No such file or directory"


@pytest.mark.parametrize("variable", ["LOOPWARDEN_RULES__STOP_EDITS", "LOOP_HARD_THRESHOLD"])
def test_a_bad_variable_is_named(monkeypatch, variable):
    monkeypatch.setenv(variable, "eight")
    assert fault().startswith(f"{variable}: rules.stop_edits:")


def test_a_secret_can_come_from_a_file_or_a_systemd_credential(config, tmp_path, monkeypatch):
    (tmp_path / "url").write_text("redis://beside\n")
    (tmp_path / "credentials").mkdir()
    (tmp_path / "credentials" / "token").write_text("from-systemd")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path / "credentials"))
    config.write_text('[redis]\nurl_file = "url"\n[http]\ntoken_file = "token"')
    settings = load_settings()
    assert settings.redis.url.get_secret_value() == "redis://beside"
    assert settings.http.token.get_secret_value() == "from-systemd"


def test_a_secret_in_the_environment_replaces_the_files_other_form(config, monkeypatch):
    config.write_text('[redis]\nurl_file = "nowhere"')
    monkeypatch.setenv("LOOPWARDEN_REDIS__URL", "redis://given")
    assert load_settings().redis.url.get_secret_value() == "redis://given"


def test_an_error_never_repeats_a_secret(config):
    config.write_text('[redis]\nurl = "http://:hunter2@host"\npasword = "hunter2"')
    assert "redis.url" in fault()
    assert "hunter2" not in fault()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [(90, 90), ("90s", 90), ("1h 30m", 5400), ("7d", 604800), ("1H30M", 5400), ("500MS", 0.5)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["1M", "6 M", "1M15d", "1.5M"])
def test_a_duration_that_could_be_months_is_refused(config, text):
    config.write_text(f'retention.loops = "{text}"')
    assert "could mean months or minutes" in fault()


def hook_denies():
    return b"deny" in reply_without_daemon(
        "claude-code", "user", json.dumps(sample("claude-code", "pre-shell")).encode(), "down", None, 0
    )


@pytest.mark.parametrize(
    "value", [True, False, 1, 0, 1.0, "true", "False", "YES", "no", "on", "off", "1", "0", "t", "n"]
)
@pytest.mark.parametrize("place", ["file", "variable", "lower-case variable", "table in a variable"])
def test_a_hook_reads_a_switch_as_the_daemon_does(config, monkeypatch, place, value):
    monkeypatch.delenv("LOOPWARDEN_AUTOSTART")
    config.write_text(f"autostart = {json.dumps(value)}\nagents.fail_closed = {json.dumps(value)}")
    meant = load_settings().autostart
    if place != "file":
        config.write_text(
            f"autostart = {json.dumps(not meant)}\nagents.fail_closed = {json.dumps(not meant)}"
        )
        text = str(value).removesuffix(".0")
        nested = {"LOOPWARDEN_AGENTS": json.dumps({"fail_closed": value})}
        given = nested if place == "table in a variable" else {"LOOPWARDEN_AGENTS__FAIL_CLOSED": text}
        for name, each in {"LOOPWARDEN_AUTOSTART": text, **given}.items():
            monkeypatch.setenv(name.lower() if place == "lower-case variable" else name, each)

    settings = load_settings()
    assert (
        (autostart.allowed(), hook_denies())
        == (settings.autostart, settings.agents.fail_closed)
        == (meant, meant)
    )


@pytest.mark.parametrize(
    ("mode", "variable", "denies"),
    [("observe", "", False), ("observe", "enforce", True), ("enforce", "observe", False)],
)
def test_a_hook_that_only_observes_never_fails_closed(config, monkeypatch, mode, variable, denies):
    config.write_text(f'mode = "{mode}"')
    monkeypatch.setenv("LOOPWARDEN_MODE", variable)
    monkeypatch.setenv("LOOPWARDEN_AGENTS__FAIL_CLOSED", "true")
    assert hook_denies() == (load_settings().mode == "enforce") == denies


@pytest.mark.parametrize(
    ("content", "denies"),
    [
        (b"[agents]\nfail_closed = true\n[rules\n", True),
        (b"[agents\nfail_closed = true", True),
        (b"[agent]\nfail_closed = true", True),
        (b"[agents]\nfail_closed = True", True),
        (b'[agents]\nfail_closed = "ture"', True),
        (b"# caf\xe9\nagents = { fail_closed = true }", True),
        ("agents.fail_closed = true\r\nmode = enforce".encode("utf-16"), True),
        (b"[agents]\nfail_closed = false\n[rules\n", False),
        (b"[agents]\n# fail_closed = true\n[rules\n", False),
        (b'mode = "observe"\n[agents]\nfail_closed = true\n[rules\n', False),
    ],
)
def test_a_mistake_in_the_settings_does_not_change_whether_a_hook_fails_closed(config, content, denies):
    config.write_bytes(content)
    with pytest.raises(BadSettings):
        load_settings()
    assert hook_denies() == denies
