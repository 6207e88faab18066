"""Keeps the state folder private, and in the hands of one daemon at a time."""

import fcntl
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import IO

from loopwarden.errors import BadSettings, CannotWrite, Unreachable, explaining_os_errors

# A command that only looks at the lock holds it for an instant.
_LOCK_WAIT_SECONDS = 0.3


def make_private(folder: Path) -> None:
    with explaining_os_errors(f"state_dir: cannot use {folder}", BadSettings):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.stat().st_uid != os.geteuid():
            raise PermissionError(0, "it belongs to another user")
        folder.chmod(0o700)


@contextmanager
def lock_state_folder(state_dir: Path) -> Iterator[Callable[[], bool]]:
    """Yields a function that says if the lock file is still there. If it is not, another daemon can start."""
    make_private(state_dir)
    path = state_dir / "daemon.lock"
    with path.open("a") as lock:
        if not _try_lock(lock):
            raise Unreachable(f"a daemon is already running for {state_dir}; `loopwarden shutdown` ends it")
        yield lambda: _is_still_at(lock, path)


def _is_still_at(lock: IO[str], path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(lock.fileno()), path.stat())
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return True  # A fault that may pass is no reason to stop.


def _try_lock(lock: IO[str]) -> bool:
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(0.02)
    return False


def site_name(state_dir: Path) -> str:
    """The name includes the machine's, so daemons differ even if their home folder is copied or shared."""
    machine = socket.gethostname().partition(".")[0]
    return f"{machine}-{sha256(_stored_random_value(state_dir / 'site').encode()).hexdigest()[:8]}"


def relay_name(listen: str) -> str:
    """A relay has no state folder, so its port distinguishes it from others on the machine."""
    return f"relay-{socket.gethostname().partition('.')[0]}-{listen.rpartition(':')[2]}"


def access_token(state_dir: Path) -> str:
    return _stored_random_value(state_dir / "token")


def _stored_random_value(path: Path) -> str:
    """Returns the random value in that file, which is written on first use."""
    if not (path.exists() and path.stat().st_size):
        with explaining_os_errors(f"cannot write {path}", CannotWrite):
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(32) + "\n")
    return path.read_text().strip()
