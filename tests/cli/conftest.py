import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from loopwarden.cli import main
from tests.support.daemon import Daemon


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch):
    """Runs a command in this process, which saves starting Python for each."""

    def run(*args, program=main.program):
        monkeypatch.setattr(sys, "argv", ["loopwarden", *map(str, args)])
        out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in range(2))
        with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
            main.run(program)
        return Result(ended.value.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())

    return run


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("daemon"), env={"HOME": str(tmp_path_factory.mktemp("home"))})
    yield daemon.start()
    daemon.stop()


@pytest.fixture
def project(shared_daemon, tmp_path, monkeypatch):
    """A folder of the test's own, as the current one, with a daemon running."""
    monkeypatch.setenv("LOOPWARDEN_CONFIG", str(shared_daemon.config))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cart.py").write_text("total = 41\n")
    return tmp_path
