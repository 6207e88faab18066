"""What ten times the loops, or ten times the history, does to the cost of an event and to the memory."""

import argparse
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from random import Random
from statistics import median

from benchmarks import workload
from benchmarks.stage import Node, judged, megabytes, redis_table, scratch
from tests.support.redis_server import RedisServer

GROWTH, MEGABYTES = 1.5, 250
ROUNDS, EVENTS = 9, 2000
_BATCH = 500

Stories = list[Iterator[workload.Event]]


def send(daemon: Node, lines: list[bytes]) -> float:
    began = time.perf_counter()
    for start in range(0, len(lines), _BATCH):
        daemon.client.post("/v1/events", b"\n".join(lines[start : start + _BATCH]), format="jsonl")
    return (time.perf_counter() - began) / len(lines)


def with_loops(daemon: Node, rng: Random, loops: int) -> Stories:
    stories = workload.small(rng, loops)
    send(daemon, [workload.as_line(next(story)) for story in stories])
    return stories


def with_history(daemon: Node, rng: Random, length: int) -> Stories:
    stories = workload.small(rng, 10)
    send(daemon, [workload.as_line(next(story)) for _ in range(length) for story in stories])
    return stories


def compare(what: str, sizes: tuple[int, int], folder: Path, redis: RedisServer | None) -> bool:
    rng, store, pair = Random(1), "Redis" if redis else "SQLite", []
    with ExitStack() as stack:
        for size in sizes:
            settings = f"retention.history = {size}\n" if what == "history" else ""
            settings += redis_table(redis.url) + f'prefix = "{what}{size}"' if redis else ""
            daemon = stack.enter_context(Node(folder / f"{store}-{what}-{size}", settings))
            pair.append((daemon, (with_history if what == "history" else with_loops)(daemon, rng, size)))
        costs = [
            [send(daemon, workload.interleaved(rng, stories, EVENTS)) for daemon, stories in pair]
            for _ in range(ROUNDS)
        ]
        ratio, large = median(more / less for less, more in costs), pair[1][0]
        less, more = (median(each) * 1e6 for each in zip(*costs, strict=True))
        target = f"{store}, {what} {sizes[0]:,} to {sizes[1]:,}: at most {GROWTH} x an event's cost"
        holds = judged(target, f"{ratio:.2f} x ({less:.0f} to {more:.0f} µs)", ratio <= GROWTH)
        return holds if what == "history" else look_through(large, sizes[1]) and holds


def look_through(daemon: Node, loops: int) -> bool:
    began = time.perf_counter()
    assert len(daemon.loops()) == loops
    listed = time.perf_counter()
    daemon.client.loop_name("no-such@loop")
    print(f"  listing them takes {listed - began:.1f} s, and finding one by its short name", end=" ")
    print(f"{time.perf_counter() - listed:.2f} s")
    most = megabytes(daemon.process.pid, "VmHWM")
    return judged(f"the daemon under {MEGABYTES} MB", f"{most:.0f} MB at most", most < MEGABYTES)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", type=int, default=100_000)
    loops = parser.parse_args().loops
    with scratch() as folder, RedisServer(folder / "redis", durable=True) as redis:
        cases = (("loops", (loops // 10, loops)), ("history", (500, 5000)))
        results = [compare(*case, folder, store) for store in (redis, None) for case in cases]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
