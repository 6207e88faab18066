from contextlib import closing
from http.client import HTTPConnection

import pytest

from loopwarden.service import store_watch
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
        ("HSET loopwarden:store format 2", "HSET loopwarden:store format 1", "format"),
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
    store_watch.start(runtime)

    async def fault():
        await runtime.probe_store()
        return runtime.health["store"].detail

    assert "maxmemory" in await eventually(fault)
