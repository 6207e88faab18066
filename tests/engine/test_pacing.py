"""Long work lets hooks go first, and still gets done."""

import asyncio
import json

import pytest

from loopwarden.engine import consumers, pacing
from loopwarden.engine.pacing import Pacing
from loopwarden.store.protocol import EVENTS
from tests.support.waiting import eventually


@pytest.fixture
async def hook_under_way():
    """A pacing with a hook that is being answered, and the event that ends the hook."""
    paced, begun, ended = Pacing(), asyncio.Event(), asyncio.Event()

    async def hook():
        with paced.answering_a_hook():
            await paced.give_way()  # A hook does not wait for itself.
            begun.set()
            await ended.wait()

    answering = asyncio.create_task(hook())
    await begun.wait()
    yield paced, ended
    ended.set()
    await answering


async def test_long_work_waits_for_a_hook(hook_under_way, monkeypatch):
    monkeypatch.setattr(pacing, "_LONGEST_WAIT_SECONDS", 600)
    paced, ended = hook_under_way
    work = asyncio.create_task(paced.give_way())
    for _ in range(20):
        await asyncio.sleep(0)
    assert not work.done()
    ended.set()
    await work


async def test_a_hook_that_never_ends_does_not_starve_long_work(hook_under_way, monkeypatch):
    paced, _ = hook_under_way
    monkeypatch.setattr(pacing, "SLICE_SECONDS", 0)
    monkeypatch.setattr(pacing, "_OWN_TURN_SECONDS", 600)
    await paced.give_way()
    monkeypatch.setattr(pacing, "_LONGEST_WAIT_SECONDS", 600)
    await asyncio.wait_for(paced.give_way(), 30)


@pytest.mark.parametrize(("has_agent", "commits"), [(False, [100]), (True, [16] * 6 + [4])])
async def test_a_full_stream_is_committed_in_small_batches_while_an_agent_works(runtime, has_agent, commits):
    for number in range(100):
        event = {"type": "edit", "loop": "shop", "path": "cart.py", "id": str(number)}
        await runtime.store.append(EVENTS, {"event": json.dumps(event).encode()})
    if has_agent:
        with runtime.engine.pacing.answering_a_hook():
            pass
    batches = []
    with runtime.engine.observed_by(lambda done, _: batches.append([each.event for each in done.outcomes])):
        consumers.start(runtime)
        await eventually(lambda: sum(map(len, batches)) == 100)
    assert list(map(len, batches)) == commits
    assert [event for batch in batches for event in batch] == list(map(str, range(100)))
