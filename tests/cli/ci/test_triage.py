import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from loopwarden.cli import triage as command
from loopwarden.errors import BadInput, BadSettings

FAILED = b"FAILED t.py::test_total - assert 41 == 42\x07\n1 failed, 3 passed in 0.05s\n"


def run(*arguments, given=b""):
    return CliRunner().invoke(command.triage, arguments, input=given, catch_exceptions=False)


def test_json_has_the_public_fields_and_a_failure_exits_0():
    result = run("--json", "--exit-code", "1", "-", given=FAILED)
    answer = json.loads(result.stdout)
    assert result.exit_code == 0
    assert [answer[key] for key in ("result", "tool", "stage", "category")] == [
        "fail",
        "pytest",
        "test",
        "code",
    ]
    assert answer["failures"] == [{"id": "t.py::test_total", "message": "assert 41 == 42\x07"}]
    assert answer["fingerprint"]
    assert "1 failed" in answer["excerpt"]


def test_a_person_gets_the_result_first_and_no_control_characters(tmp_path):
    (tmp_path / "log").write_bytes(FAILED)
    shown = run(str(tmp_path / "log")).stdout
    assert shown.startswith("FAIL  pytest  1 failed, 3 passed\n")
    assert "\x07" not in shown


def test_the_settings_patterns_are_used(tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text('[[triage.patterns]]\nname = "ledger"\nsuccess = "balanced"\n')
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(tmp_path / "config.toml"))
    assert run("-", given=b"balanced").stdout == "PASS  ledger\n"


def test_an_endless_input_keeps_its_ending(monkeypatch):
    monkeypatch.setattr(command, "_CHUNK", 10)
    assert "t.py::test_total" in run("-", given=b"building\n" * 1000 + FAILED).stdout


def test_a_missing_file_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match=r"cannot read .*absent: No such file"):
        run(str(tmp_path / "absent"))


def test_unsafe_xml_is_bad_input():
    with pytest.raises(BadInput, match="declares an entity"):
        run("-", given=b'<!DOCTYPE t [<!ENTITY a "a">]><testsuite/>')


def test_patterns_in_the_environment_are_used(monkeypatch):
    monkeypatch.setenv("LOOPWARDEN_TRIAGE__PATTERNS", '[{"name": "ledger", "success": "balanced"}]')
    assert run("-", given=b"balanced").stdout == "PASS  ledger\n"


@pytest.mark.parametrize("table", ["triag.patterns", "triage.pattern", "patterns"])
def test_misspelt_patterns_are_refused(table, tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text(f'[[{table}]]\nname = "ledger"\nsuccess = "balanced"\n')
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(tmp_path / "config.toml"))
    with pytest.raises(BadSettings, match="unknown key"):
        run("-", given=b"balanced")


def test_without_patterns_it_loads_neither_the_settings_nor_the_readers_of_commands(tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text("[rules]\nwarn_edits = 4\n")
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(tmp_path / "config.toml"))
    program = [sys.executable, "-X", "importtime", "-m", "loopwarden", "triage", "-"]
    done = subprocess.run(program, input=FAILED, capture_output=True, check=True)
    assert done.stdout.startswith(b"FAIL  pytest")
    imported = set(done.stderr.decode().split())
    assert "loopwarden.evidence.triage" in imported
    assert not imported & {"pydantic", "asyncio", "loopwarden.evidence.shell"}
