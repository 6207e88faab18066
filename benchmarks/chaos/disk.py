"""A disk that can be made full: a small tmpfs, or where nothing may be mounted, a limit on file size."""

import errno
import resource
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

from benchmarks.stage import Node

_LARGEST_FILE = resource.getrlimit(resource.RLIMIT_FSIZE)


class Disk:
    def __init__(self, folder: Path, megabytes: int) -> None:
        folder.mkdir()
        self.folder = folder
        mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "loopwarden-chaos", folder]
        self.mounted = subprocess.run(mount, capture_output=True).returncode == 0

    def fill(self, daemon: Node) -> None:
        if not self.mounted:
            resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (0, _LARGEST_FILE[1]))
            return
        # SQLite writes over its old log, which would hide the full disk for a while.
        with closing(sqlite3.connect(daemon.state_dir / "store.sqlite3")) as store, suppress(sqlite3.Error):
            store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        _fill(self.folder / "ballast")

    def free(self, daemon: Node) -> None:
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, _LARGEST_FILE)
        (self.folder / "ballast").unlink(missing_ok=True)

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
