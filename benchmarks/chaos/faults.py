"""What is done to the processes. Each fault lasts for a ``with`` block, and is then undone."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from benchmarks.chaos.disk import Disk
from benchmarks.chaos.senders import post
from benchmarks.stage import Node
from loopwarden.engine.leases import LEASE_SECONDS
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for

PAST_A_LEASE = LEASE_SECONDS + 3
PAST_A_TIME_OUT = 6.0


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
