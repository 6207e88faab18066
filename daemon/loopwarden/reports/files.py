"""Reports as files: each is written once, whole, and removed when it is old."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from loopwarden.errors import CannotWrite


def write_once(path: Path, text: str) -> None:
    """Of two writers the first wins, and a reader never sees half a file."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".") as draft:
            draft.write(text.encode(errors="replace"))
            draft.flush()
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                path.hardlink_to(draft.name)
    except OSError as error:
        raise CannotWrite(f"cannot write the report {path}: {error.strerror}") from None


def older_than(folder: Path, horizon: float) -> list[Path]:
    old = []
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):
            if path.is_file() and path.stat().st_mtime < horizon:
                old.append(path)
    return old
