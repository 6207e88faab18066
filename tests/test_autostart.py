import subprocess

import pytest

from loopwarden import locations
from loopwarden.client import Client


@pytest.fixture
def state_dir(tmp_path, monkeypatch):
    folder = tmp_path / ("longer than a socket's path may be, " * 4)
    monkeypatch.setenv("LOOPWARDEN_STATE_DIR", str(folder))
    monkeypatch.setenv("LOOPWARDEN_AUTOSTART", "true")
    monkeypatch.chdir(tmp_path)
    yield folder
    subprocess.run([*locations.program(), "shutdown"], check=True, capture_output=True)


def test_racing_commands_start_one_daemon_without_their_thresholds(state_dir, tmp_path, monkeypatch):
    (tmp_path / "cart.py").touch()
    monkeypatch.setenv("LOOP_WARN_THRESHOLD", "50")
    monkeypatch.setenv("LOOP_HARD_THRESHOLD", "60")
    racers = [subprocess.Popen([*locations.program(), "track", "cart.py"]) for _ in range(6)]
    assert [racer.wait() for racer in racers] == [0] * 6
    assert (state_dir / "daemon.log").read_text().count("ready:") == 1
    client = Client()
    assert client.get("/v1/loops")["loops"][0]["edits"] == {"cart.py": 6}
    assert client.emit([{"type": "edit", "loop": "shop", "path": "cart.py"}] * 8)[-1]["verdict"] == "stop"

    subprocess.run([*locations.program(), "shutdown"], check=True)
    assert not client.running()
    assert locations.shutdown_marker(state_dir).exists()


def test_bad_settings_reach_the_command_that_started_the_daemon(state_dir, monkeypatch):
    monkeypatch.setenv("LOOPWARDEN_MODE", "strict")
    result = subprocess.run([*locations.program(), "check"], capture_output=True, text=True, check=False)
    assert result.returncode == 78
    assert result.stderr == "loopwarden: LOOPWARDEN_MODE: mode: it should be 'enforce' or 'observe'\n"
