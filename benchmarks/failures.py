"""How long `flaky` and `failures` take to answer, with a week of CI results in the store."""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from hashlib import sha1
from itertools import count, islice
from random import Random
from statistics import median

from benchmarks.stage import Node, judged, redis_table, scratch
from benchmarks.workload import Event
from tests.support.redis_server import RedisServer

SECONDS, ROUNDS = 1.0, 5
REPOSITORY = "forge.example/acme/shop"
_BATCH = 500


def results(rng: Random, jobs: int, red: float) -> Iterator[Event]:
    """Every tenth head is the base's. A third of the failures are one of 50 flaky tests, and are re-run."""
    for head in count():
        loop = REPOSITORY + ("@main" if head % 10 == 0 else f"#{head // 5 + 1}")
        broken = rng.randrange(jobs) if rng.random() < red else None
        for job in range(jobs):
            check = {
                "type": "check",
                "loop": loop,
                "sha": sha1(b"%d" % head).hexdigest(),
                "name": f"job {job}",
            }
            is_flake = rng.random() < 1 / 3
            if job == broken:
                tests = (
                    [f"flaky_{rng.randrange(50)}"] if is_flake else rng.sample(range(2000), rng.randint(1, 3))
                )
                failures = [
                    {"id": f"tests/test_shop.py::test_{n}", "message": "assert 1 == 2"} for n in tests
                ]
                yield check | {"result": "fail", "run": 1, "failures": failures}
            if job != broken or is_flake:
                yield check | {"result": "pass", "run": 2}


def fill(daemon: Node, events: Iterator[Event], total: int) -> None:
    start, step = datetime.now(UTC) - timedelta(days=6.9), timedelta(days=6.9) / total
    timed = (
        event | {"time": (start + n * step).isoformat()} for n, event in enumerate(islice(events, total))
    )
    while batch := list(islice(timed, _BATCH)):
        daemon.client.emit(batch)


def measure(daemon: Node, store: str, command: str) -> bool:
    """The time is that of the whole command, from its start to its exit."""
    seconds = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        answer = daemon.run(command, "acme/shop", "--json", check=True).stdout
        seconds.append(time.perf_counter() - began)
    rows = len(json.loads(answer)[command])
    figure = f"{median(seconds):.2f} s for {rows:,} rows"
    return judged(
        f"{store}, `{command}` in under {SECONDS:g} s", figure, rows > 0 and median(seconds) < SECONDS
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=int, default=100_000)
    parser.add_argument("--jobs", type=int, default=5, help="on each head")
    parser.add_argument("--red", type=float, default=0.3, help="the share of heads that fail")
    options, holds = parser.parse_args(), []
    with scratch() as folder, RedisServer(folder / "redis") as redis:
        for store, settings in (("SQLite", ""), ("Redis", redis_table(redis.url))):
            with Node(folder / store, settings) as daemon:
                fill(daemon, results(Random(1), options.jobs, options.red), options.results)
                holds += [measure(daemon, store, command) for command in ("flaky", "failures")]
    return int(not all(holds))


if __name__ == "__main__":
    sys.exit(main())
