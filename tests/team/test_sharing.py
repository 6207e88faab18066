"""Several daemons on one Redis, with no leader."""

import asyncio
from collections import Counter
from datetime import UTC, datetime

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient as Browser
from aiohttp.test_utils import TestServer as Server

from loopwarden.engine import consumers
from loopwarden.engine.consumers import feed_engine, read_event, run_jobs
from loopwarden.engine.publish import JOBS_PREFIX
from loopwarden.forges import intake
from loopwarden.model.events import Edit, Log
from loopwarden.model.jobs import FetchDiff
from loopwarden.model.notices import Kind, Notice
from loopwarden.sinks import component as sinks
from loopwarden.sources import schedules
from loopwarden.store.protocol import EVENTS, NOTICES, StoreDown
from loopwarden.web.app import make_app
from loopwarden.web.routes import RELAY_ROUTES, Host
from tests.support.outcomes import outcomes
from tests.support.waiting import eventually


def edit(number):
    return Edit(loop="shop", path=f"{number}.py", id=f"e{number}")


async def die(runtime, monkeypatch):
    """As by kill -9: it gives back nothing that it holds."""

    async def silence(*_):
        raise StoreDown("dead")

    for name in ("release", "commit"):
        monkeypatch.setattr(runtime.store, name, silence)
    await runtime.close()


def hanging(begun):
    async def hang(_):
        begun.set()
        await asyncio.Event().wait()

    return hang


async def test_an_event_that_reaches_every_daemon_and_the_stream_is_counted_once(member):
    team = [member(site) for site in "abc"]
    for daemon in team:
        consumers.start(daemon)
    for number in range(20):
        onto_the_stream = team[0].store.append(EVENTS, {"event": msgspec.json.encode(edit(number))})
        await asyncio.gather(onto_the_stream, *(daemon.engine.submit(edit(number)) for daemon in team))
    found = await outcomes(team[0], 80)
    assert Counter(each["status"] for each in found) == {"counted": 20, "duplicate": 60}
    assert (await team[1].reader.loop("shop")).activity.changes == 20


async def test_a_schedule_fires_once_for_each_due_time_and_outlives_its_daemons(member, monkeypatch):
    team = [member(site, schedules={"pulse": {"every": "100ms"}}) for site in "abc"]
    for daemon in team:
        schedules.start(daemon)
    before = len(await outcomes(team[2], 3))
    for daemon in team[:2]:
        await die(daemon, monkeypatch)
    fired = [each["event"] for each in await outcomes(team[2], before + 6) if each["type"] == "tick"]
    assert len(fired) == len(set(fired))


async def test_a_dead_daemons_stream_is_taken_over_where_it_stopped(member, monkeypatch):
    first, second, begun = member("a"), member("b"), asyncio.Event()
    first.spawn("events", lambda: feed_engine(first.engine, EVENTS, hanging(begun)))
    await second.store.append(EVENTS, {"event": msgspec.json.encode(edit(0))})
    await begun.wait()
    await second.store.append(EVENTS, {"event": msgspec.json.encode(edit(1))})
    second.spawn("events", lambda: feed_engine(second.engine, EVENTS, read_event))
    await die(first, monkeypatch)
    assert [each["event"] for each in await outcomes(second, 2)] == ["e0", "e1"]


async def test_a_dead_daemons_job_is_done_by_another(member, monkeypatch):
    first, second, begun = member("a"), member("b"), asyncio.Event()

    async def do(task):
        return [Log(loop=task.loop, id="fetched")]

    first.spawn("jobs", lambda: run_jobs(first.engine, "q", hanging(begun)))
    await second.store.append(
        JOBS_PREFIX + "q", {"task": msgspec.json.encode(FetchDiff(loop="shop", sha="1"))}
    )
    await begun.wait()
    second.spawn("jobs", lambda: run_jobs(second.engine, "q", do))
    await die(first, monkeypatch)
    assert [each["event"] for each in await outcomes(second, 1)] == ["fetched"]
    assert await second.store.backlog(JOBS_PREFIX + "q", "workers") == 0


async def test_a_notice_that_a_dead_daemon_was_sending_is_sent_by_another(member, monkeypatch):
    calls, over = [], asyncio.Event()

    async def receive(request):
        calls.append((await request.json())["id"])
        if len(calls) == 1:
            await over.wait()
        return web.Response()

    app = web.Application()
    app.router.add_post("/", receive)
    async with Server(app) as server:
        table = {"team": {"kind": "webhook", "url": str(server.make_url("/")), "timeout": "1h"}}
        first, second = member("a", sinks=table), member("b", sinks=table)
        sinks.start(first)
        notice = Notice(id="n1", time=datetime.now(UTC), loop="shop", kind=Kind.STOP, summary="it loops")
        await second.store.append(NOTICES, {"notice": msgspec.json.encode(notice)})
        await eventually(lambda: calls)
        sinks.start(second)
        await die(first, monkeypatch)
        await eventually(lambda: calls == ["n1", "n1"])
        over.set()


@pytest.mark.parametrize("relays", [1, 2])
async def test_relays_push_back_while_no_daemon_reads_and_lose_nothing_that_they_accepted(member, relays):
    settings = {"http": {"max_backlog": 4}, "webhooks": {"ci": {"provider": "generic", "insecure": True}}}
    apps = [make_app(Host(member("relay", **settings)), RELAY_ROUTES) for _ in range(relays)]
    clients, accepted = [Browser(Server(app)) for app in apps], []

    async def deliver(client):
        event = edit(len(accepted))
        response = await client.post("/webhooks/ci", data=msgspec.json.encode(event))
        assert (response.status, "Retry-After" in response.headers) in [(202, False), (503, True)]
        accepted.extend([event.id] * (response.status == 202))
        return response.status == 202

    for client in clients:
        await client.start_server()
        assert not all([await deliver(client) for _ in range(6)])
    assert len(accepted) == 4

    daemon = member("a", **settings)
    intake.start(daemon)
    await eventually(lambda: deliver(clients[0]))
    assert [each["event"] for each in await outcomes(daemon, 5)] == accepted
    for client in clients:
        await client.close()
