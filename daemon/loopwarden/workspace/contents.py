"""Reads and replaces the contents of a user's files."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from loopwarden.text import decode

ABSENT = "absent"
"""The digest of a file that does not exist."""
LARGEST_KEPT = 4 * 1024 * 1024
_LARGEST_HASHED = 64 * 1024 * 1024
PRIVATE = 0o600
ORDINARY = 0o666


class Content(NamedTuple):
    """A file's bytes, with the digest by which the watcher, ``track`` and the hooks all identify them."""

    digest: str
    data: bytes | None = None
    """None if the file is absent, or too large to keep."""

    @classmethod
    def of(cls, data: bytes) -> "Content":
        return cls(hashlib.sha256(data).hexdigest()[:32], data)

    @property
    def text(self) -> str | None:
        """The decoded content, or None if it is binary or was not kept. An absent file reads as empty."""
        if self.data is None:
            return "" if self.digest == ABSENT else None
        return None if "\0" in decode(self.data[:8192]) else decode(self.data)


def read_content(path: Path | str) -> Content | None:
    """Returns None if the path cannot be read or is not a regular file."""
    try:
        # Opening a named pipe or a device could block or have side effects.
        if not stat.S_ISREG((status := os.stat(path)).st_mode):  # noqa: PTH116
            return None
        if status.st_size > _LARGEST_HASHED:
            return Content(f"{status.st_size:x}-{status.st_mtime_ns:x}")
        with open(path, "rb") as file:  # noqa: PTH123
            if status.st_size > LARGEST_KEPT:
                return Content(hashlib.file_digest(file, "sha256").hexdigest()[:32])
            return Content.of(file.read())
    except (FileNotFoundError, NotADirectoryError):
        return Content(ABSENT)
    except (OSError, ValueError):
        return None


def digest_of(path: Path | str) -> str | None:
    """Returns ``ABSENT`` for a missing file, and None for one that cannot be read."""
    content = read_content(path)
    return content.digest if content else None


def read_end(path: Path | str, most_bytes: int) -> bytes | None:
    """Returns the end of a log, or None if the path cannot be read or is not a regular file."""
    try:
        if not stat.S_ISREG((status := os.stat(path)).st_mode):  # noqa: PTH116
            return None
        with open(path, "rb") as file:  # noqa: PTH123
            file.seek(max(0, status.st_size - most_bytes))
            return file.read(most_bytes)
    except (OSError, ValueError):
        return None


def status_of(path: Path) -> os.stat_result | None:
    """Returns None if the file is missing or cannot be reached."""
    try:
        return path.stat()
    except (OSError, ValueError):
        return None


@contextmanager
def replacing(file: Path, mode: int = ORDINARY) -> Iterator[BinaryIO]:
    """Opens a temporary file that replaces ``file`` atomically, unless the block raises."""
    draft = file.with_name(f".loopwarden-{os.urandom(6).hex()}.tmp")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as output:
            yield output
            output.flush()
            os.fsync(output.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(file: Path, data: bytes, mode: int = ORDINARY) -> None:
    """Replaces the file atomically. A new file gets ``mode``; an existing one keeps its mode and owner."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(file, mode) as draft:
        with suppress(FileNotFoundError):
            before = file.stat()
            os.fchmod(draft.fileno(), stat.S_IMODE(before.st_mode))
            with suppress(PermissionError):
                os.fchown(draft.fileno(), before.st_uid, before.st_gid)
        draft.write(data)
