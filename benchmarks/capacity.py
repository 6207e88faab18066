"""What fills a Redis: each kind of key after realistic events, and an idle daemon."""

import time
from collections import Counter
from random import Random

from redis import Redis

from benchmarks import workload
from benchmarks.scale import send
from benchmarks.stage import Node, cpu_seconds, redis_table, scratch
from tests.support.redis_server import RedisServer

EVENTS, LOOPS, IDLE_SECONDS = 20_000, 100, 20
FAMILIES = {
    "mark:*": ("a remembered id", None),
    "commit:*": ("a commit's token", None),
    "doc:*": ("a loop's state", None),
    "history:*": ("a line of history", "LLEN"),
    "outcomes": ("an outcome", "XLEN"),
    "notices": ("a notice", "XLEN"),
}
_EXPIRY_BYTES = 40
"""A key's entry in the table of expiry times, which MEMORY USAGE leaves out."""


def bytes_each(client: Redis, pattern: str, length: str | None) -> float:
    total: Counter[str] = Counter()
    for key in client.scan_iter(f"loopwarden:{pattern}", count=1000):
        total["bytes"] += client.memory_usage(key, samples=0) + _EXPIRY_BYTES
        total["items"] += client.execute_command(length, key) if length else 1
    return total["bytes"] / total["items"]


def main() -> None:
    rng = Random(1)
    with (
        scratch() as folder,
        RedisServer(folder / "redis", durable=True) as redis,
        Node(folder / "daemon", redis_table(redis.url)) as daemon,
        redis.client() as client,
    ):
        before = cpu_seconds(redis.process.pid)
        time.sleep(IDLE_SECONDS)
        share = (cpu_seconds(redis.process.pid) - before) / IDLE_SECONDS
        links = client.info("clients")["connected_clients"] - 1
        rate = client.info("stats")["total_commands_processed"] / IDLE_SECONDS
        print(f"  an idle daemon: {links} connections, {rate:.0f} commands a second, {share:.2%} of a core")
        send(daemon, workload.interleaved(rng, workload.realistic(rng, LOOPS), EVENTS))
        for pattern, (name, length) in FAMILIES.items():
            print(f"  {name:20}{bytes_each(client, pattern, length):7,.0f} bytes")


if __name__ == "__main__":
    main()
