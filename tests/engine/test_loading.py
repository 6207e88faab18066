"""A batch is decided once where that can be, and always on what the store really holds."""

from datetime import UTC, datetime

import pytest

from loopwarden.engine import loading
from loopwarden.engine.intake import admit
from loopwarden.engine.loading import load_and_decide
from loopwarden.model.events import Check, Commit
from loopwarden.model.history import RESULTS_PREFIX
from loopwarden.model.policy import Policy
from loopwarden.store.protocol import Document, Snapshot

PULL = "forge.example/acme/shop#7"


def red_head(number):
    events = [
        Commit(loop=PULL, sha=f"{number:040x}", branch="fix", base="main", agent=True),
        Check(loop=PULL, sha=f"{number:040x}", result="fail", failures=["test_total"]),
    ]
    now = datetime(2026, 1, 5, 9, number, tzinfo=UTC)
    return [admit(event, f"{number}-{event.type}", now) for event in events]


class CountingStore:
    """Stored documents, and a count of the decisions that were made on them."""

    def __init__(self):
        self.documents, self.decisions = {}, 0

    async def load(self, keys, marks):
        return Snapshot(
            {key: Document(self.documents[key], "1") for key in keys if key in self.documents}, set()
        )

    async def take(self, inputs, likely):
        self.decisions = 0
        decided = await load_and_decide(self.load, inputs, (), Policy(), likely)
        self.documents |= decided.decision.documents
        return decided


@pytest.fixture
def stored(monkeypatch):
    stored, decide = CountingStore(), loading.decide

    def counted(*arguments):
        stored.decisions += 1
        return decide(*arguments)

    monkeypatch.setattr(loading, "decide", counted)
    return stored


def pages(documents):
    return {key: body for key, body in documents.items() if key.startswith(RESULTS_PREFIX)}


async def test_a_document_that_does_not_exist_costs_no_second_decision(stored):
    decided = await stored.take(red_head(1), set())
    assert stored.decisions == 1
    assert list(pages(decided.bodies).values()) == [None]  # so the commit requires it to be absent still


async def test_a_document_that_exists_is_never_taken_for_blank(stored):
    await stored.take(red_head(1), set())
    await stored.take(red_head(2), set())
    assert stored.decisions == 2
    (page,) = pages(stored.documents).values()
    assert f"{1:040x}".encode() in page
    assert f"{2:040x}".encode() in page


async def test_what_the_last_batch_needed_is_loaded_at_once(stored):
    likely = set()
    await stored.take(red_head(1), likely)
    await stored.take(red_head(2), likely)
    assert stored.decisions == 1
    (page,) = pages(stored.documents).values()
    assert f"{1:040x}".encode() in page


async def test_a_wrong_guess_puts_no_condition_on_the_commit(stored):
    likely = {"loop:elsewhere"}
    decided = await stored.take(red_head(1), likely)
    assert "loop:elsewhere" not in {*decided.bodies, *likely}
