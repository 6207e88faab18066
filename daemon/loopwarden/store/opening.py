"""Chooses the store. Nothing is opened or connected until the first call to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from loopwarden.store.protocol import Store

__all__ = ["DATABASE", "Failover", "open_store"]

DATABASE = "store.sqlite3"


@dataclass(frozen=True)
class Failover:
    """How to use a Redis that has replicas. The settings of the same names say what each means."""

    sentinels: Sequence[tuple[str, int]] = ()
    sentinel_username: str | None = None
    sentinel_password: str | None = field(default=None, repr=False)
    wait_replicas: int = 0


def open_store(
    state_dir: Path,
    redis_url: str | None = None,
    prefix: str = "loopwarden",
    failover: Failover | None = None,
) -> Store:
    # A process needs only one of the two, and the Redis client takes long to import.
    if not redis_url:
        from loopwarden.store.sqlite import SqliteStore

        return SqliteStore(state_dir / DATABASE)
    from loopwarden.store.redis import RedisStore
    from loopwarden.store.redis.link import connect

    return RedisStore(connect(redis_url, failover), prefix)
