"""`triage` of a small file from start to end, beside release 0.1.0."""

import sys
from functools import partial
from pathlib import Path

from benchmarks.release import in_turn, run, unpack
from benchmarks.stage import judged, scratch

MOST = 0.5
PROGRAM = Path(sys.executable).with_name("loopwarden")
SAMPLES = Path(__file__).parents[1] / "tests/evidence/parsers/samples"


def main() -> bool:
    results = []
    with scratch() as home:
        released = unpack(home / "0.1.0")
        for tool in ("pytest", "jest", "cargo-test", "junit-xml", "edge-timeout"):
            command = [PROGRAM, "triage", "--json", min((SAMPLES / tool).iterdir())]
            now, then = in_turn(partial(run, command), partial(run, command, released), rounds=11)
            figure = (
                f"{now.wall / then.wall:.2f} x ({now.wall * 1000:.0f} and {then.wall * 1000:.0f} ms);"
                f" in processor time {now.processor / then.processor:.2f} x"
            )
            results.append(judged(f"{tool}: at most {MOST} x 0.1.0", figure, now.wall / then.wall <= MOST))
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
