"""The agent token opens all that an agent may do, and nothing in a person's or a forge's name."""

import json
import re

import pytest
from aiohttp.test_utils import TestClient as Browser
from aiohttp.test_utils import TestServer as Server
from pydantic import ValidationError

from loopwarden.settings import Settings
from loopwarden.web.app import make_app
from loopwarden.web.routes import ROUTES, Host

PULL = "forge.test/acme/shop#7"
EDIT = {"type": "edit", "loop": "shop", "path": "cart.py"}
NOT_AN_AGENTS = [
    {"type": "resume"},
    {"type": "resume", "source": "cli", "actor": "ana"},
    {"type": "extend", "max": 9, "reason": "more"},
    {"type": "extend"},
    {"type": "known", "failures": ["test_total"]},
    {"type": "approve", "gate": "push"},
    {"type": "wrong"},
    {"type": "prompt", "text": "Go on", "attended": True},
    {"type": "reset", "reason": " "},
    {"type": "reset", "how": "rollback", "path": "cart.py"},
    {"type": "open", "allow": ["deploy"]},
    {"type": "turn", "loop": "elsewhere", "came_from": "shop"},
    {"type": "tick"},
    {"type": "check", "loop": PULL, "result": "pass", "source": "webhook:work"},
    {"type": "check", "loop": "forge.test/acme/shop@*", "result": "pass", "sha": "a" * 40},
    {"type": "check", "loop": "schedule:nightly", "result": "pass"},
    {"type": "commit", "loop": PULL, "sha": "a" * 40, "agent": False},
    {"type": "review", "loop": PULL, "result": "approved"},
    {"type": "comment", "loop": PULL, "body": "/loopwarden resume"},
    {"type": "close", "loop": PULL, "merged": True},
]


@pytest.fixture
async def runtime(make_runtime):
    return make_runtime(http={"agent_token": "for-agents"})


@pytest.fixture
async def http(runtime):
    app = make_app(Host(runtime, token="for-people"), ROUTES)
    async with Browser(Server(app), headers={"Authorization": "Bearer for-agents"}) as browser:
        yield browser


async def send(http, *events):
    return (await (await http.post("/v1/events", json=events)).json())["outcomes"][-1]


async def test_a_batch_with_an_event_that_is_not_an_agents_is_refused_whole(http, runtime):
    for event in NOT_AN_AGENTS:
        answer = await http.post("/v1/events", json=[EDIT, {"loop": "shop", **event}])
        assert answer.status == 403, event
        assert "(event 2); no event was taken" in (await answer.json())["error"]
    assert await runtime.store.latest("outcomes") == []


@pytest.mark.parametrize(
    "body",
    [
        b'{"type": "r\\u0065sume", "loop": "shop"}',
        b'{"type": "edit", "loop": "shop", "type": "resume"}',
        json.dumps({"type": "resume", "loop": "shop", "reason": None}, indent=2).encode("utf-16"),
    ],
)
async def test_no_spelling_gets_a_persons_event_through(http, body):
    assert (await http.post("/v1/events", data=body)).status == 403


async def test_every_other_route_that_changes_something_is_refused(http):
    posts = {route.resource.canonical for route in http.app.router.routes() if route.method == "POST"}
    paths = [re.sub(r"{\w+}", "resume", path) for path in posts if not path.startswith("/webhooks/")]
    allowed = {path for path in paths if (await http.post(path, json={})).status != 403}
    assert (allowed, len(paths) > 15) == ({"/v1/events", "/v1/solve"}, True)


async def test_an_agent_reports_asks_reads_recovers_and_acknowledges(http):
    stop = await send(http, *[EDIT] * 8)
    assert (await send(http, {**EDIT, "type": "intent"}))["deny"]
    for path in ("/v1/notices", "/v1/loops", "/v1/check?loop=shop", "/v1/history?loop=shop"):
        assert (await http.get(path)).status == 200
    acknowledged = await send(http, {"type": "ack", "notice": stop["notice"], "actor": "ana"})
    assert acknowledged["reason"].startswith("the agent ana acknowledged")
    assert (await send(http, {"type": "reset", "loop": "shop", "reason": "Round once"}))["verdict"] == "ok"
    assert (await send(http, {"type": "edit", "loop": "shop"}))["status"] == "rejected"


async def test_an_agents_event_cannot_name_another_sender_or_outwait_a_stop(http, runtime):
    await send(http, *[EDIT] * 8)
    later = {"type": "turn", "loop": "shop", "time": "2099-01-01T00:00:00Z"}

    assert (await send(http, {**later, "source": "driver", "actor": "person"}))["verdict"] == "stop"
    event = (await runtime.reader.history("shop"))[-1].event
    assert (event.source, event.actor) == ("agent", "agent")


async def test_a_new_contract_does_not_lift_an_escalation_but_a_person_does(http):
    contract = {"type": "open", "loop": "shop", "max": 1, "source": "cli"}
    await send(http, contract, EDIT, {"type": "check", "loop": "shop", "result": "fail"})

    refused = await send(http, contract)
    assert (refused["status"], refused["verdict"]) == ("rejected", "escalate")
    answer = await http.post("/v1/events", json=contract, headers={"Authorization": "Bearer for-people"})
    assert (await answer.json())["outcomes"][0]["verdict"] == "ok"


@pytest.mark.parametrize(("token", "cause"), [("same", "must differ"), (" ", "is empty")])
def test_the_agent_token_must_be_a_token_of_its_own(token, cause):
    with pytest.raises(ValidationError, match=cause):
        Settings.model_validate({"http": {"token": "same", "agent_token": token}})
