import json
import os
import shutil
import subprocess

import pytest
from click.testing import CliRunner

from loopwarden.cli.daemon import service
from loopwarden.errors import Unreachable


def run(*args):
    return CliRunner().invoke(service, list(map(str, args)), catch_exceptions=False).output


def analyze(*args):
    if not shutil.which("systemd-analyze") and not os.environ.get("CI"):
        pytest.skip("there is no systemd-analyze")
    return subprocess.run(["systemd-analyze", *args], capture_output=True, text=True)


@pytest.mark.parametrize("scope", ["--user", "--system"])
def test_the_installed_unit_verifies(scope, tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(tmp_path / '100% "odd".toml'))
    unit = json.loads(run("install", scope, "--root", tmp_path, "--json"))["path"]
    verified = analyze("verify", "--recursive-errors=no", unit)
    assert (verified.returncode, verified.stderr) == (0, "")


def test_the_system_unit_is_hardened(tmp_path):
    unit = json.loads(run("install", "--system", "--root", tmp_path, "--json"))["path"]
    scored = analyze("security", "--offline=true", "--threshold=25", unit)
    assert scored.returncode == 0, scored.stdout


def test_install_enables_the_user_unit_and_uninstall_undoes_it(home, tmp_path, monkeypatch):
    (tmp_path / "systemctl").write_text(f'#!/bin/sh\necho "$*" >> {tmp_path}/calls\n')
    (tmp_path / "systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "WatchdogSec=30" in run("install", "--dry-run")
    assert not (tmp_path / "calls").exists()
    run("install")
    (unit,) = home.rglob("systemd/user/loopwarden.service")
    run("uninstall")
    assert not unit.exists()
    verbs = [line.split()[1] for line in (tmp_path / "calls").read_text().splitlines()]
    assert verbs == ["daemon-reload", "enable", "restart", "disable", "daemon-reload"]


@pytest.mark.parametrize("was_installed", [False, True])
def test_an_install_that_cannot_reach_systemd_leaves_no_new_unit(home, tmp_path, monkeypatch, was_installed):
    monkeypatch.setenv("PATH", str(tmp_path))
    (systemctl := tmp_path / "systemctl").write_text("#!/bin/sh\n")
    systemctl.chmod(0o755)
    if was_installed:
        run("install")
    systemctl.write_text("#!/bin/sh\necho Failed to connect to bus >&2; exit 1\n")
    with pytest.raises(Unreachable, match=r"Failed to connect to bus.*`loopwarden serve`"):
        run("install")
    assert len(list(home.rglob("loopwarden.service"))) == was_installed
