"""Real processes in a scratch folder, and what the system says that they cost. Linux only."""

import hmac
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from loopwarden.locations import program
from tests.support.daemon import Daemon
from tests.support.redis_server import free_port
from tests.support.relay import listens
from tests.support.waiting import wait_for

SECRET = "only-for-benchmarks"
# An installed program has its bytecode, so a start is not timed with compiling it.
_LEFT_OUT = ("LOOP", "XDG_", "PYTHONDONTWRITEBYTECODE")


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder that is also the home, so that nobody's own settings or daemon take part."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what was started is ended
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_LEFT_OUT)}
    with (
        tempfile.TemporaryDirectory(prefix="loopwarden-") as folder,
        mock.patch.dict(os.environ, {**kept, "HOME": folder}, clear=True),
    ):
        yield Path(folder).resolve()


class Node(Daemon):
    """A daemon or a relay, which keeps its port across restarts."""

    def __init__(self, folder: Path, settings: str = "", command: str = "serve") -> None:
        super().__init__(folder, settings)
        self.name, self.port, self._command = folder.name, free_port(), command
        self.program, self.identity = program(), {}

    def start(self) -> "Node":
        command = [*self.program, self._command, "--listen", f"127.0.0.1:{self.port}"]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                command, env=self.env, stdout=subprocess.DEVNULL, stderr=log, **self.identity
            )
        wait_for(lambda: self.process.poll() is not None or self._answers(), timeout=600)
        assert self.process.poll() is None, f"{self.name} did not start:\n{self.log.read_text()}"
        return self

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def _answers(self) -> bool:
        return listens(self.port) if self._command == "relay" else self.client.running()

    def __enter__(self) -> "Node":
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()


def redis_table(url: str) -> str:
    return f'[redis]\nurl = "{url}"\n'


def signature(body: bytes) -> dict[str, str]:
    return {"X-Hub-Signature-256": "sha256=" + hmac.digest(SECRET.encode(), body, "sha256").hex()}


def cpu_seconds(pid: int) -> float:
    """Of all the process's living threads."""
    return (
        sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}").glob("task/*/schedstat")) / 1e9
    )


def megabytes(pid: int, figure: str = "VmRSS") -> float:
    """Resident now; or with VmHWM, at most so far."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{figure}:")) * 1024 / 1e6


def judged(target: str, figure: str, holds: bool) -> bool:
    print(f"{'ok    ' if holds else 'MISSED'}  {target}: {figure}", flush=True)
    return holds
