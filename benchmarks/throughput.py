"""Events a second from the stream to their outcomes, beside other consumers of the same Redis, in turn."""

import argparse
import subprocess
import sys
from contextlib import ExitStack
from random import Random
from statistics import mean, median

import redis as redis_library

from benchmarks import workload
from benchmarks.backlog import Cost, drain, middle
from benchmarks.peers import OUTCOMES
from benchmarks.stage import Node, judged, redis_table, scratch
from tests.support.redis_server import RedisServer

LOOPS = 50
MIXES = {"small": workload.small, "realistic": workload.realistic}
TARGETS = {"small": 1.25, "realistic": 0.7}
PEERS = {"bare": "XREADGROUP + XACK", "batched": "FastStream, batched", "single": "FastStream, per event"}


def measure(mix: str, events: int, rounds: int) -> dict[str, list[Cost]]:
    rng = Random(1)
    stories = MIXES[mix](rng, LOOPS)
    with scratch() as folder, RedisServer(folder / "redis", durable=True) as redis, ExitStack() as stack:
        settings = "retention.outcomes = 100_000_000\n" + redis_table(redis.url)
        consumers = {"loopwarden": stack.enter_context(Node(folder / "daemon", settings)).process}
        urls = [redis.url.removesuffix("0") + str(database) for database in range(1 + len(PEERS))]
        for kind, url in zip(PEERS, urls[1:], strict=True):
            consumers[kind] = stack.enter_context(
                subprocess.Popen([sys.executable, "-m", "benchmarks.peers", kind, url])
            )
            stack.callback(consumers[kind].kill)
        costs: dict[str, list[Cost]] = {kind: [] for kind in consumers}
        for number in range(1, rounds + 2):
            lines = workload.interleaved(rng, stories, events)
            for database, (kind, consumer) in enumerate(consumers.items()):
                given = lines[: events // 10] if kind == "single" else lines
                costs[kind].append(drain(redis, database, consumer, given))
                with redis_library.Redis.from_url(urls[database]) as client:
                    assert kind == "bare" or client.xlen(OUTCOMES) == number * len(given), f"{kind} lost some"
    print(
        f"{mix} events ({mean(map(len, lines)):.0f} bytes on average), median of {rounds} rounds of {events}"
    )
    return {kind: each[1:] for kind, each in costs.items()}  # the first round warms up


def report(mix: str, costs: dict[str, list[Cost]]) -> bool:
    def times(peer: str) -> float:
        return median(
            ours.rate / its.rate for ours, its in zip(costs["loopwarden"], costs[peer], strict=True)
        )

    for kind, each in costs.items():
        print(f"  {PEERS.get(kind, kind):24}{middle(each)}")
    print(f"  that is {times('bare'):.0%} of the bare rate")
    print(f"  and {times('single'):.1f} x FastStream per event")
    ratio = times("batched")
    return judged(f"{mix}: {TARGETS[mix]} x batched FastStream", f"{ratio:.2f} x", ratio >= TARGETS[mix])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    results = [report(mix, measure(mix, options.events, options.rounds)) for mix in MIXES]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
