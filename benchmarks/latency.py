"""From one event to its outcome at 200 events a second, beside a bare durable write and read, in turn."""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random
from statistics import median, quantiles

from redis import Redis

from benchmarks import workload
from benchmarks.peers import EVENTS, OUTCOMES
from benchmarks.stage import Node, cpu_seconds, judged, redis_table, scratch
from tests.support.redis_server import RedisServer

RATE, LIMIT = 200, 5


def paced(client: Redis, lines: list[bytes], into: str, out_of: str) -> list[float]:
    """Events are sent on time, whether or not earlier ones have been answered."""
    after = next(iter(client.xrevrange(out_of, count=1)), [b"0-0"])[0]
    writer, sent = client.connection_pool.get_connection(), []
    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(arrivals, client, out_of, after, len(lines))
        began = time.perf_counter()
        for number, line in enumerate(lines, 1):
            time.sleep(max(0, began + number / RATE - time.perf_counter()))
            sent.append(time.perf_counter())
            writer.send_command("XADD", into, "*", "event", line)
    for _ in lines:
        writer.read_response()
    client.connection_pool.release(writer)
    return [end - start for start, end in zip(sent, reading.result(), strict=True)]


def arrivals(client: Redis, stream: str, after: bytes, count: int) -> list[float]:
    times: list[float] = []
    while len(times) < count:
        ((_, entries),) = client.xread({stream: after}, block=20_000)
        times += [time.perf_counter()] * len(entries)
        after = entries[-1][0]
    return times


def p99(waits: list[float]) -> float:
    return quantiles(waits, n=100)[-1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=15, help="for each of the two")
    seconds, rng = parser.parse_args().seconds, Random(1)
    stories, ours, bare, in_redis = workload.realistic(rng, 50), [], [], 0.0
    with (
        scratch() as folder,
        RedisServer(folder / "redis", durable=True) as redis,
        Node(folder / "daemon", redis_table(redis.url)),
        redis.client() as client,
    ):
        paced(client, workload.interleaved(rng, stories, 2 * RATE), EVENTS, OUTCOMES)
        for _ in range(seconds):
            lines = workload.interleaved(rng, stories, RATE)
            bare += paced(client, lines, "bare", "bare")
            before = cpu_seconds(redis.process.pid)
            ours += paced(client, lines, EVENTS, OUTCOMES)
            in_redis += cpu_seconds(redis.process.pid) - before
    for name, waits in (("XADD, then XREAD", bare), ("event to outcome", ours)):
        print(f"  {name}  median {median(waits) * 1000:5.2f} ms, p99 {p99(waits) * 1000:5.2f} ms")
    print(f"  at this rate an event costs Redis {in_redis / len(ours) * 1e6:.0f} µs of CPU")
    ratio = p99(ours) / p99(bare)
    return int(not judged(f"p99 within {LIMIT} x the bare one", f"{ratio:.1f} x", ratio <= LIMIT))


if __name__ == "__main__":
    sys.exit(main())
