"""`replay` of the events of real sessions, in processor time, beside release 0.1.0."""

import argparse
import sys
from functools import partial
from pathlib import Path

from benchmarks.release import in_turn, run, unpack
from benchmarks.stage import judged, scratch

MOST = 0.5
PROGRAM = Path(sys.executable).with_name("loopwarden")
SESSIONS = Path(__file__).parents[2] / "shared/data/sessions/transcripts"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("transcripts", nargs="?", type=Path, default=SESSIONS, help="a folder of them")
    if not (transcripts := parser.parse_args().transcripts).is_dir():
        sys.exit(f"{transcripts} is not there; name a folder of transcripts, such as ~/.claude/projects")
    with scratch() as home:
        events = home / "events.jsonl"
        events.write_bytes(run([PROGRAM, "audit", "--events", transcripts]).output)
        replay = partial(run, [PROGRAM, "replay", "--json", events])
        now, then = in_turn(replay, partial(replay, unpack(home / "0.1.0")), rounds=3)
        count = events.read_bytes().count(b"\n")
        assert count == now.output.count(b"\n") == then.output.count(b"\n"), "an event has no outcome"
        print(
            f"{count:,} events, {events.stat().st_size / 1e6:.0f} MB: {count / now.processor:,.0f} a second"
        )
    ratio = now.processor / then.processor
    figure = f"{ratio:.2f} x ({now.processor:.1f} and {then.processor:.1f} s)"
    return judged(f"at most {MOST} x 0.1.0's processor time", figure, ratio <= MOST)


if __name__ == "__main__":
    sys.exit(not main())
