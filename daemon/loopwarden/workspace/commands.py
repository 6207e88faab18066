"""Runs a user's command with a time limit, and leaves nothing of it behind."""

import asyncio
import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from loopwarden.text import decode
from loopwarden.workspace.processes import inherited_environment

KEPT_BYTES = 512 * 1024
"""Of the output's head, and as much of its tail."""
TIMED_OUT, CANNOT_RUN, NOT_FOUND = 124, 126, 127
"""As ``timeout`` and the shell have them."""

_GRACE_SECONDS = 2.0


class CommandResult(Struct, frozen=True):
    exit_code: int
    """128 + N after signal N."""
    output: str
    """Standard output and standard error, merged."""
    timed_out: bool = False
    seconds: float = 0.0
    flooded: bool = False
    """It was ended for writing more than ``most_bytes``."""


async def run_command(
    command: str | Sequence[str],
    *,
    cwd: Path | str | None,
    timeout: float | None,
    env: Mapping[str, str] | None = None,
    stdin: bytes | None = None,
    most_bytes: int | None = None,
) -> CommandResult:
    """Text goes to the shell; a sequence is a program and its arguments. ``env`` adds to the environment.

    The command's whole process group is ended when it exits, times out, floods or is cancelled.
    """
    began = time.monotonic()
    arguments = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
    if not arguments:
        return CommandResult(NOT_FOUND, "the command is empty")
    starting = asyncio.create_task(
        asyncio.get_running_loop().subprocess_exec(
            lambda: _Run(most_bytes),
            *arguments,
            cwd=cwd,
            env={**inherited_environment(), **(env or {})},
            stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    )
    try:
        # Cancelled halfway, asyncio would kill the leader alone, and then wait for its children.
        transport, run = await asyncio.shield(starting)
    except asyncio.CancelledError:
        with contextlib.suppress(OSError, ValueError):
            await _end(*await starting)
        raise
    except (OSError, ValueError) as error:
        return _not_started(error, arguments[0])
    try:
        if isinstance(pipe := transport.get_pipe_transport(0), asyncio.WriteTransport):
            pipe.write(stdin or b"")
            pipe.write_eof()
        timed_out = not await _within(timeout, run.over)
    finally:
        await _end(transport, run)
    code = TIMED_OUT if timed_out or run.flooded else transport.get_returncode() or 0
    seconds = time.monotonic() - began
    return CommandResult(code if code >= 0 else 128 - code, run.text(), timed_out, seconds, run.flooded)


class _Run(asyncio.SubprocessProtocol):
    """A protocol, since asyncio's ``wait`` would also wait for any child that holds the pipe open."""

    def __init__(self, most_bytes: int | None) -> None:
        self.flooded = False
        self.over = asyncio.Event()
        self.exited = asyncio.Event()
        self.silent = asyncio.Event()
        self._output = bytearray()
        self._dropped = 0
        self._most_bytes = most_bytes

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._output += data
        if self._most_bytes is not None and self._dropped + len(self._output) > self._most_bytes:
            self.flooded = True
            self.over.set()
        if len(self._output) > 4 * KEPT_BYTES:
            self._trim()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.silent.set()

    def process_exited(self) -> None:
        self.exited.set()
        self.over.set()

    def text(self) -> str:
        self._trim()
        gap = f"\n[... {self._dropped} bytes left out ...]\n".encode() if self._dropped else b""
        return decode(bytes(self._output[:KEPT_BYTES] + gap + self._output[KEPT_BYTES:]))

    def _trim(self) -> None:
        self._dropped += max(0, len(self._output) - 2 * KEPT_BYTES)
        del self._output[KEPT_BYTES:-KEPT_BYTES]


async def _end(transport: asyncio.SubprocessTransport, run: _Run) -> None:
    try:
        _signal(transport.get_pid(), signal.SIGTERM)
        await _within(_GRACE_SECONDS, run.exited, run.silent)
    finally:
        _signal(transport.get_pid(), signal.SIGKILL)
        try:
            await _within(_GRACE_SECONDS, run.exited)
        finally:
            transport.close()


def _signal(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


async def _within(seconds: float | None, *events: asyncio.Event) -> bool:
    try:
        async with asyncio.timeout(seconds):
            for event in events:
                await event.wait()
    except TimeoutError:
        return False
    return True


def _not_started(error: OSError | ValueError, program: str) -> CommandResult:
    cause = f"{error.filename or program}: {error.strerror}" if isinstance(error, OSError) else str(error)
    code = NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN
    return CommandResult(code, f"cannot run the command: {cause}")
