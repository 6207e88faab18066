"""Finds the client's process above a hook, for clients whose payloads do not say how they were started."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_DEEPEST = 6


class Process(NamedTuple):
    pid: int
    parent: int
    words: list[str]
    terminal: str | None
    """The device that it reads from, if that is a terminal."""

    def arguments_of(self, program: str) -> list[str] | None:
        """None unless it is that program, run directly or by an interpreter such as Node."""
        for index, word in enumerate(self.words):
            if Path(word).name.lstrip(".").partition(".")[0] == program:
                return self.words[index + 1 :]
            if index and not word.startswith("-"):
                break
        return None


def nearest(program: str, pid: int) -> Process | None:
    """That process, or the first of its ancestors, that runs the program."""
    for _ in range(_DEEPEST):
        if pid <= 1 or (process := describe(pid)) is None:
            break
        if process.arguments_of(program) is not None:
            return process
        pid = process.parent
    return None


def describe(pid: int) -> Process | None:
    """Returns None if the process has ended or cannot be inspected."""
    import psutil  # A hook that runs without the daemon rarely needs this.

    with suppress(psutil.Error, OSError, ValueError):
        process = psutil.Process(pid)
        # psutil knows only the controlling terminal, which a process with piped input has too.
        source = str(Path(f"/proc/{pid}/fd/0").readlink()) if psutil.LINUX else process.terminal() or ""
        terminal = source if source.startswith(("/dev/pts/", "/dev/tty")) else None
        return Process(pid, process.ppid(), process.cmdline(), terminal)
    return None


def tell_terminal(pid: int, text: str) -> None:
    """Show a line where the process was started, if that was at a terminal."""
    if (process := describe(pid)) and process.terminal:
        with suppress(OSError):
            handle = os.open(process.terminal, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
            with os.fdopen(handle, "wb", buffering=0) as terminal:
                terminal.write(f"{text}\n".encode(errors="replace"))
