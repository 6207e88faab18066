"""Release 0.1.0 beside this checkout, and a way to time two sides in turn."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tests.released import old_release


class Run(NamedTuple):
    """Seconds on the clock, seconds of processor time (its workers' included), and what was printed."""

    wall: float
    processor: float
    output: bytes


def unpack(folder: Path) -> dict[str, str]:
    """Unpacks 0.1.0 into a new folder. Gives what to add to the environment so that `loopwarden` is 0.1.0."""
    folder.mkdir()
    return old_release.extract(folder) or sys.exit(f"this checkout lacks commit {old_release.COMMIT}")


def run(command: Sequence[object], env: Mapping[str, str] | None = None, exit_code: int = 0) -> Run:
    began = time.perf_counter()
    words = list(map(str, command))
    with subprocess.Popen(words, env={**os.environ, **(env or {})}, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != exit_code:
        sys.exit(f"{' '.join(words)} exited with {os.waitstatus_to_exitcode(status)}")
    return Run(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, output)


def in_turn(*sides: Callable[[], Run], rounds: int, warm_up: bool = True) -> list[Run]:
    """Gives each side's medians and its last output. The warm-up round writes the bytecode."""
    runs = [[side() for side in sides] for _ in range(rounds + warm_up)][warm_up:]
    return [
        Run(median(run.wall for run in side), median(run.processor for run in side), side[-1].output)
        for side in zip(*runs, strict=True)
    ]
