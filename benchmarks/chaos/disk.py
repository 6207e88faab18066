"""A disk that can be made full: a small tmpfs, or where nothing may be mounted, a limit on file size."""

import errno
import resource
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.stage import Node


class Disk:
    def __init__(self, folder: Path, megabytes: int) -> None:
        folder.mkdir()
        self.folder = folder
        mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "loopwarden-chaos", folder]
        self.mounted = subprocess.run(mount, capture_output=True).returncode == 0

    @contextmanager
    def full(self, daemon: Node) -> Iterator[None]:
        with self._filled(daemon) if self.mounted else _limited(daemon.process.pid):
            yield

    @contextmanager
    def _filled(self, daemon: Node) -> Iterator[None]:
        ballast = self.folder / "ballast"
        # SQLite writes over its old log, which would hide the full disk from a short run.
        with closing(sqlite3.connect(daemon.state_dir / "store.sqlite3", timeout=60)) as store:
            store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        _fill(ballast)
        try:
            yield
        finally:
            ballast.unlink()

    def __enter__(self) -> "Disk":
        return self

    def __exit__(self, *_: object) -> None:
        if self.mounted:
            subprocess.run(["umount", "--lazy", self.folder], check=True)


def _fill(path: Path) -> None:
    with path.open("ab", buffering=0) as file:
        try:
            while True:
                file.write(bytes(2**20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise


@contextmanager
def _limited(pid: int) -> Iterator[None]:
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)
