import json

import pytest
from pydantic import ValidationError

from loopwarden.settings import Settings
from loopwarden.store.protocol import StoreDown, Transaction, Write
from loopwarden.store.redis import link
from tests.store.redis.test_link import user_url
from tests.support.redis_server import free_port
from tests.support.sentinels import SERVICE, Sentinel
from tests.support.waiting import eventually, wait_for


@pytest.fixture
async def open_redis():
    stores = []

    def open_one(**settings):
        stores.append(Settings.model_validate({"redis": settings}).open_store())
        return stores[-1]

    yield open_one
    for store in stores:
        await store.close()


async def succeeds(call):
    try:
        await call
    except StoreDown:
        return False
    return True


def length_of_events(server):
    with server.client() as client:
        return client.xlen("loopwarden:events")


async def test_writes_move_to_the_new_primary_although_the_old_one_still_takes_them(
    open_redis, replicated_redis
):
    store = open_redis(**replicated_redis.settings())
    identity, old = await store.identity(), replicated_redis.primary()
    with old.client() as client:
        client.execute_command("ACL", "SETUSER", "default", "-slaveof", "-replicaof")  # It cannot be demoted.
        client.pipeline(transaction=False).set("mark", "", ex=60).wait(1, 60_000).execute()
    replicated_redis.promote()

    async def reaches_the_new_primary():
        await succeeds(store.append("events", {"a": b""}))
        return length_of_events(replicated_redis.primary())

    await eventually(reaches_the_new_primary)
    assert await store.identity() == identity
    with old.client() as client:
        assert client.role()[0] == b"master"


async def test_a_dead_sentinel_is_passed_over_and_redis_stays_usable_with_none(open_redis, replicated_redis):
    (sentinel,) = replicated_redis.sentinels
    store = open_redis(url=replicated_redis.url, sentinels=[f"127.0.0.1:{free_port()}", sentinel.address])
    await store.append("events", {"a": b""})
    sentinel.kill()
    with replicated_redis.servers[0].client() as client:
        client.client_kill_filter(_type="normal")
    await eventually(lambda: succeeds(store.commit(Transaction(writes={"a": Write(b"", 60)}))))


async def test_sentinels_have_their_own_password_and_a_failure_names_its_cause(
    open_redis, redis_server, tmp_path
):
    url = user_url(redis_server).replace(f"127.0.0.1:{redis_server.port}", SERVICE)
    users = "user default off\nuser bob on >open-sesame +sentinel|masters"
    with Sentinel(tmp_path, redis_server, 1, 600, config=users) as sentinel:
        right = {"url": url, "sentinels": [sentinel.address]}
        right |= {"sentinel_username": "bob", "sentinel_password": "open-sesame"}
        await open_redis(**right).append("events", {"a": b""})
        with redis_server.client() as client:
            assert list(client.info("keyspace")) == ["db3"]
        for wrong, cause in [
            ({"sentinel_password": "open-barley"}, "invalid username-password"),
            ({"url": url.replace(SERVICE, "shop")}, "it watches only Shop"),
            ({"sentinels": [f"127.0.0.1:{free_port()}"]}, "connecting to"),
        ]:
            with pytest.raises(StoreDown, match=f"no Sentinel names its primary.*{cause}") as failure:
                await open_redis(**right | wrong).identity()
            assert "open-" not in str(failure.value)
            assert "Start the Sentinels" in failure.value.mend


async def test_nothing_is_accepted_until_the_replica_has_it(open_redis, replicated_redis, monkeypatch):
    primary, replica = replicated_redis.servers
    store = open_redis(url=user_url(primary).replace("/3", "/0"), wait_replicas=1)
    commit = Transaction(entries=[("events", {"a": b""})])
    replica.freeze()
    with monkeypatch.context() as patch:
        patch.setattr(link, "_REPLICA_SECONDS", 0.05)
        # The second sending finds the commit applied, and must wait all the same.
        for write in (store.commit(commit), store.commit(commit), store.append("events", {"a": b""})):
            with pytest.raises(StoreDown, match=r"0 confirmed .* `redis\.wait_replicas` asks for 1"):
                await write
        with pytest.raises(StoreDown, match="short of replicas") as failure:
            await store.check_writable()
        assert "Bring the replicas back" in failure.value.mend
    replica.thaw()
    await eventually(lambda: succeeds(store.commit(commit)))
    assert length_of_events(replica) == 2


def test_a_daemon_goes_on_counting_after_a_failover_and_doctor_reads_the_primary(serve, replicated_redis):
    daemon = serve(replicated_redis.table(wait_replicas=1))
    edits = [{"type": "edit", "loop": "shop", "path": "cart.py"}] * 3
    daemon.client.emit(edits)
    replicated_redis.promote()
    replicated_redis.settle()
    wait_for(lambda: daemon.client.get("/v1/daemon")["health"]["store"]["ok"])
    daemon.client.emit(edits)
    assert daemon.loops()["shop"]["edits"] == {"cart.py": 6}
    links = json.loads(daemon.run("doctor", "--json").stdout)["links"]
    assert [each["state"] for each in links if each["name"] == "store"] == ["ok"]


def test_doctor_says_what_a_failover_can_lose(serve, replicated_redis):
    said = " ".join(serve(replicated_redis.table()).run("doctor").stdout.split())
    assert "a failover can lose the latest events, unless `redis.wait_replicas` is 1" in said


@pytest.mark.parametrize(
    ("redis", "cause"),
    [
        ({"sentinels": ["a:26379"]}, "needs a `url` that names the primary"),
        ({"url": "unix:///run/redis.sock", "sentinels": ["a:26379"]}, "needs a `url` that names the primary"),
        ({"url": "redis://shop", "sentinels": ["a"]}, "is not HOST:PORT"),
        ({"url": "redis://shop", "sentinels": ["redis://:hunter2@a:26379"]}, "not as a URL"),
        ({"url": "redis://shop", "sentinel_password": "hunter2"}, "need `sentinels`"),
        ({"wait_replicas": 1}, "needs a `url`"),
    ],
)
def test_settings_that_cannot_work_name_the_cause(redis, cause):
    with pytest.raises(ValidationError, match=cause) as failure:
        Settings.model_validate({"redis": redis})
    assert "hunter" not in str(failure.value)
