"""Finds and ends what a command started, by a mark in its environment.

A process id proves nothing after a crash, and a process group misses a child that made its own.
"""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

# Autostart drops variables with this prefix, so a daemon that a hook starts bears no mark.
TAG_VARIABLE = "LOOPWARDEN_LOOP_MARK"
_GRACE_SECONDS = 2.0
_PROCESSES = Path("/proc")


def with_group_leader(command: str | Sequence[str]) -> list[str]:
    """A shell heads the group, and keeps the mark even if the command clears its environment."""
    words = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    return ["/bin/sh", "-c", f'unset {" ".join(REDIRECTIONS)}; "$@"; exit $?', "sh", *words]


def end_tagged(mark: str) -> bool:
    """End the process group of everything that bears the mark. Gives whether there was any."""
    if not (groups := _groups(mark)):
        return False
    _signal(groups, signal.SIGTERM)
    _wait_until_gone(mark)
    _signal(groups | _groups(mark), signal.SIGKILL)
    _wait_until_gone(mark)
    return True


def _wait_until_gone(mark: str) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    while _groups(mark) and time.monotonic() < deadline:
        time.sleep(0.02)


def _signal(groups: set[int], number: int) -> None:
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


def _groups(mark: str) -> set[int]:
    entry = f"{TAG_VARIABLE}={mark}".encode()
    groups = set()
    for pid in _by_proc(entry) if (_PROCESSES / "self/environ").exists() else _by_ps(entry):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            groups.add(os.getpgid(pid))
    return groups - {0, 1, os.getpgrp()}


def _by_proc(entry: bytes) -> Iterator[int]:
    for process in _PROCESSES.iterdir():
        with contextlib.suppress(OSError):
            if process.name.isdecimal() and entry in (process / "environ").read_bytes().split(b"\0"):
                yield int(process.name)


def _by_ps(entry: bytes) -> Iterator[int]:
    """For macOS, whose `ps -E` adds the environment to the command."""
    listing = subprocess.run(["ps", "-AEww", "-o", "pid=,command="], capture_output=True, check=False).stdout
    for words in map(bytes.split, listing.splitlines()):
        if entry in words and words[0].isdigit():
            yield int(words[0])


_DAEMONS_OWN = re.compile(
    r"NOTIFY_SOCKET|CREDENTIALS_DIRECTORY|WATCHDOG_(USEC|PID)"
    r"|LOOPWARDEN_((REDIS|HTTP|WEBHOOKS|SINKS)(__.*)?|.*(SECRET|TOKEN|PASSWORD|KEY)(_FILE)?)",
    re.IGNORECASE,
)


def inherited_environment() -> dict[str, str]:
    """This process's environment, without the daemon's secrets and its line to systemd."""
    return {name: value for name, value in os.environ.items() if not _DAEMONS_OWN.fullmatch(name)}


REDIRECTIONS = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
)
"""Set inside a git hook, where they would point every command at that hook's repository."""
