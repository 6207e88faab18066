import pytest

from loopwarden.errors import BadInput
from loopwarden.model.events import Edit
from loopwarden.model.names import short

NAMES = ["ada@desk:fix@2:/src/shop", "ada@desk:/src/a@b"]


async def test_a_short_name_finds_its_loop_among_the_others(runtime):
    await runtime.engine.submit(*(Edit(loop=name, path="a.py") for name in NAMES))
    for name in NAMES:
        assert await runtime.archive.resolve(short(name)) == name
    assert await runtime.archive.resolve("shop@other") == "shop@other"


async def test_a_short_name_that_fits_two_loops_is_refused_with_both(runtime):
    await runtime.engine.submit(*(Edit(loop=f"{user}@desk:/src/shop", path="a.py") for user in ("ada", "bo")))
    with pytest.raises(BadInput, match=r"ada@desk:/src/shop, bo@desk:/src/shop"):
        await runtime.archive.resolve("shop")
