import json

import pytest

from loopwarden.model.events import Check, Edit
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.model.parsing import MAX_DEPTH, MAX_EVENT_BYTES, parse_event

EDIT = {"type": "edit", "loop": "shop", "path": "cart.py"}


def parse(**fields):
    return parse_event(json.dumps(EDIT | fields).encode())


def test_unknown_fields_are_ignored_and_null_means_absent():
    assert parse(colour="blue", ok=None, actor=None) == Edit(loop="shop", path="cart.py")


def test_an_id_may_be_a_number():
    assert parse(id=7).id == "7"


def test_a_whole_number_may_be_written_with_a_point():
    assert parse(type="command", command="make", exit_code=1.0).exit_code == 1
    assert parse(type="open", max=3.0).max == 3
    assert parse(type="open", budget={"tokens": 1e3}).budget.tokens == 1000
    assert "`budget.tokens`" in parse(type="open", budget={"tokens": 0.5}).reason
    assert "`exit_code`" in parse(type="command", command="make", exit_code=1.5).reason


def test_failures_are_ids_or_ids_with_messages():
    check = parse(type="check", result="fail", failures=["a", {"id": "b", "message": "no"}])
    assert isinstance(check, Check)
    assert check.failures[0] == "a"
    assert check.failures[1].message == "no"


def test_broken_unicode_in_a_text_does_not_cost_the_event():
    assert parse(new="cut \ud83d").new == "cut \ufffd"
    assert parse_event(b'{"type": "edit", "loop": "shop", "path": "caf\xe9"}').path == "caf\ufffd"


def test_many_brackets_inside_a_text_are_not_nesting():
    assert parse(new="[{" * 1000).new == "[{" * 1000


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"path": None}, "`path` is missing"),
        ({"loop": None}, "`loop` is missing"),
        ({"type": None}, "`type` is missing"),
        ({"loop": ""}, "`loop` is wrong"),
        ({"type": "teleport"}, "`type` is 'teleport', not one of edit, command"),
        ({"type": ["edit"]}, "`type` is"),
        ({"path": 3}, "`path` is wrong: expected `str`, got `int`"),
        ({"time": "yesterday"}, "`time` is wrong"),
        ({"time": "2026-01-05T09:00:00"}, "timezone"),
        ({"type": "check", "result": "greenish"}, "`result` is 'greenish', not one of pass, fail"),
        ({"type": "open", "allow": ["fly"]}, "`allow[0]` is 'fly', not one of push, merge"),
        ({"type": "open", "max": 0}, "`max` is wrong"),
        ({"type": "check", "result": "pass", "score": float("nan")}, "`score`"),
        ({"type": "intent", "path": None}, "`path` or `command`"),
    ],
)
def test_a_malformed_event_is_rejected_with_the_name_of_its_field(fields, words):
    dismissal = parse(id="e1", **fields)
    assert (dismissal.status, dismissal.id) == (Status.REJECTED, "e1")
    assert words in dismissal.reason


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"{oops", "not JSON"),
        (b"[1, 2]", "must be a JSON object"),
        (b'{"input": ' + b"[" * (MAX_DEPTH + 1) + b"]" * (MAX_DEPTH + 1) + b"}", "nested more than"),
        (b"[" * 1_000_000, "nested more than"),
        (b" " * (MAX_EVENT_BYTES + 1), "larger than 16 MB"),
    ],
    ids=["syntax", "array", "deep", "deeper than the stack", "large"],
)
def test_what_is_no_event_at_all_is_rejected_with_the_cause(text, words):
    dismissal = parse_event(text)
    assert isinstance(dismissal, Dismissal)
    assert words in dismissal.reason
