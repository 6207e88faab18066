"""Times a consumer on a backlog of events: it is frozen while the stream is filled, and then let go."""

import signal
import subprocess
import time
from statistics import median
from typing import NamedTuple

from benchmarks.peers import EVENTS
from benchmarks.stage import cpu_seconds
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for


class Cost(NamedTuple):
    """Microseconds an event."""

    wall: float
    consumer: float
    redis: float

    @property
    def rate(self) -> float:
        return 1e6 / self.wall

    def __str__(self) -> str:
        return f"{self.rate:8,.0f} a second; CPU {self.consumer:5.0f} + {self.redis:3.0f} µs in Redis"


def middle(costs: list[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def drain(redis: RedisServer, database: int, consumer: subprocess.Popen, lines: list[bytes]) -> Cost:
    client = redis.client()
    client.connection_pool.connection_kwargs["db"] = database
    wait_for(lambda: client.exists(EVENTS) and client.xinfo_groups(EVENTS))
    consumer.send_signal(signal.SIGSTOP)
    pipeline = client.pipeline(transaction=False)
    for line in lines:
        pipeline.xadd(EVENTS, {"event": line})
    last = pipeline.execute()[-1]

    def clocks() -> tuple[float, float, float]:
        return time.perf_counter(), cpu_seconds(consumer.pid), cpu_seconds(redis.process.pid)

    before = clocks()
    consumer.send_signal(signal.SIGCONT)
    while (group := client.xinfo_groups(EVENTS)[0])["pending"] or group["last-delivered-id"] != last:
        assert consumer.poll() is None, "the consumer has ended"
        time.sleep(0.005)
    after = clocks()
    client.close()
    return Cost(*((end - start) * 1e6 / len(lines) for start, end in zip(before, after, strict=True)))
