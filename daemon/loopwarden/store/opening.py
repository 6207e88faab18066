"""Choosing the store. Nothing is opened or connected until the first call."""

from pathlib import Path

from loopwarden.store.protocol import Store
from loopwarden.store.sqlite.store import SqliteStore

DATABASE = "store.sqlite3"


def open_store(state_dir: Path, redis_url: str | None = None, prefix: str = "loopwarden") -> Store:
    if not redis_url:
        return SqliteStore(state_dir / DATABASE)
    # The Redis client takes long to import, and most users never need it.
    from loopwarden.store.redis.link import connect
    from loopwarden.store.redis.store import RedisStore

    return RedisStore(connect(redis_url), prefix)
