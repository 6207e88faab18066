import asyncio
import json
from contextlib import closing
from http.client import HTTPConnection

import pytest
from redis.exceptions import OutOfMemoryError

from loopwarden.engine import consumers
from loopwarden.model.events import Edit
from loopwarden.store.protocol import FORMAT, StoreDown
from tests.support.relay import post, running_relay
from tests.support.waiting import eventually, wait_for


def test_a_daemon_stops_when_told_although_redis_is_frozen(serve, redis_server):
    daemon = serve(f'[redis]\nurl = "{redis_server.url}"\n[schedules.pulse]\nevery = "1s"')
    daemon.client.emit([{"type": "edit", "loop": "shop", "path": "cart.py"}])
    redis_server.freeze()
    daemon.stop()
    assert daemon.process.returncode == 0
    assert "Traceback" not in daemon.log.read_text()


def readiness(port):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", "/readyz")
        return connection.getresponse().status


@pytest.mark.parametrize(
    ("fault", "cure", "cause"),
    [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "maxmemory"),
        (f"HSET loopwarden:store format {FORMAT + 1}", f"HSET loopwarden:store format {FORMAT}", "format"),
    ],
)
def test_a_relay_that_cannot_store_says_so_and_recovers(tmp_path, redis_server, fault, cure, cause):
    settings = f'redis.url = "{redis_server.url}"\nwebhooks.ci = {{ provider = "generic", insecure = true }}'
    with running_relay(tmp_path, settings) as port, redis_server.client() as redis:
        redis.execute_command(*fault.split())
        wait_for(lambda: post(port, "ci", {}, b"{}") == 503)
        assert readiness(port) == 503
        assert cause in (tmp_path / "serve.log").read_text()
        redis.execute_command(*cure.split())
        assert readiness(port) == 200
        assert post(port, "ci", {}, b"{}") == 202


async def test_an_idle_daemon_finds_out_that_redis_is_full(make_runtime, redis_server):
    runtime = make_runtime(redis={"url": redis_server.url})
    await runtime.probe_store()
    with redis_server.client() as redis:
        redis.config_set("maxmemory", 1)
    runtime.spawn("store", runtime.watch_store)

    async def fault():
        await runtime.probe_store()
        return runtime.health["store"].detail

    assert "maxmemory" in await eventually(fault)


def fill_up(redis):
    """Whatever the daemon frees, Redis stays full."""
    redis.config_set("maxmemory", 1)


def test_the_first_daemon_works_off_the_backlog_that_filled_redis(serve, redis_server):
    event = json.dumps({"type": "check", "loop": "ci", "result": "pass", "output": "ok\n" * 3000})
    with redis_server.client() as redis:
        redis.config_set("maxmemory", redis.info()["used_memory"] + 3_000_000)
        with pytest.raises(OutOfMemoryError):
            list(iter(lambda: redis.xadd("loopwarden:events", {"event": event}), None))
        accepted = redis.xlen("loopwarden:events")
        daemon = serve(f'redis.url = "{redis_server.url}"')
        wait_for(lambda: redis.xlen("loopwarden:events") == 0)
    assert len(daemon.outcomes()) == accepted
    wait_for(lambda: daemon.client.get("/v1/daemon")["health"]["store"]["ok"])


async def test_an_event_that_a_full_redis_refuses_does_not_hold_up_the_backlog(make_runtime, redis_server):
    runtime = make_runtime(redis={"url": redis_server.url})
    await runtime.store.append("events", {"event": b'{"type": "edit", "loop": "shop", "path": "cart.py"}'})
    with redis_server.client() as redis:
        fill_up(redis)
        refused = asyncio.create_task(runtime.engine.submit(Edit(loop="shop", path="tax.py")))
        await eventually(lambda: runtime.engine.trouble)
        consumers.start(runtime)
        await eventually(lambda: redis.xlen("loopwarden:events") == 0)
        await refused
        assert redis.xlen("loopwarden:outcomes") == 2
        with pytest.raises(StoreDown, match="maxmemory"):
            await runtime.engine.offer(Edit(loop="shop", path="stock.py"))


def test_doctor_says_what_helps_a_full_redis(serve, redis_server):
    daemon = serve(f'redis.url = "{redis_server.url}"')
    with redis_server.client() as redis:
        fill_up(redis)
    assert "Raise Redis's `maxmemory`" in " ".join(daemon.run("doctor").stdout.split())


def test_a_daemon_can_be_stopped_after_a_newer_release_has_upgraded_its_store(serve, redis_server):
    daemon, edit = serve(f'redis.url = "{redis_server.url}"'), '{"type": "edit", "loop": "a", "path": "a"}'
    with redis_server.client() as redis:
        redis.xadd("loopwarden:events", {"event": edit})
        wait_for(daemon.outcomes)
        step = redis.pipeline().hset("loopwarden:store", "format", FORMAT + 1)
        step.xadd("loopwarden:events", {"event": edit}).execute()
        wait_for(lambda: "newer loopwarden" in daemon.log.read_text())
        daemon.stop()
        assert redis.xlen("loopwarden:events") == 1
    assert "cannot commit an event" not in daemon.log.read_text()
