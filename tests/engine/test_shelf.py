import asyncio

from msgspec import Struct

from loopwarden.engine.collection import Collection


class Counter(Struct):
    count: int


async def test_updates_at_the_same_time_all_count(runtime):
    shelf = Collection(runtime.store, "counter", Counter, ttl=60)
    await asyncio.gather(
        *(shelf.update("a", lambda old: Counter(old.count + 1 if old else 1)) for _ in range(10))
    )
    assert await shelf.all() == {"a": Counter(10)}
    await shelf.put("a", None)
    assert await shelf.get("a") is None
