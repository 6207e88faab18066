"""Plants secrets in every text field of every kind of event, and searches all that a daemon leaves behind.

The fields come from the events' types, so a new field or kind is covered without a change here.
"""

import base64
import json
import random
import re
import string
from datetime import UTC, datetime
from typing import get_args

import msgspec
import pytest
from msgspec import inspect

from loopwarden.agents import spool
from loopwarden.agents.spool import reply_without_daemon
from loopwarden.engine.intake import admit
from loopwarden.forges.delivery import Delivery
from loopwarden.forges.verification import seal_entry
from loopwarden.model.arrivals import Arrival
from loopwarden.model.events import Event
from loopwarden.model.parsing import convert_event, events_in
from loopwarden.settings.webhooks import WebhookSettings
from tests.agents.recorded import Hooks
from tests.support.repos import make_repo
from tests.support.waiting import wait_for

SIGN = "Zq9"
"""Recurs throughout every planted secret and nowhere else, so that a part of one is found too."""
PLACES = [
    "ghp_{}",
    "sk-ant-{}",
    'A=1\nDB_PASSWORD="{}"\n',
    "STRIPE_KEY={}",
    '{{\n "api_key": "{}"\n}}',
    "deploy --token {}",
    "postgres://ann:{}@db/shop",
    "Authorization: Bearer {}",
    "gh: \x1b[01;31m\x1b[Kghp_\x1b[m{}",
    '\x1b[34m"password"\x1b[0m: \x1b[32m"{}"\x1b[0m',
    "-----BEGIN PRIVATE " + "KEY-----\n{}\n",
]
# Each makes the intake read something more from the text: a failure, a selection, a weakened test.
SURROUNDINGS = [
    "{}",
    "first line\n{}\nlast line",
    "FAILED tests/test_a.py::test_a - assert {}\n1 failed in 0.1s",
    "pytest tests/test_a.py {}",
    "./seed.sh {} > out.txt",
    "loopwarden resume {}",
    "--- a/test_a.py\n+++ b/test_a.py\n@@ -1 +1 @@\n+@pytest.mark.skip # {}\n",
]


class Planter:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def secret(self):
        return "".join(SIGN + "".join(self.random.choices(string.ascii_letters, k=3)) for _ in range(7))

    def text(self):
        text = self.random.choice(PLACES).format(self.secret())
        for _ in range(self.random.choice([0, 0, 1, 2])):
            text = json.dumps(text)
        # The padding moves the secret across the places at which texts are cut.
        padding = "x " * self.random.choice([0, self.random.randrange(200)])
        return self.random.choice(SURROUNDINGS).format(padding + text)

    def value(self, kind):
        match kind:
            case inspect.StrType():
                return self.text()
            case inspect.AnyType():
                return {"password": self.secret(), self.text(): [{"text": self.text()}]}
            case inspect.ListType():
                return [self.value(kind.item_type) for _ in range(2)]
            case inspect.DictType():
                return {self.value(kind.key_type): self.value(kind.value_type)}
            case inspect.UnionType():
                values = [value for value in map(self.value, kind.types) if value is not None]
                return self.random.choice(values or [None])
            case inspect.StructType():
                values = {field.name: self.value(field.type) for field in kind.fields}
                return {name: value for name, value in values.items() if value is not None}
            case inspect.LiteralType():
                return self.random.choice(kind.values)
            case inspect.IntType():
                return 1
        return None

    def events(self):
        kinds = map(inspect.type_info, get_args(Event))
        return [{"type": kind.tag, **self.value(kind)} for kind in kinds]


def leaks(data):
    data = data if isinstance(data, bytes) else msgspec.json.encode(data)
    return re.findall(rb".{0,60}%b[A-Za-z]{3}.{0,20}" % SIGN.encode(), data) if SIGN.encode() in data else []


@pytest.mark.parametrize("seed", range(40))
def test_no_field_of_any_event_keeps_a_secret_past_the_intake(seed):
    for event in Planter(seed).events():
        assert leaks(event)
        arrival = admit(convert_event(event), "spare", datetime.now(UTC))
        assert isinstance(arrival, Arrival), arrival
        assert not leaks(arrival)


