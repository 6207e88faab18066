"""The memory of `audit` on a gigabyte of transcripts: python -m benchmarks.audit [MEGABYTES]"""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import psutil

from benchmarks.stage import judged, scratch
from loopwarden.locations import program
from tests.support.transcripts import CLAIM, GREEN, START, Claude

MOST_MEGABYTES = 200
SOURCE = Path(__file__).with_name("workload.py").read_text()


def task(number: int, session: str) -> str:
    """Ten calls, of about the size that real ones have: reads, edits, a failing run and a passing one."""
    agent = Claude(START + timedelta(minutes=number), session).prompt(f"Do task {number}.")
    for part in range(6):
        path, text = f"src/part_{number}_{part}.py", SOURCE.replace(" = ", f"_{number}_{part} = ")
        agent.call("Read", {"file_path": path}, text, {"file": {"content": text}})
    return (
        agent.rounds(1, number).edit("total = 0", f"total = {number}").run("pytest", GREEN).say(CLAIM).text()
    )


def write_tasks(folder: Path, size: int, tasks_a_file: int) -> int:
    written = number = 0
    while written < size:
        name = str(number // tasks_a_file)
        with (folder / f"{name}.jsonl").open("a") as file:
            written += file.write(task(number, name))
        number += 1
    return 10 * number


def write_huge_lines(folder: Path, size: int) -> int:
    """Four commands, each of which printed a quarter of it."""
    megabyte = json.dumps('a "line" of the log 😀\n' * 37_000, ensure_ascii=False)[1:-1].encode()
    with (folder / "huge.jsonl").open("wb") as file:
        for number in range(4):
            before, after = Claude().run(f"cat {number}.log", "OUTPUT", 1).text().encode().split(b"OUTPUT")
            file.writelines([before, *[megabyte] * (size // 4 // len(megabyte) + 1), after])
    return 4


def peak_with_workers(pid: int) -> float:
    """Megabytes, with each shared page counted once. It is sampled until the process has been collected."""
    peak = 0
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while True:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children())))
            time.sleep(0.1)
            process.status()
    return peak / 1e6


def measure(title: str, folder: Path, calls: int) -> bool:
    size = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
    command = [*program(), "audit", "--json", folder]
    with ThreadPoolExecutor(1) as thread, subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        together = thread.submit(peak_with_workers, process.pid)
        read = sum(json.loads(line).get("calls", 0) for line in process.stdout)
        _, status, usage = os.wait4(process.pid, 0)
    peak, seconds = max(usage.ru_maxrss * 1024 / 1e6, together.result()), usage.ru_utime + usage.ru_stime
    figure = f"{peak:.0f} MB at most; {read:,} of {calls:,} calls, {size:,.0f} MB, {seconds:.0f} s of CPU"
    return judged(
        f"{title}, under {MOST_MEGABYTES} MB", figure, peak < MOST_MEGABYTES and (read, status) == (calls, 0)
    )


def main(size: int) -> bool:
    shapes = {
        "many files": lambda folder: write_tasks(folder, size, 8),
        "one file": lambda folder: write_tasks(folder, size, size),
        "four lines": lambda folder: write_huge_lines(folder, size),
    }
    results = []
    with scratch() as home:
        for title, write in shapes.items():
            (folder := home / "transcripts").mkdir()
            results.append(measure(title, folder, write(folder)))
            shutil.rmtree(folder)
    return all(results)


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1] if sys.argv[1:] else 1000) * 10**6))
