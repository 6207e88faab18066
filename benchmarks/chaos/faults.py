"""What is done to the processes. Each fault lasts for a ``with`` block, and is then undone."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from benchmarks.chaos.disk import Disk
from benchmarks.chaos.senders import post, time_at
from benchmarks.stage import Node
from loopwarden.engine.consumers import LEASE_SECONDS
from tests.support.clock import Clock
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisServer
from tests.support.sentinels import ReplicatedRedis
from tests.support.waiting import wait_for

PAST_A_LEASE = LEASE_SECONDS + 3
PAST_A_TIME_OUT = 8.0
PATIENCE_SECONDS = 900


class Fault(NamedTuple):
    name: str
    strike: Callable[[], AbstractContextManager[None]]
    seconds: float


@contextmanager
def killed(victim: Node | RedisServer) -> Iterator[None]:
    assert victim.process.poll() is None, "a process had ended by itself"
    victim.kill()
    yield
    victim.start()


@contextmanager
def frozen(victim: Node | RedisServer) -> Iterator[None]:
    victim.freeze()
    yield
    victim.thaw()


@contextmanager
def primary_lost(
    redis: ReplicatedRedis, how: Callable[[RedisServer], AbstractContextManager[None]], for_good: bool
) -> Iterator[None]:
    """With ``for_good``, it comes back only after the Sentinels have promoted the replica."""
    redis.settle()
    old = redis.primary()
    with how(old):
        yield
        if for_good:
            redis.await_successor(old)
    redis.settle()


@contextmanager
def promoted(redis: ReplicatedRedis) -> Iterator[None]:
    redis.settle()
    redis.promote()
    yield
    redis.settle()


@contextmanager
def silenced(proxy: Proxy) -> Iterator[None]:
    proxy.silence()
    yield


@contextmanager
def skewed(daemon: Node, clock: Clock, hours: float, scheduled_runs: Callable[[], int]) -> Iterator[None]:
    """The schedule must go on, both with the wrong time and after it has been corrected."""

    def set_clock(ahead: float) -> None:
        clock.set(ahead)
        wait_for(lambda: abs(time_at(daemon) - time.time() - ahead * 3600) < 600, PATIENCE_SECONDS)
        before = scheduled_runs()
        wait_for(lambda: scheduled_runs() > before + 1, PATIENCE_SECONDS)

    set_clock(hours)
    yield
    set_clock(0)


@contextmanager
def disk_full(disk: Disk, daemon: Node) -> Iterator[None]:
    """The probe is blank space, so whatever becomes of it, it changes no loop."""
    for size in (2**power for power in range(12, 25)):  # until it outgrows what room SQLite had in hand
        disk.fill(daemon)
        status, answer = post(daemon, "/webhooks/team", b"[%b]" % (b" " * size), patience=60)
        if status != 202:
            break
    assert (status, b"cannot be stored" in answer) == (503, True), f"with the disk full: {status} {answer!r}"
    yield
    disk.free(daemon)
    wait_for(lambda: post(daemon, "/webhooks/team", b"[]", patience=60)[0] == 202)
