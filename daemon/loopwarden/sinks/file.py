"""Appends each message to a file."""

import asyncio
import os
import stat
from pathlib import Path

from loopwarden.model.notices import Notice
from loopwarden.settings.sinks import FileSinkSettings
from loopwarden.sinks import Message, NotDelivered, Sink, as_json, text_of


class FileSink(Sink[FileSinkSettings]):
    _writing: asyncio.Future[None] | None = None

    async def send(self, message: Message) -> None:
        path = self.settings.path
        if self._writing is not None and not self._writing.done():
            # A thread cannot be ended, so on a stuck disk each attempt would use up one more.
            raise NotDelivered(f"an earlier write to {path} has not returned", retry_after=0)
        content = as_json(message) if self.settings.format == "json" else text_of(message).encode()
        self._writing = asyncio.get_running_loop().run_in_executor(
            None, _append, path, content + b"\n", isinstance(message, Notice)
        )
        try:
            await asyncio.shield(self._writing)
        except OSError as error:
            raise NotDelivered(f"cannot write to {path}: {error.strerror}", retry_after=0) from None


def _append(path: Path, content: bytes, sync: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Opening a pipe that nobody reads must fail at once instead of blocking.
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600)
    with os.fdopen(descriptor, "wb") as file:
        os.set_blocking(descriptor, True)
        status = os.fstat(descriptor)
        regular = stat.S_ISREG(status.st_mode)
        file.write(b"\n" + content if regular and status.st_size and _ends_mid_line(path) else content)
        file.flush()
        if regular and sync:
            os.fsync(descriptor)


def _ends_mid_line(path: Path) -> bool:
    """A file ends in the middle of a line after a write that a full disk cut short."""
    try:
        with path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read(1) != b"\n"
    except OSError:
        return False
