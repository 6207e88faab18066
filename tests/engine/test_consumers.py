import asyncio

import pytest

from loopwarden.engine import consumers
from loopwarden.engine.consumers import GROUP, feed_engine, read_event
from loopwarden.engine.engine import Submission
from loopwarden.store.protocol import EVENTS, Receipt
from tests.support.outcomes import outcomes

EDIT = {"event": b'{"type": "edit", "loop": "shop", "path": "cart.py"}'}


async def test_what_was_added_before_any_daemon_is_handled_past_malformed_entries(runtime):
    for fields in (
        EDIT,
        {"evnt": b"{}"},
        {"event": b"\xff"},
        {"event": b'{"type": "edit", "loop": "a"}'},
        EDIT,
    ):
        await runtime.store.append(EVENTS, fields)
    consumers.start(runtime)
    found = await outcomes(runtime, 5)
    assert [each["status"] for each in found] == ["counted", "rejected", "rejected", "rejected", "counted"]
    assert "`event`" in found[1]["reason"]
    assert "`path`" in found[3]["reason"]
    assert await runtime.store.latest(EVENTS) == [], "raw text is not kept"


async def test_what_a_dead_reader_had_taken_comes_before_anything_new(runtime):
    ids = [await runtime.store.append(EVENTS, EDIT) for _ in range(3)]
    await runtime.store.take(EVENTS, GROUP, "dead", count=2)
    consumers.start(runtime)
    assert [each["event"] for each in await outcomes(runtime, 3)] == [f"events-{id_}" for id_ in ids]


async def test_an_entry_that_crashes_its_translation_is_rejected(runtime):
    await runtime.store.append(EVENTS, EDIT)
    runtime.spawn("feed", lambda: feed_engine(runtime.engine, EVENTS, lambda entry: entry.fields["absent"]))
    assert [each["status"] for each in await outcomes(runtime, 1)] == ["rejected"]


async def test_entries_keep_their_order_when_a_thawed_daemon_takes_some_behind_the_readers_back(runtime):
    store, ids = runtime.store, []

    async def translate(entry):
        if len(ids) == 1:
            ids.extend([await store.append(EVENTS, EDIT) for _ in range(3)])
            await store.take(EVENTS, GROUP, "thawed", count=1)
        return read_event(entry)

    ids.append(await store.append(EVENTS, EDIT))
    runtime.spawn("feed", lambda: feed_engine(runtime.engine, EVENTS, translate))
    assert [each["event"] for each in await outcomes(runtime, 4)] == [f"events-{id_}" for id_ in ids]


async def test_two_readers_at_once_judge_each_entry_once_and_in_order(runtime):
    """As when a lease runs out during a long commit. Here both hold it, under one name."""
    ids = [await runtime.store.append(EVENTS, EDIT) for _ in range(60)]

    async def slowly(entry):
        await runtime.store.identity()
        return read_event(entry)

    runtime.spawn("slow", lambda: feed_engine(runtime.engine, EVENTS, slowly, batch=7))
    runtime.spawn("quick", lambda: feed_engine(runtime.engine, EVENTS, read_event, batch=3))
    assert [each["event"] for each in await outcomes(runtime, 60)] == [f"events-{id_}" for id_ in ids]


async def test_an_entry_that_is_queued_twice_gets_one_outcome(runtime):
    await runtime.store.append(EVENTS, EDIT)
    (entry,) = await runtime.store.take(EVENTS, GROUP, "before a reload")
    inputs = await runtime.engine.admit(read_event(entry), entry.id, entry.arrived)
    twice = [[Submission(inputs, Receipt(EVENTS, GROUP, entry.id, delete=True))] for _ in range(2)]
    await asyncio.gather(*map(runtime.engine.settle, twice))
    assert len(await outcomes(runtime, 1)) == 1


@pytest.mark.parametrize("when", [0, 2, 5])
async def test_what_was_read_ahead_waits_for_what_another_took_before_it(runtime, when):
    store = runtime.store
    ids = [await store.append(EVENTS, EDIT) for _ in range(12)]
    moments = {ids[when]}

    async def translate(entry):
        if entry.id in moments:
            moments.clear()
            await store.take(EVENTS, GROUP, "thawed", count=1)
        return read_event(entry)

    runtime.spawn("feed", lambda: feed_engine(runtime.engine, EVENTS, translate, batch=2))
    assert [each["event"] for each in await outcomes(runtime, 12)] == [f"events-{id_}" for id_ in ids]
