import asyncio
import shutil
import subprocess
import tempfile
import traceback

import pytest

from loopwarden.errors import BadSettings
from loopwarden.store.protocol import StoreDown, Transaction
from loopwarden.store.redis import link
from loopwarden.store.redis.link import connect
from tests.store.contents import assert_filled, contents, fill
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisServer, free_port, require_redis
from tests.support.waiting import eventually

LEAST_RIGHTS = "~loopwarden:* +@read +@write +@scripting +@connection -@dangerous +info"


def user_url(server, rights=LEAST_RIGHTS):
    with server.client() as client:
        client.execute_command("ACL", "SETUSER", "ann", "on", ">hunter2/@#", *rights.split())
    return f"redis://ann:hunter2%2F%40%23@127.0.0.1:{server.port}/3"


def shown(failure):
    return "".join(traceback.format_exception(failure.value, limit=0))


async def test_a_user_limited_to_the_prefix_can_do_everything(opened, redis_server):
    url = user_url(redis_server)
    original = opened()
    await fill(original)
    records = []
    await original.dump(records.append)
    store = opened(url)
    await store.identity()
    await store.restore(records)
    assert len(await contents(store)) == len(records)
    await assert_filled(store)
    await fill(opened(url, "loopwarden:second"))
    assert await store.lease("l", "me", 60)
    await store.release("l", "me")
    await store.touch("events", "engine", "me", [(await store.latest("events"))[0].id])
    await store.trim("events", 0, 0)
    await store.leave("events", "engine")
    await store.sweep()
    with pytest.raises(StoreDown, match="permissions"):
        await opened(url, "other").identity()


@pytest.mark.parametrize("command", ["xadd", "ltrim", "zadd"])
async def test_a_missing_right_stops_a_commit_before_its_first_write(opened, redis_server, command):
    store = opened(user_url(redis_server, f"{LEAST_RIGHTS} -{command}"))
    with pytest.raises(StoreDown, match=f"may not run {command.upper()}"):
        await fill(store)
    with redis_server.client() as client:
        assert client.info("keyspace") == {}


async def test_a_wrong_password_is_reported_and_not_shown(opened, redis_server):
    with pytest.raises(StoreDown, match="invalid username-password") as failure:
        await opened(user_url(redis_server).replace("hunter2", "hunter3")).identity()
    assert "hunter" not in shown(failure)


async def test_a_password_that_the_server_quotes_is_not_shown(opened, tmp_path):
    require_redis()
    with (
        RedisServer(tmp_path, options=["--rename-command", "AUTH", ""]) as server,
        pytest.raises(StoreDown, match="unknown command") as failure,
    ):
        await opened(f"redis://:hunter2@127.0.0.1:{server.port}").identity()
    assert "hunter" not in shown(failure)


@pytest.mark.parametrize(
    "url",
    [
        "redis://ann:hunter/2@localhost",
        "redis://ann:12/hunter@localhost",
        "redis://hunter:12#2@localhost",
        "redis://hunter:12?2@localhost",
        "redis://ann:hunter2",
        "redis://:hunter2@localhost/zero",
        "redis://:hunter2@localhost?no_such_option=1",
        "rediss://:hunter2@localhost?ssl_cert_reqs=perhaps",
        "redis://:hunter2@[::1",
        "http://:hunter2@localhost",
        "unix://",
    ],
)
def test_a_malformed_url_is_a_settings_error_that_quotes_none_of_it(url):
    with pytest.raises(BadSettings, match=r"redis\.url") as failure:
        connect(url)
    assert "hunter" not in shown(failure)


async def test_tls_works_and_checks_the_certificate(opened, tmp_path):
    require_redis()
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    options = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key]
    with RedisServer(tmp_path, options=[*options, "--tls-ca-cert-file", certificate]):
        url = f"rediss://127.0.0.1:{port}?ssl_certfile={certificate}&ssl_keyfile={key}"
        store = opened(f"{url}&ssl_ca_certs={certificate}")
        await fill(store)
        await assert_filled(store)
        for untrusting in (url, f"{url}&ssl_ca_certs={certificate}".replace("127.0.0.1", "localhost")):
            with pytest.raises(StoreDown, match="certificate verify failed"):
                await opened(untrusting).identity()


