"""Controls what child processes inherit, so that they hold no secret and can be found and ended later.

A run's processes are found by a tag in their environment. A process id may be reused after a crash, and a
process group misses a child that started its own.
"""

import contextlib
import os
import re
import signal
import time
from collections.abc import Iterable

# Autostart drops variables with this prefix, so a daemon that a hook starts carries no tag.
TAG_VARIABLE = "LOOPWARDEN_LOOP_MARK"
GIT_LOCATION_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
)
"""Git sets these inside its hooks, where they would point every git command at the hook's repository."""

_GRACE_SECONDS = 2.0
_DAEMON_ONLY = re.compile(
    r"NOTIFY_SOCKET|CREDENTIALS_DIRECTORY|WATCHDOG_(USEC|PID)"
    r"|LOOPWARDEN_((REDIS|HTTP|WEBHOOKS|SINKS)(__.*)?|.*(SECRET|TOKEN|PASSWORD|KEY)(_FILE)?)",
    re.IGNORECASE,
)


def inherited_environment() -> dict[str, str]:
    """This process's environment, without the daemon's secrets and systemd's variables."""
    return {name: value for name, value in os.environ.items() if not _DAEMON_ONLY.fullmatch(name)}


def with_group_leader(command: str | Iterable[str]) -> list[str]:
    """Wraps the command in a shell, which keeps the tag even if the command clears its own environment."""
    words = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    return ["/bin/sh", "-c", f'unset {" ".join(GIT_LOCATION_VARIABLES)}; "$@"; exit $?', "sh", *words]


def end_tagged(tag: str) -> bool:
    """Ends the process group of every process with this tag. Returns whether there was any."""
    if not (groups := _tagged_groups(tag)):
        return False
    signal_groups(groups, signal.SIGTERM)
    _wait_until_gone(tag)
    signal_groups(groups | _tagged_groups(tag), signal.SIGKILL)
    _wait_until_gone(tag)
    return True


def signal_groups(groups: Iterable[int], number: int) -> None:
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


def _wait_until_gone(tag: str) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    while _tagged_groups(tag) and time.monotonic() < deadline:
        time.sleep(0.02)


def _tagged_groups(tag: str) -> set[int]:
    import psutil  # Most importers of this module never look for a process.

    groups = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if psutil.Process(pid).environ().get(TAG_VARIABLE) == tag:
                groups.add(os.getpgid(pid))
    return groups - {0, 1, os.getpgrp()}
