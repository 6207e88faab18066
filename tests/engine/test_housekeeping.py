from datetime import UTC, datetime, timedelta

from loopwarden.engine import housekeeping
from loopwarden.engine.housekeeping import trim
from loopwarden.model.events import Check, Commit, Edit
from loopwarden.store.protocol import OUTCOMES
from tests.support.waiting import eventually


async def test_outcomes_and_history_keep_only_their_newest(make_runtime):
    runtime = make_runtime(retention={"outcomes": 3, "history": 2})
    await runtime.engine.submit(*(Edit(loop="shop", path=f"{n}.py", id=f"e{n}") for n in range(6)))
    await trim(runtime)
    assert len([entry async for entry in runtime.reader.entries(OUTCOMES)]) == 3
    assert [record.outcome.event for record in await runtime.reader.history("shop")] == ["e4", "e5"]


async def test_a_flood_is_trimmed_without_waiting_for_the_clock(make_runtime, monkeypatch):
    monkeypatch.setattr(housekeeping, "_INTERVAL_SECONDS", 3600)
    monkeypatch.setattr(housekeeping, "_SHORTEST_INTERVAL_SECONDS", 0)
    runtime = make_runtime(retention={"outcomes": 8})
    housekeeping.start(runtime)

    async def is_trimmed():
        return len(await runtime.store.latest(OUTCOMES, 100)) == 8

    for _ in range(2):
        await runtime.engine.submit(*(Edit(loop="shop", path=f"{n}.py") for n in range(20)))
        await eventually(is_trimmed)


LOOP = "forge.example/acme/shop#7"


async def test_a_deadline_passes_with_no_further_event(runtime):
    housekeeping.start(runtime)
    then = datetime.now(UTC) - timedelta(hours=2)
    await runtime.engine.submit(
        Commit(loop=LOOP, time=then, sha="a1", branch="fix", base="main", agent=True),
        Check(loop=LOOP, time=then, sha="a1", name="tests", result="pending"),
    )
    (notice,) = await eventually(runtime.reader.notices)
    assert (notice.kind, notice.rule) == ("escalate", "waiting")
