"""Runs transactions on the SQLite file, and turns its faults into the errors of a store."""

import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from loopwarden.errors import explaining_os_errors
from loopwarden.store.protocol import FORMAT, StoreDamaged, StoreDown, check_format

_BUSY_MILLISECONDS = 5000
_PRAGMAS = """
    PRAGMA journal_size_limit = 8388608;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -8192;
"""
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_LOG_MAGIC = b"\x37\x7f\x06"
_RESTORE = "bring a backup back with `loopwarden import FILE`, or go on with an empty store."


class Database:
    """Opens the file when it is first needed, and tries again after a failure. Only one thread may use it.

    SQLite goes on writing to a file that was deleted or overwritten, and all of that is lost at the next
    start. So every use first checks the files, and nothing is accepted once damage is found.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._inodes: dict[str, int] = {}
        """The inodes of the open file and of its write-ahead log, by path."""
        self._file_state = (0, 0)
        """The file's size and time of change when its last use ended."""
        self._log = ""
        self._log_size = 0
        """The log's size when the last use ended."""
        self._data_version = 0
        """SQLite changes it when another connection commits, or empties the log."""
        self._damage: str | None = None

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection, self._file_state, self._log_size = None, (0, 0), 0

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Everything that is read inside shows one instant, and delays no writer."""
        with self._connected() as db, db:
            db.execute("BEGIN")
            yield db

    @contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[sqlite3.Connection]:
        """A write that is not ``durable`` survives a crash of the process, but a power cut may undo it."""
        with self._connected() as db, db:
            db.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
            db.execute("BEGIN IMMEDIATE")
            if read_format(db, self.path) < FORMAT:
                db.execute(f"PRAGMA user_version = {FORMAT}")  # This is part of the transaction.
            yield db

    def compact(self) -> None:
        """Gives free pages back, and empties the log, which still holds the text of deleted entries."""
        with self._connected() as db:
            # If another process uses the file, the next call does this work. Waiting would delay events.
            db.execute("PRAGMA busy_timeout = 0")
            try:
                db.executescript("PRAGMA incremental_vacuum(5000); PRAGMA wal_checkpoint(TRUNCATE);")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
            finally:
                db.execute(f"PRAGMA busy_timeout = {_BUSY_MILLISECONDS}")

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        if self._damage is not None:
            raise self._damaged(self._damage)
        try:
            if self._connection is None:
                self._connection = _open(self.path)
                # SQLite puts its log beside the file that a link leads to.
                self._log = f"{self.path.resolve()}-wal"
                self._data_version = _data_version(self._connection)
                files = (str(self.path), self._log)
                self._inodes = {file: status.st_ino for file in files if (status := _stat(file))}
            else:
                self._verify(self._connection)
            changes = self._connection.total_changes
            yield self._connection
            self._file_state, self._log_size = self._stat_files(self._connection)
            # A log that was emptied during this use has grown again, with a hole where its start was.
            if self._log_size and self._connection.total_changes != changes and _lacks_header(self._log):
                raise self._damaged("its write-ahead log was emptied or overwritten")
        except (sqlite3.ProgrammingError, sqlite3.IntegrityError):
            raise
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE:
                raise self._damaged(str(error)) from error
            cause = "its disk is full" if _is_disk_full(self.path.parent) else error
            raise StoreDown(f"The store {self.path} cannot be used: {cause}") from error

    def _stat_files(self, db: sqlite3.Connection) -> tuple[tuple[int, int], int]:
        """Returns the file's size and time of change, and the log's size.

        Raises if the files on disk are no longer the ones that are open.
        """
        found = {file: _stat(file) for file in self._inodes}
        for file, status in found.items():
            if status is None or status.st_ino != self._inodes[file]:
                raise StoreDamaged(
                    f"The store's file {file} was deleted, moved or replaced, so nothing more is accepted",
                    f"If it was moved, move it back. Otherwise run `loopwarden shutdown`, and {_RESTORE}",
                )
        main = found.get(str(self.path))
        size, changed = (main.st_size, main.st_mtime_ns) if main else (0, 0)
        if size < self._file_state[0]:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            (needed,) = db.execute(query).fetchone()
            if size < max(needed, 1):
                raise self._damaged("the file was cut short")
        log = found.get(self._log)
        return (size, changed), log.st_size if log else 0

    def _verify(self, db: sqlite3.Connection) -> None:
        """Checks the whole file for damage, but only if another program has written to it."""
        main, log_size = self._stat_files(db)
        if log_size < self._log_size:
            self._verify_shorter_log(db)
        elif main == self._file_state:
            return
        db.execute("PRAGMA shrink_memory")  # Cached pages would hide the damage.
        if db.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
            raise self._damaged("another program has overwritten a part of the file")
        self._file_state, self._log_size = self._stat_files(db)

    def _verify_shorter_log(self, db: sqlite3.Connection) -> None:
        """Another connection may shorten the log, once it has moved what the log held into the file."""
        before = self._data_version
        try:
            with db:
                db.execute("BEGIN IMMEDIATE")  # This waits until that connection has finished.
                self._data_version = _data_version(db)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_IOERR_SHORT_READ:
                raise
        if self._data_version == before:
            raise self._damaged("its write-ahead log was cut short")

    def _damaged(self, damage: str) -> StoreDamaged:
        self._damage = damage
        return StoreDamaged(
            f"The store {self.path} is damaged ({damage}), so nothing more is accepted",
            f"Run `loopwarden shutdown`, and move {self.path.name} aside with its -wal and -shm files. "
            f"Then {_RESTORE}",
        )


def _stat(file: str) -> os.stat_result | None:
    try:
        return os.stat(file)  # noqa: PTH116 (this runs for every call to the store)
    except OSError:
        return None


def _lacks_header(log: str) -> bool:
    """SQLite holds no lock on the log, so it is safe to open and close."""
    try:
        with open(log, "rb", buffering=0) as file:  # noqa: PTH123 (this runs for every write)
            return file.read(len(_LOG_MAGIC)) not in (_LOG_MAGIC, b"")
    except OSError:
        return False


def _data_version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA data_version").fetchone()[0])


def _is_disk_full(folder: Path) -> bool:
    """For some of its files, SQLite calls a full disk an I/O error."""
    try:
        return shutil.disk_usage(folder).free == 0
    except OSError:
        return False


def _open(path: Path) -> sqlite3.Connection:
    _create_private(path)
    db = sqlite3.connect(path, isolation_level=None, timeout=_BUSY_MILLISECONDS / 1000)
    try:
        is_new = read_format(db, path) == 0
        if is_new:
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        _enable_wal(db)
        db.executescript(_PRAGMAS)
        if is_new:
            _create_tables(db, path)
    except BaseException:
        db.close()
        raise
    return db


def _create_private(path: Path) -> None:
    """SQLite gives its log and its index the mode of the main file."""
    with explaining_os_errors(f"The store {path} cannot be made", StoreDown):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Closing any descriptor of a file drops this process's locks on it, so never open one in use.
        if not path.exists():
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


def _enable_wal(db: sqlite3.Connection) -> None:
    """This statement ignores the busy timeout, so it is repeated while another process creates the file."""
    deadline = time.monotonic() + _BUSY_MILLISECONDS / 1000
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return


def _create_tables(db: sqlite3.Connection, path: Path) -> None:
    schema = files(__package__).joinpath("schema.sql").read_text()
    try:
        db.executescript(f"BEGIN IMMEDIATE; {schema} PRAGMA user_version = {FORMAT}; COMMIT;")
    except sqlite3.OperationalError:
        db.rollback()
        if read_format(db, path) == 0:  # Otherwise another process made them first.
            raise


def read_format(db: sqlite3.Connection, path: Path) -> int:
    """Returns 0 for a file that has no tables yet, and raises NewerFormat for one that is too new."""
    found = int(db.execute("PRAGMA user_version").fetchone()[0])
    check_format(found, f"The store {path}")
    return found
