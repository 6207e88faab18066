"""The demo's daemon and project, in a folder that is removed afterwards."""

import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit

from loopwarden import locations
from loopwarden.client import Client, Json
from loopwarden.errors import Unreachable

_PATIENCE_SECONDS = 60
CART = "def total(prices):\n    return {}\n"
_TEST = """import unittest

from cart import total


class CartTest(unittest.TestCase):
    def test_total_is_whole(self):
        self.assertIsInstance(total([20, 22]), int)

    def test_total(self):
        self.assertEqual(total([20, 22]), 42)
"""
CHECK = [sys.executable, "-B", "-m", "unittest"]


class DemoProject:
    def __init__(self, folder: Path, show: Callable[[Json], None]) -> None:
        self.project = folder / "shop"
        self.secret = secrets.token_hex(16)
        self.client = Client(folder / "state", autostart=False)
        self._folder = folder
        self._show = show
        self._shown = 0
        self._settings: dict[str, Any] = {
            "state_dir": str(self.client.state_dir),
            "http": {"listen": "127.0.0.1:0"},
            "watch": [{"path": str(self.project)}],
            "webhooks": {"demo": {"provider": "github", "secret": self.secret}},
        }
        self.project.mkdir()
        (self.project / "cart.py").write_text(CART.format("sum(prices) - 1"))
        (self.project / "test_cart.py").write_text(_TEST)
        self._daemon = self._start()

    def schedule(self, name: str, every: str) -> None:
        timing = {"every": every, "path": str(self.project), "check": shlex.join(CHECK)}
        self._settings["schedules"] = {name: timing}
        self._write_settings()
        self._daemon.send_signal(signal.SIGHUP)

    def another_project(self, name: str) -> Path:
        """A folder with the same failing test, which the file watcher does not look at."""
        return Path(shutil.copytree(self.project, self._folder / name))

    @contextmanager
    def until_judged(self) -> Iterator[None]:
        """Wait afterwards for the outcome of what was done inside."""
        before = len(self._outcomes())
        yield
        self.wait_for(lambda: len(self._outcomes()) > before)

    def notices(self) -> list[Json]:
        """All so far. Those that are new are shown."""
        notices: list[Json] = self.client.get("/v1/notices")["notices"]
        for notice in notices[self._shown :]:
            self._show(notice)
        self._shown = len(notices)
        return notices

    def wait_for(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if self._daemon.poll() is not None or time.monotonic() > deadline:
                log = (self._folder / "daemon.log").read_text(errors="replace")
                raise Unreachable(f"the demo's daemon does not answer; it logged:\n{log}")
            time.sleep(0.05)

    def close(self) -> None:
        self._daemon.terminate()
        self._daemon.wait()

    def _outcomes(self) -> list[Json]:
        outcomes: list[Json] = self.client.get("/v1/outcomes")["outcomes"]
        return outcomes

    def _write_settings(self) -> None:
        (self._folder / "config.toml").write_text(tomlkit.dumps(self._settings), encoding="utf-8")

    def _start(self) -> subprocess.Popen[bytes]:
        self._write_settings()
        # The user's own settings must not lead it to their Redis or their sinks.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("LOOP")}
        command = [*locations.program(), "serve", "--config", str(self._folder / "config.toml")]
        with (self._folder / "daemon.log").open("wb") as log:
            return subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )


@contextmanager
def staged(show: Callable[[Json], None]) -> Iterator[DemoProject]:
    with tempfile.TemporaryDirectory(prefix="loopwarden-") as folder:
        stage = DemoProject(Path(folder), show)
        try:
            stage.wait_for(stage.client.running)
            stage.wait_for(
                lambda: all(watch["ready"] for watch in stage.client.get("/v1/watches")["watches"])
            )
            yield stage
        finally:
            stage.close()
