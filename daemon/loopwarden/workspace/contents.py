"""A file's content, and the one digest by which the watcher, ``track`` and the hooks all name it."""

import hashlib
import os
import stat
from pathlib import Path
from typing import NamedTuple

from loopwarden.text import decode

ABSENT = "absent"
"""The digest of a file that does not exist."""
LARGEST_KEPT = 4 * 1024 * 1024
_LARGEST_HASHED = 64 * 1024 * 1024


class Content(NamedTuple):
    digest: str
    data: bytes | None = None
    """None if the file is absent, or too large to keep."""

    @classmethod
    def of(cls, data: bytes) -> "Content":
        return cls(hashlib.sha256(data).hexdigest()[:32], data)

    @property
    def text(self) -> str | None:
        """None if it is not text. An absent file reads as empty."""
        if self.data is None:
            return "" if self.digest == ABSENT else None
        return None if "\0" in decode(self.data[:8192]) else decode(self.data)


def read_content(path: Path | str) -> Content | None:
    """None if it cannot be read, or is no regular file."""
    try:
        # Opening a named pipe or a device could block, or act.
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
    """``ABSENT`` for a missing file; None for one that cannot be read."""
    content = read_content(path)
    return content.digest if content else None


def read_end(path: Path | str, most_bytes: int) -> bytes | None:
    """The end of a log. None if it cannot be read, or is no regular file."""
    try:
        if not stat.S_ISREG((status := os.stat(path)).st_mode):  # noqa: PTH116
            return None
        with open(path, "rb") as file:  # noqa: PTH123
            file.seek(max(0, status.st_size - most_bytes))
            return file.read(most_bytes)
    except (OSError, ValueError):
        return None


def mode_of(path: Path) -> int | None:
    """The file's permissions; None if it is missing."""
    try:
        return stat.S_IMODE(path.stat().st_mode)
    except (OSError, ValueError):
        return None
