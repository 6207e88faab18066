"""Finds the client's process above a hook, for clients whose payloads do not say how they were started."""

import os
import subprocess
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
    with suppress(OSError, ValueError, IndexError, subprocess.TimeoutExpired):
        return _from_proc(pid) if Path("/proc/self/stat").exists() else from_ps(pid)
    return None


def tell_terminal(pid: int, text: str) -> None:
    """Show a line where the process was started, if that was at a terminal."""
    if (process := describe(pid)) and process.terminal:
        with suppress(OSError):
            handle = os.open(process.terminal, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
            with os.fdopen(handle, "wb", buffering=0) as terminal:
                terminal.write(f"{text}\n".encode(errors="replace"))


def _from_proc(pid: int) -> Process:
    folder = Path(f"/proc/{pid}")
    parent = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])
    words = os.fsdecode((folder / "cmdline").read_bytes()).rstrip("\0").split("\0")
    source = str((folder / "fd/0").readlink())
    return Process(pid, parent, words, source if source.startswith(("/dev/pts/", "/dev/tty")) else None)


def from_ps(pid: int) -> Process:
    command = ["ps", "-ww", "-o", "ppid=", "-o", "tty=", "-o", "args=", "-p", str(pid)]
    listed = subprocess.run(command, capture_output=True, timeout=1, check=False).stdout
    parent, terminal, *words = os.fsdecode(listed).split()
    return Process(pid, int(parent), words, None if terminal.startswith("?") else f"/dev/{terminal}")
