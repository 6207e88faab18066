import subprocess
import sys

import pytest

from loopwarden.settings import load_settings


@pytest.mark.parametrize("name", ["LOOPWARDEN_OWNER", "loopwarden_owner"])
def test_a_list_of_logins_is_plain_text_in_any_case(name, monkeypatch):
    monkeypatch.setenv(name, "ada, @grace")
    assert load_settings().owner == ("ada", "grace")


def test_a_sink_takes_its_owners_from_a_variable(monkeypatch):
    for key, value in {"KIND": "command", "COMMAND": "cat", "OWNERS": "ada,grace"}.items():
        monkeypatch.setenv(f"LOOPWARDEN_SINKS__TEAM__{key}", value)
    assert load_settings().sinks["team"].owners == ("ada", "grace")


def test_the_reader_of_variables_is_not_loaded_if_none_names_a_setting(tmp_path):
    (config := tmp_path / "config.toml").touch()
    code = "import sys, loopwarden.settings as s; s.load_settings(); exit('pydantic_settings' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], env={"LOOPWARDEN_CONFIG": str(config)}, check=True)
