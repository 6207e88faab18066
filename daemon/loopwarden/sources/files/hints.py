"""The operating system's word that something in a folder may have changed.

Each folder is watched by itself, because a recursive inotify watch would also enter the ignored ones.
"""

import asyncio
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from watchfiles import Change
from watchfiles._rust_notify import RustNotify, WatchfilesRustInternalError

T = TypeVar("T")
_QUIET_MS = 30
_LONGEST_BATCH_MS = 200


class Hinted(NamedTuple):
    paths: frozenset[str] = frozenset()
    broken: bool = False
    """Hints were lost, and more will be until the folders are watched anew."""


class Hints:
    """``watchfiles.awatch`` does not say when it has begun to watch, and a scan must follow that."""

    def __init__(self) -> None:
        self.trouble: str | None = None
        """Why nothing is watched."""
        self.complete = False
        """Whether every folder is watched."""
        self._notify: RustNotify | None = None
        self._folders: set[str] = set()
        self._stop = threading.Event()
        self._thread = ThreadPoolExecutor(1, "watch")

    async def watch(self, root: str, folders: list[str]) -> None:
        """Changes that are made during this call are not hinted at."""
        await self._in_thread(lambda: self._watch(root, folders))

    async def wait(self, seconds: float) -> Hinted:
        if (notify := self._notify) is None:
            await asyncio.sleep(seconds)
            return Hinted()
        return await self._in_thread(lambda: self._wait(notify, seconds))

    def close(self) -> None:
        self._stop.set()
        self._thread.submit(self._unwatch)
        self._thread.shutdown(wait=False)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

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
                continue  # a folder went away just now
            except (OSError, WatchfilesRustInternalError) as error:
                self.trouble = _explain(error, len(readable))
            else:
                self.trouble, self.complete = None, len(usable) == len(wanted)
            return

    def _unwatch(self) -> None:
        if self._notify is not None:
            self._notify.close()
        self._notify, self.complete = None, False

    def _wait(self, notify: RustNotify, seconds: float) -> Hinted:
        try:
            batch = notify.watch(_LONGEST_BATCH_MS, _QUIET_MS, max(1, int(seconds * 1000)), self._stop)
        except (OSError, WatchfilesRustInternalError):
            return Hinted(broken=True)  # a name that is not UTF-8 does this
        if isinstance(batch, str):
            return Hinted()
        # A folder that was made anew can have its old inode, but not its old watch.
        replaced = any(kind != Change.modified and path in self._folders for kind, path in batch)
        return Hinted(frozenset(path for _, path in batch), replaced)


def _is_utf8(path: str) -> bool:
    return path.encode(errors="replace").decode() == path


def _explain(error: Exception, folders: int) -> str:
    if "limit" in str(error) or "No space left" in str(error):
        cure = "raise it with `sysctl fs.inotify.max_user_watches=524288`, or ignore more folders"
        return f"the inotify limit is too low for {folders} more folders; {cure}"
    if "Too many open files" in str(error):
        return "no inotify instance is left; raise the limit with `sysctl fs.inotify.max_user_instances=1024`"
    return f"the system cannot report changes ({error})"
