import io
import json

import pytest
from aiohttp.test_utils import TestClient as Browser
from aiohttp.test_utils import TestServer as Server

from loopwarden.service.daemon import start_components
from loopwarden.store.protocol import NOTICES
from loopwarden.web.app import MAX_BODY_BYTES, make_app
from loopwarden.web.routes import ROUTES, Host

EDIT = {"type": "edit", "loop": "shop", "path": "cart.py"}
TOKEN = {"Authorization": "Bearer right"}


@pytest.fixture
async def connect(make_runtime):
    clients = []

    async def open_(**settings):
        host = Host(make_runtime(**settings), token="right")
        host.runtime.engine.observers.append(host.stats.add)
        start_components(host.runtime, ("reports.component", "sinks.component"))
        clients.append(Browser(Server(make_app(host, ROUTES), handler_cancellation=True)))
        await clients[-1].start_server()
        return clients[-1], host.runtime

    yield open_
    for client in clients:
        await client.close()


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer "}])
async def test_over_tcp_only_health_needs_no_token(connect, headers):
    http, runtime = await connect()
    for path in ("/v1/loops", "/v1/notices", "/v1/outcomes", "/v1/daemon", "/metrics"):
        assert (await http.get(path, headers=headers)).status == 401
    assert (await http.post("/v1/events", json=EDIT, headers=headers)).status == 401
    assert await runtime.reader.loop("shop") is None
    assert [(await http.get(path)).status for path in ("/healthz", "/readyz")] == [200, 200]


async def test_a_token_does_not_open_the_users_files(connect):
    http, _ = await connect()
    assert (await http.post("/v1/shutdown", headers=TOKEN)).status == 403
    assert (await http.get("/v1/name?folder=/", headers=TOKEN)).status == 403


@pytest.mark.parametrize(
    ("body", "statuses"),
    [
        (json.dumps(EDIT, indent=2), ["counted"]),
        (json.dumps([EDIT, 7, EDIT]), ["counted", "rejected", "counted"]),
        (f"\ufeff{json.dumps(EDIT)}\r\n\r\n{{oops\r\n{json.dumps(EDIT)}", ["counted", "rejected", "counted"]),
        ("", []),
    ],
)
async def test_events_come_alone_in_an_array_or_as_lines(connect, body, statuses):
    http, _ = await connect()
    answer = await (await http.post("/v1/events", data=body.encode(), headers=TOKEN)).json()
    assert [outcome["status"] for outcome in answer["outcomes"]] == statuses


@pytest.mark.parametrize("query", ["", "?loop=shop"])
async def test_an_entry_that_is_no_notice_hides_none_that_is(connect, query):
    http, runtime = await connect()
    for fields in ({"notice": b"hello"}, {"text": b"{}"}):
        await runtime.store.append(NOTICES, fields)
    await http.post("/v1/events", json=[EDIT] * 5, headers=TOKEN)
    answer = await (await http.get(f"/v1/notices{query}", headers=TOKEN)).json()
    assert [notice["kind"] for notice in answer["notices"]] == ["warn"]


async def test_server_sent_notices_resume_from_the_last_event_id(connect):
    http, _ = await connect()

    async def first_event(response):
        lines = (await response.content.readuntil(b"\n\n")).decode().strip().splitlines()
        response.close()
        return dict(line.split(": ", 1) for line in lines)

    headers = TOKEN | {"Accept": "text/event-stream"}
    live = await http.get("/v1/notices", headers=headers)
    await http.post("/v1/events", json=[EDIT] * 8, headers=TOKEN)
    warning = await first_event(live)
    stop = await first_event(
        await http.get("/v1/notices", headers=headers | {"Last-Event-ID": warning["id"]})
    )
    assert [json.loads(event["data"])["kind"] for event in (warning, stop)] == ["warn", "stop"]


async def test_readiness_fails_with_a_source_but_not_with_a_sink(connect):
    http, runtime = await connect()
    runtime.report("sink:team", False, "refused", vital=False)
    assert (await http.get("/readyz")).status == 200
    runtime.report("watch:/home/dev/secret-project", False, "missing")
    response = await http.get("/readyz")
    assert (response.status, (await response.json())["failing"]) == (503, ["watch"])


async def test_too_much_is_refused_with_the_limit(connect):
    http, _ = await connect(http={"max_rate": 2})
    large = await http.post("/v1/events", data=io.BytesIO(b" " * (MAX_BODY_BYTES + 1)), headers=TOKEN)
    assert (large.status, "25 MB" in (await large.json())["error"]) == (413, True)
    assert 429 in [(await http.get("/healthz")).status for _ in range(200)]


async def test_metrics_count_what_was_committed(connect):
    http, _ = await connect()
    await http.post("/v1/events", json=[*[EDIT] * 5, {}], headers=TOKEN)
    lines = (await (await http.get("/metrics", headers=TOKEN)).text()).splitlines()
    assert 'loopwarden_events_total{status="counted"} 5.0' in lines
    assert 'loopwarden_events_total{status="rejected"} 1.0' in lines
    assert 'loopwarden_notices_total{kind="warn"} 1.0' in lines
    assert "loopwarden_event_latency_seconds_count 6.0" in lines
    assert 'loopwarden_lag_entries{stream="events"} 0.0' in lines


async def test_a_list_of_loops_that_takes_several_pieces_is_one_whole_answer(connect):
    http, _ = await connect()
    events = [EDIT | {"loop": f"{'long' * 200}-{number}"} for number in range(300)]
    await http.post("/v1/events", json=events, headers=TOKEN)
    loops = (await (await http.get("/v1/loops", headers=TOKEN)).json())["loops"]
    assert sorted(each["loop"] for each in loops) == sorted(each["loop"] for each in events)
