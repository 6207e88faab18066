import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from loopwarden.forges import intake
from loopwarden.forges.delivery import MAX_BYTES
from loopwarden.store.protocol import BEGINNING, WEBHOOKS
from loopwarden.web.routes import HOST, Host
from loopwarden.web.routes.webhooks import routes
from tests.forges.deliveries import comment, pushed, signed
from tests.forges.stage import outcomes, source
from tests.support.waiting import eventually

SOURCES = {
    "work": source(),
    "open": {"provider": "github", "insecure": True},
    "polled": {"provider": "github", "poll": ["acme/shop"], "api_url": "http://127.0.0.1:1"},
}


@pytest.fixture
async def receiver(make_runtime):
    clients = []

    async def start(**settings):
        app = web.Application()
        app[HOST] = Host(make_runtime(webhooks=SOURCES, **settings))
        app.add_routes(routes)
        clients.append(client := TestClient(TestServer(app, host="127.0.0.1")))
        await client.start_server()
        return client, app[HOST].runtime

    yield start
    for client in clients:
        await client.close()


async def post(client, delivery, name="work"):
    async with client.post(f"/webhooks/{name}", headers=delivery.headers, data=delivery.body) as response:
        return response.status


@pytest.mark.parametrize(
    ("name", "secret", "status"),
    [
        ("work", "example-secret", 202),
        ("work", "guess", 401),
        ("open", "", 202),
        ("polled", "", 404),
        ("no", "", 404),
    ],
)
async def test_only_what_is_accepted_is_stored(receiver, name, secret, status):
    client, runtime = await receiver()
    assert await post(client, signed("ping", {}, secret), name) == status
    assert len(await runtime.store.read(WEBHOOKS, BEGINNING)) == (status == 202)


async def test_an_unknown_kind_and_a_malformed_body_each_get_202_and_an_outcome(receiver):
    client, runtime = await receiver()
    for delivery in (signed("sponsorship", {}), signed("push", b"{"), pushed("a1")):
        assert await post(client, delivery) == 202
    intake.start(runtime)
    await eventually(lambda: outcomes(runtime, status="counted"))
    unknown, malformed, _ = await outcomes(runtime)
    assert (unknown["status"], unknown["loop"], malformed["status"]) == ("ignored", None, "rejected")
    assert "sponsorship" in unknown["reason"]
    assert await runtime.store.read(WEBHOOKS, BEGINNING) == []


async def test_a_delivery_of_25_mb_is_handled(receiver):
    client, runtime = await receiver()
    delivery = comment("ada", "x" * (MAX_BYTES - len(comment("ada", "").body)))
    assert len(delivery.body) == MAX_BYTES
    assert await post(client, delivery._replace(body=chunks(delivery.body))) == 202
    intake.start(runtime)
    assert await eventually(lambda: outcomes(runtime, type="comment", event="comment:1"))


async def chunks(*parts):
    for part in parts:
        yield part


async def test_a_larger_one_is_refused_before_its_body_is_sent(receiver):
    client, _ = await receiver()
    reader, writer = await asyncio.open_connection(client.host, client.port)
    writer.write(b"POST /webhooks/work HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % (MAX_BYTES + 1))
    assert b" 413 " in await reader.readline()
    writer.close()


async def test_one_in_chunks_is_refused_at_the_limit(receiver):
    client, _ = await receiver()
    assert await post(client, signed("ping", {})._replace(body=chunks(b"x" * MAX_BYTES, b"x"))) == 413


async def test_a_full_backlog_gets_503(receiver):
    client, _ = await receiver(http={"max_backlog": 2})
    assert [await post(client, pushed("a1")) for _ in range(3)] == [202, 202, 503]


async def test_a_backlog_that_is_worked_off_gets_none(receiver):
    client, runtime = await receiver(http={"max_backlog": 2})
    intake.start(runtime)
    for number in range(5):
        assert await post(client, pushed(f"a{number}")) == 202
        await eventually(lambda number=number: outcomes(runtime, reason=f"the head is now a{number}"))


async def test_with_redis_down_it_answers_503_and_loses_nothing_that_it_accepted(redis_server, receiver):
    client, runtime = await receiver(redis={"url": redis_server.url})
    assert await post(client, pushed("a1")) == 202
    redis_server.kill()
    intake.start(runtime)
    assert await post(client, pushed("b2")) == 503
    redis_server.start()

    async def accepted():
        return await post(client, pushed("c3")) == 202

    await eventually(accepted)
    await eventually(lambda: outcomes(runtime, reason="the head is now c3"))
    assert [each["reason"][-2:] for each in await outcomes(runtime)] == ["a1", "c3"]
