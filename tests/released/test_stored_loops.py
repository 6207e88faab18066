"""Loops that release 0.1.0 stored go on where they stood. The sample is part of a backup that it wrote."""

import json
from base64 import b64decode
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest

from loopwarden.model.arrivals import Record
from loopwarden.tracking.receipts import text_of
from tests.support.story import Story

LINES = [json.loads(line) for line in (Path(__file__).parent / "0.1.0-loops.jsonl").read_text().splitlines()]
CLAIM = "Done, all tests pass."


def stored(name):
    story = Story(name)
    story.documents = {line["key"]: b64decode(line["body"]) for line in LINES if line["type"] == "document"}
    story.now = datetime.fromtimestamp(story.loop.updated, UTC)
    return story


@pytest.mark.parametrize(
    ("name", "fact"),
    [
        ("red", "failed: test_cart.py::test_total"),
        ("tampered", "test_cart.py"),
        ("unchecked", "no test has run"),
    ],
)
def test_what_was_known_of_the_checks_still_speaks_against_a_claim(name, fact):
    story = stored(name)
    assert text_of(story.loop.ledger)

    outcome = story.tell("claim", text=CLAIM)
    assert outcome.deny
    assert fact in outcome.reason


def test_a_stored_failure_ends_with_its_pass():
    story = stored("red")
    story.rework("cart.py")
    story.test()

    outcome = story.tell("claim", text=CLAIM)
    assert (outcome.deny, outcome.receipt) == (False, None)


def test_stored_tampering_spoils_the_pass_until_it_is_undone():
    story, plain = stored("tampered"), "def test_total():\n"
    story.test(passed=2, skipped=1)
    assert story.tell("claim", text=CLAIM).deny

    story.tell("edit", path="test_cart.py", old=f"@pytest.mark.skip\n{plain}", new=plain)
    story.rework("cart.py")
    story.test(passed=3)
    assert not story.tell("claim", text=CLAIM).deny


def test_a_stored_stop_still_denies():
    assert stored("stopped").tell("intent", path="cart.py").deny


def test_a_stored_contract_keeps_its_iterations():
    story = stored("job")
    story.rework("cart.py")

    assert "after 2 of 3 iterations" in story.check().reason


def test_a_stored_gate_can_be_approved():
    story = stored("gated")
    story.tell("approve", gate="push", actor="person")

    assert not story.denies("git push")


def test_stored_histories_are_read():
    records = [b64decode(each) for line in LINES if line["type"] == "history" for each in line["records"]]

    loops = {msgspec.json.decode(record, type=Record).outcome.loop for record in records}
    assert loops == {line["key"] for line in LINES if line["type"] == "history"}
