"""Loops that were stored in format 1 open whole, and carry on where they were."""

from datetime import datetime
from pathlib import Path

from loopwarden.model.events import Check, Commit, Edit, Tick
from loopwarden.store.backup import import_store

SAMPLE = Path(__file__).parents[1] / "store" / "samples" / "format-1.loops.jsonl"
SOON_AFTER = datetime.fromisoformat("2026-01-05T09:20:00Z")
PULL = "forge.example/acme/shop#7"
RED = (
    "F\n=== short test summary info ===\nFAILED tests/test_cart.py::test_total - assert 41 == 42\n"
    "=== 1 failed, 2 passed in 0.1s ===\n"
)


async def test_each_kind_of_loop_carries_on(runtime):
    with SAMPLE.open("rb") as sample:
        await import_store(runtime.store, sample)

    async def after(*events):
        for event in events:
            event.time = SOON_AFTER
        outcome = (await runtime.engine.submit(*events))[-1]
        return outcome.verdict, outcome.rule

    history = await runtime.reader.history("shop")
    assert [record.event.type for record in history] == ["command"] + ["edit"] * 7
    assert history[0].facts.triage.failures[0].id == "tests/test_cart.py::test_total"
    assert [notice.kind for notice in await runtime.reader.notices()] == ["warn", "failure", "failure"]
    assert await after(Edit(loop="shop", path="cart.py", id="e7")) == ("warn", "edits")
    assert await after(Edit(loop="shop", path="cart.py")) == ("stop", "edits")
    last_iteration = Check(loop="invoices", result="fail", output=RED, iteration=2)
    assert await after(last_iteration) == ("escalate", "max-iterations")
    again = Check(loop=PULL, sha="b" * 40, name="tests", result="fail", output=RED)
    assert await after(Commit(loop=PULL, sha="b" * 40), again, Tick(loop=PULL)) == ("stop", "same-failure")
    assert await after(Check(loop="schedule:nightly", result="fail", output=RED)) == ("escalate", "still-red")
