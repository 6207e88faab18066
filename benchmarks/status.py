"""`status` with 10,000 loops, beside its `--json`."""

import sys
from functools import partial
from random import Random

from benchmarks.release import in_turn, run
from benchmarks.scale import with_loops
from benchmarks.stage import Node, judged, scratch
from loopwarden.locations import program

LOOPS, MOST = 10_000, 2


def main() -> bool:
    with scratch() as folder, Node(folder / "daemon") as daemon:
        with_loops(daemon, Random(1), LOOPS)
        sides = (partial(run, [*program(), "status", *flags], daemon.env) for flags in ([], ["--json"]))
        table, plain = in_turn(*sides, rounds=7)
    ratios = table.wall / plain.wall, table.processor / plain.processor
    figure = (
        f"{ratios[0]:.2f} x ({table.wall:.2f} and {plain.wall:.2f} s); in processor time {ratios[1]:.2f} x"
    )
    return judged(f"{LOOPS:,} loops: at most {MOST} x `--json`", figure, max(ratios) <= MOST)


if __name__ == "__main__":
    sys.exit(not main())
