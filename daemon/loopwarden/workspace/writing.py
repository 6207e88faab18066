"""Replaces a file by rename, so that no reader and no crash meets half of it."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PRIVATE = 0o600
ORDINARY = 0o666


@contextmanager
def replacing(file: Path, mode: int = ORDINARY) -> Iterator[BinaryIO]:
    """A draft that takes the file's place if the block ends well, and is removed if not."""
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
    """``mode`` is for a new file. One that exists keeps its own, and its owner."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(file, mode) as draft:
        with suppress(FileNotFoundError):
            before = file.stat()
            os.fchmod(draft.fileno(), stat.S_IMODE(before.st_mode))
            with suppress(PermissionError):
                os.fchown(draft.fileno(), before.st_uid, before.st_gid)
        draft.write(data)
