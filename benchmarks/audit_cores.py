"""`audit` on two cores beside one, in turn: python -m benchmarks.audit_cores [FOLDER OF REAL SESSIONS]"""

import os
import sys
from functools import partial
from pathlib import Path

from benchmarks.audit import write_tasks
from benchmarks.release import in_turn, run
from benchmarks.stage import judged, scratch
from loopwarden.locations import program

LEAST = 1.6
REAL = Path(__file__).parents[2] / "shared/data/sessions/transcripts"


def compare(title: str, folder: Path) -> bool:
    cores = [str(core) for core in sorted(os.sched_getaffinity(0))]
    audit = [*program(), "audit", "--json", folder]
    sides = (partial(run, ["taskset", "-c", ",".join(cores[:count]), *audit]) for count in (1, 2))
    one, two = in_turn(*sides, rounds=2, warm_up=False)
    is_same = one.output == two.output != b""
    figure = (
        f"{one.wall / two.wall:.2f} x ({one.wall:.1f} and {two.wall:.1f} s, with {one.processor:.1f} and"
        f" {two.processor:.1f} s of processor time); the output is {'equal' if is_same else 'DIFFERENT'}"
    )
    return judged(f"{title}: at least {LEAST} x as fast", figure, is_same and one.wall >= LEAST * two.wall)


def main(real: Path) -> bool:
    with scratch() as home:
        (generated := home / "transcripts").mkdir()
        run([*program(), "audit", "--json", generated])  # This writes the bytecode.
        write_tasks(generated, 60 * 10**6, 8)
        results = [compare("generated sessions", generated)]
        if real.is_dir():
            results.append(compare("real sessions", real))
        else:
            print(f"There are no real sessions in {real}.")
    return all(results)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]) if sys.argv[1:] else REAL))
