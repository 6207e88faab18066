"""Lets the daemon know whether a run's process is alive, however that process ends.

The process holds a lock on a file that says how it ended. The kernel frees the lock even after `kill -9`,
and the daemon then reports that ending. This module is also the daemon's component that does so.
"""

import asyncio
import fcntl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from loopwarden.engine.runtime import Runtime
from loopwarden.model.events import Run

_POLL_SECONDS = 1.0


def start(runtime: Runtime) -> None:
    async def keep_watching() -> None:
        while True:
            await report_endings(runtime)
            await asyncio.sleep(_POLL_SECONDS)

    runtime.spawn("runs", keep_watching, vital=False)


@contextmanager
def leaving_word(state_dir: Path, ending: Run) -> Iterator[Callable[[Run | None], None]]:
    """The daemon gets ``ending`` once the block is left or the process is gone.

    The function that is yielded replaces that event. With None there is nothing left to report.
    """
    path = _folder(state_dir) / f"{ending.process}.json"
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with (draft := path.with_suffix(".new")).open("wb", buffering=0) as file:

        def leave(word: Run | None) -> None:
            if word is None:
                return path.unlink(missing_ok=True)
            with suppress(OSError):  # On a full disk, the earlier word stands.
                file.write(msgspec.json.encode(word) + b"\n")
            return None

        fcntl.flock(file, fcntl.LOCK_EX)
        leave(ending)
        draft.replace(path)  # The daemon must never see the file without its lock.
        yield leave


async def report_endings(runtime: Runtime) -> None:
    """Sends the last word of each process that has gone. Its id makes a second report a duplicate."""
    for path in _folder(runtime.settings.state_dir).glob("*.json"):
        try:
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                whole_lines = file.read().split(b"\n")[:-1]
        except (BlockingIOError, FileNotFoundError):
            continue
        with suppress(IndexError, msgspec.DecodeError):
            await runtime.engine.offer(msgspec.json.decode(whole_lines[-1], type=Run))
        path.unlink(missing_ok=True)


def _folder(state_dir: Path) -> Path:
    return state_dir / "driving"
