import asyncio

import pytest
from msgspec import Struct

from loopwarden.engine.documents import Collection
from loopwarden.errors import BadInput
from loopwarden.model.events import Edit
from loopwarden.model.names import short

NAMES = ["ada@desk:fix@2:/src/shop", "ada@desk:/src/a@b"]


async def test_a_short_name_finds_its_loop_among_the_others(runtime):
    await runtime.engine.submit(*(Edit(loop=name, path="a.py") for name in NAMES))
    for name in NAMES:
        assert await runtime.reader.resolve(short(name)) == name
    assert await runtime.reader.resolve("shop@other") == "shop@other"


async def test_a_short_name_that_fits_two_loops_is_refused_with_both(runtime):
    await runtime.engine.submit(*(Edit(loop=f"{user}@desk:/src/shop", path="a.py") for user in ("ada", "bo")))
    with pytest.raises(BadInput, match=r"ada@desk:/src/shop, bo@desk:/src/shop"):
        await runtime.reader.resolve("shop")


class Counter(Struct):
    count: int


async def test_updates_at_the_same_time_all_count(runtime):
    counters = Collection(runtime.store, "counter", Counter, ttl=60)
    await asyncio.gather(
        *(counters.update("a", lambda old: Counter(old.count + 1 if old else 1)) for _ in range(10))
    )
    assert await counters.all() == {"a": Counter(10)}
    await counters.put("a", None)
    assert await counters.get("a") is None
