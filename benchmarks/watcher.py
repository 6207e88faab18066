"""How soon a watch on a worktree of 100,000 files, 90% of them ignored, is ready, and a save in it judged.

Usage: python benchmarks/watcher.py [FILES]

It runs against a daemon on SQLite. `git status` in that worktree is the yardstick for the machine.
Exits 1 if the watch takes 3 s or more to be ready, or the slowest of 20 saves 0.5 s or more.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from loopwarden import locations
from loopwarden.client import Client

READY_LIMIT, SAVE_LIMIT = 3.0, 0.5


def make_worktree(root: Path, files: int) -> None:
    for number in range(files // 10):
        folder = root / ("build" if number % 10 else "src") / f"group{number // 1000}" / f"part{number}"
        folder.mkdir(parents=True)
        for index in range(10):
            (folder / f"f{index}.py").write_text("" if number % 10 else f"value = {index}\n" * 50)
    (root / ".gitignore").write_text("build/\n*.log\n")
    commit = "git -c user.name=bench -c user.email=bench@localhost -c gc.auto=0 commit -qm first"
    subprocess.run(f"git init -q && git add -A && {commit}", shell=True, cwd=root, check=True)


def seconds_until(condition: Callable[[], object]) -> float:
    began = time.perf_counter()
    while not condition():
        if time.perf_counter() - began > 60:
            sys.exit("the daemon did not get there within 60 s")
        time.sleep(0.005)
    return time.perf_counter() - began


def measure(client: Client, root: Path) -> tuple[float, list[float]]:
    def judged() -> int:
        return sum(each["type"] == "edit" for each in client.lines("/v1/outcomes", format="jsonl"))

    ready = seconds_until(lambda: client.post("/v1/watches", {"path": str(root)})["ready"])
    saves: list[float] = []
    for file in sorted(root.glob("src/*/*/f0.py"))[:20]:
        file.write_text("value = 'changed'\n")
        saves.append(seconds_until(lambda: judged() > len(saves)))
    return ready, saves


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root, state, config = (Path(scratch).resolve() / name for name in ("shop", "state", "config.toml"))
        make_worktree(root, int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
        status = seconds_until(lambda: subprocess.check_output(["git", "status"], cwd=root))
        config.touch()
        env = {name: value for name, value in os.environ.items() if not name.startswith("LOOPWARDEN_")}
        env |= {"HOME": scratch, "LOOPWARDEN_STATE_DIR": str(state), "LOOPWARDEN_CONFIG": str(config)}
        with subprocess.Popen([*locations.program(), "serve"], env=env, stdout=subprocess.DEVNULL) as daemon:
            try:
                client = Client(state, autostart=False)
                seconds_until(client.running)
                ready, saves = measure(client, root)
            finally:
                daemon.terminate()
    print(f"ready in {ready:.2f} s, {ready / status:.1f} times `git status` ({status:.2f} s)")
    print(f"a save is judged in {median(saves):.3f} s (median), {max(saves):.3f} s at worst")
    sys.exit(ready >= READY_LIMIT or max(saves) >= SAVE_LIMIT)


if __name__ == "__main__":
    main()