async def test_a_unix_socket_works(opened):
    require_redis()
    with (
        tempfile.TemporaryDirectory() as short,
        RedisServer(short, options=["--unixsocket", f"{short}/s"]) as server,
    ):
        identity = await opened(server.url).identity()
        assert await opened(f"unix://{short}/s").identity() == identity


async def test_a_frozen_server_is_reported_and_gets_nothing_twice(opened, redis_server, monkeypatch):
    store = opened(f"{redis_server.url}?retry_on_timeout=true&protocol=3&decode_responses=true")
    commit = Transaction(entries=[("outcomes", {"a": b""})])
    await store.commit(Transaction())
    for write in (store.append("events", {"a": b""}), store.commit(commit)):
        await store.identity()
        redis_server.freeze()
        with monkeypatch.context() as patch:
            patch.setattr(link, "_ANSWER_SECONDS", 0.1)
            with pytest.raises(StoreDown, match="did not answer"):
                await write
        redis_server.thaw()
    await eventually(lambda: store.latest("outcomes"))
    await store.commit(commit)
    assert await store.backlog("events", "g") == await store.backlog("outcomes", "g") == 1


async def test_a_wait_may_last_longer_than_the_patience_for_an_answer(opened, redis_url, monkeypatch):
    store = opened(redis_url)
    await store.identity()
    monkeypatch.setattr(link, "_ANSWER_SECONDS", 1)
    assert await store.read("events", "0-0", block=1.1) == []


async def test_more_calls_than_connections_wait_their_turn(opened, redis_url):
    store = opened(redis_url)
    assert len(set(await asyncio.gather(*(store.append("events", {"a": b""}) for _ in range(300))))) == 300


async def test_a_server_that_is_still_loading_is_down_until_it_has_loaded(opened, tmp_path):
    require_redis()
    slowly = ["--key-load-delay", 2000, "--loading-process-events-interval-bytes", 1024]
    with RedisServer(tmp_path, options=slowly) as server:
        store = opened(server.url)
        marks = [f"{n:0200}" for n in range(300)]
        await store.commit(Transaction(marks=marks))
        with server.client() as client:
            client.save()
        server.kill()
        starting = asyncio.create_task(asyncio.to_thread(server.start))
        causes = set()

        async def loaded():
            try:
                return (await store.load((), marks)).marks
            except StoreDown as error:
                causes.add(str(error))

        assert await eventually(loaded) == set(marks)
        await starting
    assert any("loading the dataset" in cause for cause in causes)


async def burst(store):
    """Leaves twenty idle connections."""
    await asyncio.gather(*(store.read("events", "0-0", block=0.05) for _ in range(20)))


async def test_one_silent_connection_discards_the_idle_ones(
    opened, shared_redis_server, redis_url, monkeypatch
):
    with Proxy(lambda: shared_redis_server.port) as proxy:
        store = opened(f"redis://127.0.0.1:{proxy.port}")
        await burst(store)
        proxy.silence()
        with monkeypatch.context() as patch:
            patch.setattr(link, "_ANSWER_SECONDS", 0.1)
            with pytest.raises(StoreDown, match="did not answer"):
                await store.identity()
        await burst(store)


async def test_a_connection_that_was_long_idle_is_not_trusted(
    opened, shared_redis_server, redis_url, monkeypatch
):
    with Proxy(lambda: shared_redis_server.port) as proxy:
        store = opened(f"redis://127.0.0.1:{proxy.port}")
        await burst(store)
        proxy.silence()
        monkeypatch.setattr(link, "_LONGEST_IDLE_SECONDS", 0)
        await burst(store)
