"""What loopwarden adds to one iteration of a driven loop, in a repository of 10,000 files.

Usage: python benchmarks/driver.py [FILES]

An iteration is timed from one checkpoint to the next, against a daemon on SQLite. The agent and check are
timed on their own and taken off. `git status` in that repository is the yardstick for the machine.
Exits 1 if the median addition is 0.5 s or more.
"""

import asyncio
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from loopwarden import locations
from loopwarden.client import Client
from loopwarden.driver.drive import drive
from loopwarden.driver.model import CheckpointReached, Progress, RunPlan, Score
from loopwarden.settings import Settings

LIMIT_SECONDS = 0.5
ITERATIONS = 15
AGENT = "for file in part1/f1.py part2/f2.py count; do echo 'x = 1' >>$file; done"
CHECK = "echo score $(wc -l <count)"


def make_repository(folder: Path, files: int) -> None:
    for number in range(files):
        file = folder / f"part{number % 200}" / f"f{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number}\n" * 200)
    (folder / "count").touch()
    commit = "git -c user.name=bench -c user.email=bench@localhost -c gc.auto=0 commit -qm first"
    subprocess.run(f"git init -q && git add -A && {commit}", shell=True, cwd=folder, check=True)


def alone(command: str, folder: Path) -> float:
    times = []
    for _ in range(ITERATIONS):
        began = time.perf_counter()
        subprocess.run(command, shell=True, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - began)
    return median(times)


def driven(folder: Path, state: Path) -> tuple[float, list[float]]:
    """The seconds up to the baseline, and those of each iteration."""
    moments = [time.perf_counter()]

    def listen(progress: Progress) -> None:
        if isinstance(progress, CheckpointReached):
            moments.append(time.perf_counter())

    score = Score(pattern=r"score +(\d+)", threshold=ITERATIONS)
    plan = RunPlan(
        folder=folder, goal="Count", check=CHECK, agent=("sh", "-c", AGENT), max=ITERATIONS, score=score
    )
    result = asyncio.run(drive(plan, Settings(state_dir=state), listen=listen))
    if (result.verdict, result.iterations) != ("done", ITERATIONS):
        sys.exit(f"the run went wrong: {result.summary}")
    start, *iterations = (later - earlier for earlier, later in itertools.pairwise(moments))
    return start, iterations


def main() -> int:
    files = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    with tempfile.TemporaryDirectory() as scratch:
        folder, state = Path(scratch, "shop"), Path(scratch, "state")
        for name in [name for name in os.environ if name.startswith(("LOOPWARDEN_", "XDG_", "GIT_"))]:
            del os.environ[name]
        os.environ.update(HOME=scratch, LOOPWARDEN_STATE_DIR=str(state))
        make_repository(folder, files)
        try:
            Client(state).get("/v1/daemon")
            start, iterations = driven(folder, state)
        finally:
            subprocess.run([*locations.program(), "shutdown"], check=False, stdout=subprocess.DEVNULL)
        own, status = alone(AGENT, folder) + alone(CHECK, folder), alone("git status --porcelain", folder)
    added = median(iterations) - own
    print(f"{files} files, {ITERATIONS} iterations")
    print(f"added to an iteration   median {added:.3f} s, most {max(iterations) - own:.3f} s")
    print(f"git status              {status:.3f} s (the median is {added / status:.1f} times that)")
    print(f"worktree and baseline   {start:.2f} s, once")
    return int(added >= LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
