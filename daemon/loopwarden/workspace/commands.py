"""Runs a user's command with a time limit and without the daemon's secrets, and ends what it leaves behind.

A run's processes are also found by a tag in their environment. A process id may be reused after a crash, and
a process group misses a child that started its own.
"""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from loopwarden.text import decode

KEPT_BYTES = 512 * 1024
"""This much is kept from the start of the output, and as much from its end."""
TIMED_OUT, CANNOT_RUN, NOT_FOUND = 124, 126, 127
"""These are the exit codes that ``timeout`` and the shell use."""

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


class CommandResult(Struct, frozen=True):
    exit_code: int
    """A command that signal N killed has the code 128 + N."""
    output: str
    """Standard output and standard error, merged."""
    timed_out: bool = False
    seconds: float = 0.0
    flooded: bool = False
    """True if the command was ended for writing more than ``most_bytes``."""


async def run_command(
    command: str | Sequence[str],
    *,
    cwd: Path | str | None,
    timeout: float | None,
    env: Mapping[str, str] | None = None,
    stdin: bytes | None = None,
    most_bytes: int | None = None,
) -> CommandResult:
    """Runs a string in the shell, or a sequence as a program and its arguments.

    ``env`` adds to the environment. The command's whole process group is ended when it exits, times out,
    floods its output or is cancelled.
    """
    began = time.monotonic()
    arguments = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
    if not arguments:
        return CommandResult(NOT_FOUND, "the command is empty")
    starting = asyncio.create_task(
        asyncio.get_running_loop().subprocess_exec(
            lambda: _OutputCollector(most_bytes),
            *arguments,
            cwd=cwd,
            env={**inherited_environment(), **(env or {})},
            stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    )
    try:
        # If the start were cancelled, asyncio would kill only the leader and then wait for its children.
        transport, collector = await asyncio.shield(starting)
    except asyncio.CancelledError:
        with contextlib.suppress(OSError, ValueError):
            await _end_group(*await starting)
        raise
    except (OSError, ValueError) as error:
        cause = f"{error.filename or arguments[0]}: {error.strerror}" if isinstance(error, OSError) else error
        code = NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN
        return CommandResult(code, f"cannot run the command: {cause}")
    try:
        if isinstance(pipe := transport.get_pipe_transport(0), asyncio.WriteTransport):
            pipe.write(stdin or b"")
            pipe.write_eof()
        timed_out = not await _wait_for(timeout, collector.should_end)
    finally:
        await _end_group(transport, collector)
    code = TIMED_OUT if timed_out or collector.flooded else transport.get_returncode() or 0
    code = code if code >= 0 else 128 - code
    return CommandResult(code, collector.text(), timed_out, time.monotonic() - began, collector.flooded)


class _OutputCollector(asyncio.SubprocessProtocol):
    """Takes the place of asyncio's ``wait``, which also waits for any child that holds the pipe open."""

    def __init__(self, most_bytes: int | None) -> None:
        self.flooded = False
        self.should_end = asyncio.Event()
        self.exited = asyncio.Event()
        self.output_closed = asyncio.Event()
        self._output = bytearray()
        self._dropped = 0
        self._most_bytes = most_bytes

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._output += data
        if self._most_bytes is not None and self._dropped + len(self._output) > self._most_bytes:
            self.flooded = True
            self.should_end.set()
        if len(self._output) > 4 * KEPT_BYTES:
            self._trim()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.output_closed.set()

    def process_exited(self) -> None:
        self.exited.set()
        self.should_end.set()

    def text(self) -> str:
        self._trim()
        gap = f"\n[... {self._dropped} bytes left out ...]\n".encode() if self._dropped else b""
        return decode(bytes(self._output[:KEPT_BYTES] + gap + self._output[KEPT_BYTES:]))

    def _trim(self) -> None:
        self._dropped += max(0, len(self._output) - 2 * KEPT_BYTES)
        del self._output[KEPT_BYTES:-KEPT_BYTES]


async def _end_group(transport: asyncio.SubprocessTransport, collector: _OutputCollector) -> None:
    try:
        signal_groups([transport.get_pid()], signal.SIGTERM)
        await _wait_for(_GRACE_SECONDS, collector.exited, collector.output_closed)
    finally:
        signal_groups([transport.get_pid()], signal.SIGKILL)
        try:
            await _wait_for(_GRACE_SECONDS, collector.exited)
        finally:
            transport.close()


async def _wait_for(seconds: float | None, *events: asyncio.Event) -> bool:
    """Returns False if the time runs out before all the events are set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            for event in events:
                await event.wait()
        return True
    return False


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
