from loopwarden.engine.retention import trim
from loopwarden.model.events import Edit
from loopwarden.store.protocol import OUTCOMES


async def test_outcomes_and_history_keep_only_their_newest(make_runtime):
    runtime = make_runtime(retention={"outcomes": 3, "history": 2})
    await runtime.engine.submit(*(Edit(loop="shop", path=f"{n}.py", id=f"e{n}") for n in range(6)))
    await trim(runtime)
    assert len([entry async for entry in runtime.archive.entries(OUTCOMES)]) == 3
    assert [record.outcome.event for record in await runtime.archive.history("shop")] == ["e4", "e5"]