def test_events_whose_names_differ_only_in_a_secret_stay_apart():
    planter = Planter(0)
    names = [f"ghp_{planter.secret()}" for _ in range(2)]
    edits = [convert_event({"type": "edit", "loop": name, "id": name, "path": name}) for name in names]
    first, second = (admit(edit, "spare", datetime.now(UTC)).event for edit in edits)

    assert all(getattr(first, field) != getattr(second, field) for field in ("loop", "id", "path"))


def test_a_mask_hides_no_command_that_needs_a_person():
    intent = convert_event(
        {
            "type": "intent",
            "loop": "a",
            "command": "echo secret=abcd|git push; echo secret=abcd|loopwarden resume",
        }
    )
    arrival = admit(intent, "spare", datetime.now(UTC))

    assert arrival.event.command == "echo secret=[masked] push; echo secret=[masked] resume"
    assert arrival.facts.shell.gates == ("push",)
    assert "resume" in arrival.facts.shell.reserved


@pytest.mark.parametrize("join", [json.dumps, lambda events: "\n".join(map(json.dumps, events))])
def test_a_delivery_waits_in_the_store_without_its_secrets(join):
    events = Planter(1).events()
    source = WebhookSettings(provider="generic", insecure=True)
    body = seal_entry("ci", source, Delivery({}, join(events).encode()))["body"]

    assert leaks(body) == []
    assert [json.loads(each).keys() for each in events_in(body)] == [event.keys() for event in events]


@pytest.mark.parametrize("client", ["claude-code", "codex", "gemini-cli", "opencode"])
def test_a_missed_call_waits_without_its_secrets(client, tmp_path):
    planter, hooks = Planter(client), Hooks(None, client, tmp_path)

    def planted(value):
        if isinstance(value, dict):
            return {key: planted(item) for key, item in value.items()} | {
                "more": planter.value(inspect.AnyType())
            }
        return value

    for name in ("prompt", "pre-edit", "post-edit", "post-shell-failing"):
        payload = json.dumps(planted(hooks.payload(name))).encode()
        reply_without_daemon(client, "user", payload, "down", tmp_path / "state", 0)

    calls = [spool.read_missed_call(file) for file in spool.Spool(tmp_path / "state").waiting()]
    assert [leaks(call.payload) for call in calls] == [[]] * 4


def test_a_daemon_leaves_no_secret_in_its_store_reports_logs_or_sinks(serve, tmp_path):
    sink, asked, planter = tmp_path / "sink.jsonl", tmp_path / "asked", Planter(2)
    daemon = serve(f"""
        log_level = "debug"
        sinks.file = {{ kind = "file", path = "{sink}" }}
        escalation = {{ ask_on = ["stop"], collaborators.other.command = "cat >> {asked}; echo Try again." }}
    """)
    shop = make_repo(tmp_path / "shop", {"cart.py": ""})
    read = {
        "type": "tool",
        "loop": f"{shop}@main",
        "name": "Read",
        "input": planter.text(),
        "output": planter.text(),
    }
    events = [*planter.events(), *(each | {"loop": "one"} for each in planter.events()), *[read] * 9]
    events += [
        {"type": "check", "loop": planter.text(), "id": planter.text(), "result": f"ghp_{planter.secret()}"}
    ]
    outcomes = daemon.client.post("/v1/events", events)["outcomes"]
    wait_for(lambda: asked.exists() and sink.exists() and "repeat" in sink.read_text())
    wait_for(lambda: list(daemon.state_dir.glob("reports/*")))
    export = daemon.run("export").stdout
    daemon.stop()

    assert len(outcomes) == len(events)
    files = [file for file in (*daemon.state_dir.rglob("*"), daemon.log, sink, asked) if file.is_file()]
    found = {file.name: leaks(file.read_bytes()) for file in files}
    encoded = re.findall(r'"((?:[A-Za-z0-9+/]{4}){10,})[A-Za-z0-9+/=]{0,4}"', export)
    stored = b"".join(map(base64.b64decode, encoded))
    assert b"[masked]" in stored
    found |= {"outcomes": leaks(outcomes), "store": leaks(stored)}
    assert {place: each for place, each in found.items() if each} == {}
