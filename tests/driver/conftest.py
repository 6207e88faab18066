import shutil
import subprocess
import sys

import pytest

from loopwarden.cli.main import main
from loopwarden.driver.drive import drive
from loopwarden.driver.model import RunPlan
from loopwarden.settings import Settings
from tests.support.daemon import Daemon
from tests.support.driving import REPLAY, agent, printed
from tests.support.repos import make_repo


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """One for all of these tests. It starts before any test has its own home folder, so it is given one."""
    folder = tmp_path_factory.mktemp("daemon")
    started = Daemon(folder, "autostart = false")
    kept = {name: started.env[name] for name in ("PATH", "LOOPWARDEN_CONFIG")}
    started.env = kept | {"HOME": str(folder)}
    yield started.start()
    started.stop()


@pytest.fixture
def settings(daemon):
    yield Settings(state_dir=daemon.state_dir)
    # Each start reads the records of all earlier runs.
    shutil.rmtree(daemon.state_dir / "runs", ignore_errors=True)


@pytest.fixture
def typed(daemon, monkeypatch, capfd):
    """As `daemon.run`, in this process, which saves each command the start of Python and its imports."""
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(daemon.config))

    def run(*arguments, cwd):
        monkeypatch.chdir(cwd)
        monkeypatch.setattr(sys, "argv", ["loopwarden", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return subprocess.CompletedProcess(arguments, ended.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def project(tmp_path):
    """Its check is `REPLAY`, and two of its tests fail."""
    return make_repo(tmp_path / "shop", {**printed("total", "tax"), "cart.py": "total = 0\n"})


@pytest.fixture
def play(settings, project, tmp_path):
    """`await play(*turns, **plan)` drives an agent that plays those turns; `play.heard` is the progress."""

    async def run(*turns, approve=None, **values):
        given = {"folder": project, "goal": "The tests pass", "check": REPLAY, "max": 5, "backoff": 0.01}
        plan = RunPlan(**given | {"agent": (agent(tmp_path, *turns),)} | values)
        return await drive(plan, settings, listen=run.heard.append, approve=approve)

    run.heard = []
    return run
