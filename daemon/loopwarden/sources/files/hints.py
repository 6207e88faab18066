"""Listens for hints: the operating system's notifications that a path may have changed.

Each folder is watched separately, because a recursive inotify watch would also enter the ignored ones.
"""

import asyncio
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from watchfiles import Change
from watchfiles._rust_notify import RustNotify, WatchfilesRustInternalError

_QUIET_MS = 30
_LONGEST_BATCH_MS = 200


class HintBatch(NamedTuple):
    paths: frozenset[str] = frozenset()
    broken: bool = False
    """Hints were lost, and more will be lost until the folders are watched again."""


class HintListener:
    """``watchfiles.awatch`` is not used: it does not say when it is ready, and a scan must follow that."""

    def __init__(self) -> None:
        self.error: str | None = None
        """The reason why nothing is watched."""
        self.complete = False
        """True if every folder is watched."""
        self._notify: RustNotify | None = None
        self._folders: set[str] = set()
        self._stop = threading.Event()
        self._thread = ThreadPoolExecutor(1, "watch")

    async def watch(self, root: str, folders: list[str]) -> None:
        """A change that is made during this call gives no hint."""
        await asyncio.wrap_future(self._thread.submit(self._watch, root, folders))

    async def wait(self, seconds: float) -> HintBatch:
        if (notify := self._notify) is None:
            await asyncio.sleep(seconds)
            return HintBatch()
        return await asyncio.wrap_future(self._thread.submit(self._wait, notify, seconds))

    def close(self) -> None:
        self._stop.set()
        self._thread.submit(self._unwatch)
        self._thread.shutdown(wait=False)

    def _watch(self, root: str, folders: list[str]) -> None:
        self._unwatch()
        self._folders = set(folders)
        # FSEvents watches a whole tree for the price of one folder.
        recursive = sys.platform == "darwin"
        wanted = [each for each in folders if each == root or not (recursive and each.startswith(f"{root}/"))]
        usable = [each for each in wanted if _is_utf8(each)]
        for _ in range(5):
            readable = [each for each in usable if os.access(each, os.R_OK | os.X_OK)]
            try:
                self._notify = RustNotify(readable, False, False, 0, recursive, False)
            except (FileNotFoundError, PermissionError):
                continue  # A folder has just been removed.
            except (OSError, WatchfilesRustInternalError) as error:
                self.error = _explain(error, len(readable))
            else:
                self.error, self.complete = None, len(usable) == len(wanted)
            return

    def _unwatch(self) -> None:
        if self._notify is not None:
            self._notify.close()
        self._notify, self.complete = None, False

    def _wait(self, notify: RustNotify, seconds: float) -> HintBatch:
        try:
            batch = notify.watch(_LONGEST_BATCH_MS, _QUIET_MS, max(1, int(seconds * 1000)), self._stop)
        except (OSError, WatchfilesRustInternalError):
            return HintBatch(broken=True)  # A file name that is not UTF-8 causes this.
        if isinstance(batch, str):
            return HintBatch()
        # A folder that was deleted and made again may get its old inode back, but it has lost its watch.
        replaced = any(kind != Change.modified and path in self._folders for kind, path in batch)
        return HintBatch(frozenset(path for _, path in batch), replaced)


def _is_utf8(path: str) -> bool:
    return path.encode(errors="replace").decode() == path


def _explain(error: Exception, folders: int) -> str:
    if "limit" in str(error) or "No space left" in str(error):
        cure = "raise it with `sysctl fs.inotify.max_user_watches=524288`, or ignore more folders"
        return f"the inotify limit is too low for {folders} more folders; {cure}"
    if "Too many open files" in str(error):
        return "no inotify instance is left; raise the limit with `sysctl fs.inotify.max_user_instances=1024`"
    return f"the system cannot report changes ({error})"
