"""Stores earlier contents of local files, for the text of an edit and for ``rollback``.

They stay in a database on this machine, so a team's Redis never gets a whole file. An error in that database
is only logged, and the edit is still judged.
"""

import asyncio
import contextlib
import logging
import sqlite3
import stat
import threading
import time
import zlib
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from loopwarden.workspace.contents import ABSENT, Content, read_content, status_of
from loopwarden.workspace.places import Location

log = logging.getLogger(__name__)

MOST_BYTES = 256 * 1024 * 1024
MOST_STEPS = 200_000
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA journal_size_limit = 4194304;
CREATE TABLE IF NOT EXISTS contents (digest TEXT PRIMARY KEY, used REAL, size INTEGER, data BLOB);
CREATE TABLE IF NOT EXISTS steps (loop TEXT, path TEXT, time REAL, digest TEXT, kind TEXT);
CREATE INDEX IF NOT EXISTS steps_of_a_file ON steps (loop, path);
"""


class FileSnapshot(NamedTuple):
    """A file just after an edit. The edit's event carries both fields, so that ``rollback`` can find it."""

    digest: str | None
    time: datetime


class VersionEntry(NamedTuple):
    loop: str
    path: str
    time: float
    digest: str
    kind: str
    """``before`` an edit, ``after`` one, or ``restored`` by a rollback."""
    checked_out: str | None = None
    """The commit or tree that git had checked out, so that a rollback can tell what git changed later."""
    mode: int | None = None


class Versions:
    """Any thread may call these methods. All but the two coroutines block."""

    def __init__(self, state_dir: Path) -> None:
        self._file = state_dir / "versions-1.db"
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._added = 0
        """The number of bytes stored since the last expiry."""

    async def before_edit(self, location: Location, path: Path | str) -> None:
        await asyncio.to_thread(self._record, location, path, "before")

    async def after_edit(self, location: Location, path: Path | str) -> FileSnapshot:
        return await asyncio.to_thread(self._record, location, path, "after")

    def keep(self, contents: Iterable[Content], steps: Iterable[VersionEntry] = ()) -> None:
        now, new = time.time(), []
        with self._database() as database:
            for digest, data in contents:
                known = database.execute("UPDATE contents SET used = ? WHERE digest = ?", (now, digest))
                if data is not None and not known.rowcount:
                    new.append((digest, data))
        # Compression is slow and hooks wait for the lock, so compress outside the lock.
        packed = {digest: zlib.compress(data, 1) for digest, data in new}
        with self._database() as database:
            rows = [(digest, now, len(data), data) for digest, data in packed.items()]
            database.executemany("INSERT OR IGNORE INTO contents VALUES (?, ?, ?, ?)", rows)
            database.executemany("INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?, ?)", steps)
            self._added += sum(map(len, packed.values()))
        if self._added > MOST_BYTES // 16:
            self.expire(0, MOST_BYTES)

    def content(self, digest: str) -> Content:
        """Returns a content whose ``data`` is None if the bytes were not kept."""
        if digest != ABSENT:
            with self._database() as database:
                for (packed,) in database.execute("SELECT data FROM contents WHERE digest = ?", (digest,)):
                    return Content(digest, zlib.decompress(packed))
        return Content(digest)

    def steps(self, loop: str, path: str) -> list[VersionEntry]:
        """Returns the history of one file, oldest first."""
        query = "SELECT * FROM steps WHERE loop = ? AND path = ? ORDER BY rowid"
        with self._database() as database:
            return [VersionEntry(*row) for row in database.execute(query, (loop, path))]
        return []

    def expire(self, before: float, most_bytes: int = MOST_BYTES) -> None:
        """Drops what was last used before that time, and then the oldest contents until the rest fits.

        Contents are grouped by the number of digits in their size, and the group that takes most room is
        trimmed first. A burst of images thus evicts older images, not the source file that ``rollback``
        needs.
        """
        self._added = 0
        if not self._file.exists():
            return
        with self._database() as database:
            database.execute(
                "DELETE FROM steps WHERE time < ? OR rowid <= (SELECT max(rowid) FROM steps) - ?",
                (before, MOST_STEPS),
            )
            database.execute(
                """WITH classed AS (
                       SELECT rowid AS id, used, size,
                         sum(size) OVER (PARTITION BY length(size) ORDER BY used DESC, rowid DESC) AS share
                       FROM contents
                   )
                   DELETE FROM contents WHERE rowid IN (SELECT id FROM (
                       SELECT id, used, sum(size) OVER (ORDER BY share, id DESC) AS total FROM classed
                   ) WHERE used < ? OR total > ?)""",
                (before, most_bytes),
            )

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _record(self, location: Location, path: Path | str, kind: str) -> FileSnapshot:
        now = datetime.now(UTC)
        if (content := read_content(location.root / path)) is None:
            return FileSnapshot(None, now)
        step = VersionEntry(location.loop, location.relative(path), now.timestamp(), content.digest, kind)
        checked_out = location.git.checked_out() if location.git else None
        mode = stat.S_IMODE(status.st_mode) if (status := status_of(location.root / path)) else None
        self.keep([content], [step._replace(checked_out=checked_out, mode=mode)])
        return FileSnapshot(content.digest, now)

    @contextlib.contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                connection = self._connection = self._connection or self._connect()
            except (sqlite3.Error, OSError) as error:
                self._handle_error(error)
                connection = sqlite3.connect(":memory:")
                _create_tables(connection)
            try:
                with connection:
                    yield connection
            except (sqlite3.Error, zlib.error) as error:
                self._handle_error(error)

    def _connect(self) -> sqlite3.Connection:
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._file.exists():
            self._file.touch(mode=0o600)
        connection = sqlite3.connect(self._file, check_same_thread=False)
        _create_tables(connection)
        return connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _handle_error(self, error: Exception) -> None:
        log.warning("cannot use %s, so `rollback` may not know a file's past: %s", self._file, error)
        self._disconnect()
        if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            with contextlib.suppress(OSError):
                self._file.replace(self._file.with_suffix(".damaged"))


def _create_tables(connection: sqlite3.Connection) -> None:
    """Also adds the columns that a database of release 0.1.0 lacks."""
    connection.executescript(_SCHEMA)
    columns = {name for _, name, *_ in connection.execute("PRAGMA table_info(steps)")}
    for name, kind in (("checked_out", "TEXT"), ("mode", "INTEGER")):
        if name not in columns:
            connection.execute(f"ALTER TABLE steps ADD COLUMN {name} {kind}")
