"""What is particular to Redis: its public streams, and a server that misbehaves."""

import asyncio
import subprocess

import pytest

from loopwarden.store import redis as redis_store
from loopwarden.store.protocol import (
    BEGINNING,
    FORMAT,
    NewerFormat,
    NotEmpty,
    Receipt,
    SavedDocument,
    StoreDown,
    Transaction,
    Write,
)
from loopwarden.store.redis import backup as holds
from loopwarden.store.redis.backup import Hold, holding
from loopwarden.store.redis.layout import Keys
from loopwarden.store.redis.link import connect
from tests.store.contents import assert_filled, contents, fill
from tests.support.redis_server import leaked_keys
from tests.support.waiting import eventually

KEYS = Keys("loopwarden")


@pytest.fixture
def store(opened, redis_url):
    return opened(redis_url)


@pytest.fixture
def client(shared_redis_server, redis_url):
    with shared_redis_server.client() as client:
        yield client


@pytest.fixture
async def link(redis_url):
    link = connect(redis_url)
    yield link
    await link.close()


def everything(client):
    return {key: client.dump(key) for key in client.scan_iter()}


def one_of_each():
    return Transaction(
        marks=["m"],
        writes={"d": Write(b"", 60)},
        history={"h": [b""]},
        due={("t", "k"): 1},
        entries=[("outcomes", {"a": b""})],
    )


async def test_the_public_streams_work_with_plain_redis_cli(store, redis_url):
    def cli(*words):
        return subprocess.run(["redis-cli", "-u", redis_url, *words], capture_output=True, check=True).stdout

    for stream in ("events", "webhooks"):
        cli("XADD", f"loopwarden:{stream}", "*", "event", "{}", b"\xff", "odd")
        (entry,) = await store.take(stream, "engine", "c")
        assert entry.fields == {"event": b"{}", "\ufffd": b"odd"}
    for stream in ("outcomes", "notices"):
        await store.commit(Transaction(entries=[(stream, {"name": b"value"})]))
        assert cli("XRANGE", f"loopwarden:{stream}", "-", "+").split()[1:] == [b"name", b"value"]


async def test_prefixes_keep_stores_apart(opened, redis_url):
    one, same, other = (opened(redis_url, prefix) for prefix in ("a1", "a1", "a?"))
    await fill(one)
    assert await one.identity() == await same.identity() != await other.identity()
    assert await contents(other) == []


async def test_a_consumer_is_forgotten_once_its_entries_are_taken_over(store, client):
    for consumer in ("dead", "slow"):
        await store.append("events", {"a": b""})
        await store.take("events", "g", consumer)
    await store.reclaim("events", "g", "heir", 0, count=1)
    assert {each["name"] for each in client.xinfo_consumers("loopwarden:events", "g")} == {b"heir", b"slow"}


async def test_the_backlog_allows_for_entries_that_another_program_removed(store, client):
    ids = [await store.append("events", {"a": b""}) for _ in range(9)]
    await store.take("events", "g", "c", count=1)
    client.xdel("loopwarden:events", ids[1], ids[5])
    await store.take("events", "g", "c", count=1)
    assert await store.backlog("events", "g") == 7


async def test_a_long_backlog_is_counted_without_reading_it(store, client):
    await store.commit(Transaction(entries=[("events", {"a": b""})] * 5000))
    first, _ = await store.take("events", "g", "c", count=2)
    await store.commit(Transaction(receipts=[Receipt("events", "g", first.id, True)]))
    client.config_resetstat()
    assert await store.backlog("events", "g") == 4999
    assert client.info("commandstats")["cmdstat_xrange"]["calls"] <= 3


async def test_sweep_takes_expired_documents_out_of_the_index(store, client):
    await store.commit(
        Transaction(writes={str(n): Write(b"", 0.001) for n in range(600)} | {"z": Write(b"", 60)})
    )

    async def swept():
        await store.sweep()
        return client.zrange(KEYS.index, 0, -1) == [b"z"]

    await eventually(swept)


async def test_the_leak_check_finds_keys_with_neither_expiry_nor_owner(store, client):
    await fill(store)
    await store.commit(Transaction(writes={"stray": Write(b"")}))
    client.set("elsewhere", "")
    assert leaked_keys(client) == ["elsewhere", "loopwarden:doc:stray"]
    client.flushall()


@pytest.mark.parametrize("key", ["outcomes", "history:h", "timer:t", "documents"])
async def test_a_key_of_the_wrong_type_stops_a_commit_before_its_first_write(store, client, key):
    client.set(f"loopwarden:{key}", "", ex=60)
    with pytest.raises(StoreDown, match=f"loopwarden:{key} holds a string"):
        await store.commit(one_of_each())
    assert client.dbsize() == 1


async def test_a_newer_format_is_refused_and_left_untouched(store, opened, redis_url, client):
    await fill(store)
    client.hset(KEYS.store, "format", FORMAT + 1)
    before = everything(client)
    with pytest.raises(NewerFormat, match=rf"format {FORMAT + 1}.*Upgrade"):
        await store.commit(one_of_each())
    for either in (store, opened(redis_url)):
        for call in (
            either.identity(),
            either.take("events", "g", "c"),
            contents(either),
            either.restore([]),
        ):
            with pytest.raises(NewerFormat):
                await call
    assert everything(client) == before


async def test_a_flush_ends_no_reader(store, client):
    await fill(store)
    waiting = asyncio.create_task(store.take("notices", "sink", "c", block=60))

    async def blocked():
        return client.info("clients")["blocked_clients"]

    await eventually(blocked)
    client.flushall()
    client.script_flush()
    await store.commit(Transaction(entries=[("notices", {"a": b"after"})]))
    assert [entry.fields for entry in await waiting] == [{"a": b"after"}]


async def test_nothing_is_lost_when_the_server_is_killed_and_comes_back(opened, redis_server):
    redis_server.kill()
    store = opened(redis_server.url)
    with pytest.raises(StoreDown, match=f"127.0.0.1:{redis_server.port}"):
        await store.identity()
    redis_server.start()
    await fill(store)
    waiting = asyncio.create_task(store.read("outcomes", BEGINNING, block=60))
    identity = await store.identity()
    redis_server.kill()
    with pytest.raises(StoreDown):
        await waiting
    redis_server.start()
    assert await store.identity() == identity
    await assert_filled(store)


TROUBLES = {
    "maxmemory": ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
    "read only": ("REPLICAOF 127.0.0.1 {port}", "REPLICAOF NO ONE"),
    "NOREPLICAS": ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0"),
}
MENDS = {"maxmemory": "Raise Redis's `maxmemory`", "read only": "at the primary"}


@pytest.mark.parametrize("cause", TROUBLES)
async def test_a_server_that_refuses_writes_gets_none_until_it_recovers(opened, redis_server, cause):
    store, commit = opened(redis_server.url), one_of_each()
    trouble, cure = TROUBLES[cause]
    with redis_server.client() as client:
        client.execute_command(*trouble.format(port=redis_server.port).split())
        for write in (store.commit(commit), store.append("events", {"a": b""})):
            with pytest.raises(StoreDown, match=cause) as failure:
                await write
            assert MENDS.get(cause, "") in failure.value.mend
        assert client.dbsize() == 0
        client.execute_command(*cure.split())
    await store.commit(commit)
    assert await store.history("h") == [b""]


async def test_a_server_that_cannot_save_gets_no_write_until_it_can(opened, redis_server):
    store, commit = opened(redis_server.url), one_of_each()
    obstacle = redis_server.folder / "dump.rdb"
    obstacle.mkdir()
    with redis_server.client() as client:
        client.config_set("save", "3600 1")
        client.bgsave()

        async def failed():
            return client.info("persistence")["rdb_last_bgsave_status"] == "err"

        await eventually(failed)
        with pytest.raises(StoreDown, match="MISCONF"):
            await store.commit(commit)
        assert client.dbsize() == 0
        obstacle.rmdir()
        client.save()
    await store.commit(commit)


async def test_a_full_server_can_still_be_exported(opened, redis_server):
    store = opened(redis_server.url)
    await fill(store)
    before = await contents(store)
    with redis_server.client() as client:
        client.config_set("maxmemory", 1)
    assert await contents(store) == before


async def test_a_commit_waits_for_a_hold_and_an_append_does_not(store, link):
    async with holding(link, KEYS):
        committing = asyncio.create_task(store.commit(one_of_each()))
        await store.append("events", {"a": b""})
        with pytest.raises(StoreDown, match="another export"):
            await contents(store)
        assert not (await asyncio.wait([committing], timeout=0.1))[0]
    await committing
    assert await store.history("h") == [b""]


async def test_a_commit_does_not_wait_for_ever(store, link, monkeypatch):
    monkeypatch.setattr(redis_store, "_HOLD_SECONDS", 0.1)
    async with holding(link, KEYS):
        with pytest.raises(StoreDown, match="held by an export"):
            await store.commit(one_of_each())


async def test_the_hold_of_a_stalled_export_runs_out_and_fails_that_export(store, link, monkeypatch):
    monkeypatch.setattr(holds, "_MILLISECONDS", 20)
    hold = Hold(link, KEYS)
    await hold.take()
    await store.commit(one_of_each())
    with pytest.raises(StoreDown, match="ran out"):
        await hold.call("PING")


async def test_an_import_does_not_overwrite_an_event_that_arrives_meanwhile(store, client):
    def records():
        client.xadd("loopwarden:events", {"event": "{}"})
        yield SavedDocument("a", None, b"")

    with pytest.raises(NotEmpty):
        await store.restore(records())
    assert set(client.scan_iter()) == {b"loopwarden:events", b"loopwarden:store"}


async def test_an_import_clears_what_a_killed_one_left(store, client):
    client.set("loopwarden:import:0123:doc:a", "")
    await store.restore([])
    assert set(client.scan_iter()) == {b"loopwarden:store"}


async def test_the_backlog_is_right_after_redis_has_replayed_its_log(opened, redis_server):
    store = opened(redis_server.url)
    await store.commit(Transaction(entries=5 * [("s", {"n": b"1"})]))
    await store.take("s", "g", "c", 1)
    with redis_server.client() as client:
        client.bgrewriteaof()
        await eventually(lambda: not client.info("persistence")["aof_rewrite_in_progress"])
    await store.take("s", "g", "c", 3)
    redis_server.kill()
    redis_server.start()
    assert await opened(redis_server.url).backlog("s", "g") == 5
