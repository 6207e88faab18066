"""A store of an older format takes the new one in a single step, with the first write."""

import asyncio
import io
import itertools
import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from loopwarden.store.backup import export_store
from loopwarden.store.opening import DATABASE
from loopwarden.store.protocol import FORMAT, Conflict, NotEmpty, SavedMark, StoreDown, Transaction
from tests.store.contents import assert_filled, contents

SAMPLES = Path(__file__).parent / "samples"

# It kills itself just before, or just after, its Nth call to SQLite or to a socket that leads to Redis.
WRITER = """
import asyncio, itertools, os, pathlib, signal, socket, sqlite3, sys, threading
from socket import AF_INET
from loopwarden.store.opening import open_store
from loopwarden.store.protocol import Commit

folder, url, first_call, last_step = sys.argv[1:]
steps = itertools.count(1)

def step(frame, event, function):
    owner = getattr(function, "__self__", None) if event in ("c_call", "c_return") else None
    sends = isinstance(owner, socket.socket) and owner.family == AF_INET and "send" in function.__name__
    if (sends or isinstance(owner, sqlite3.Connection)) and next(steps) == int(last_step):
        os.kill(os.getpid(), signal.SIGKILL)

async def write(store):
    await (store.identity() if first_call == "identity" else store.commit(Commit(marks=["new"])))
    await store.close()

store = open_store(pathlib.Path(folder), url)
threading.setprofile(step)
sys.setprofile(step)
asyncio.run(write(store))
"""


@pytest.fixture(params=["sqlite", "redis"])
def url(request):
    return request.getfixturevalue("redis_url") if request.param == "redis" else ""


@pytest.fixture
def old_store(request, url, opened, tmp_path):
    """`old_store(name)` gives a new copy of the sample of format 1."""

    def make(name="state"):
        if url:
            with request.getfixturevalue("shared_redis_server").client() as client:
                client.flushall()
                for line in (SAMPLES / "format-1.redis.jsonl").read_text().splitlines():
                    client.execute_command(*(part.encode("latin-1") for part in json.loads(line)))
        else:
            (tmp_path / name).mkdir()
            with closing(sqlite3.connect(tmp_path / name / DATABASE)) as db:
                db.execute("PRAGMA journal_mode = WAL")
                db.executescript((SAMPLES / "format-1.sql").read_text(encoding="utf-8"))
        return opened(url, folder=name)

    return make


async def format_of_a_backup(store):
    await export_store(store, file := io.BytesIO())
    return json.loads(file.getvalue().splitlines()[0])["format"]


async def test_a_store_of_format_1_opens_whole(old_store):
    store = old_store()
    await assert_filled(store)
    assert await store.format() == FORMAT


async def test_only_the_format_changes(old_store):
    store = old_store()
    before = await contents(store)
    await store.identity()
    assert (await store.format(), await contents(store)) == (FORMAT, before)


async def test_a_backup_has_the_format_of_its_store_and_upgrades_nothing(old_store):
    store = old_store()
    assert (await format_of_a_backup(store), await store.format()) == (1, 1)
    await store.identity()
    assert await format_of_a_backup(store) == FORMAT


async def test_an_export_that_an_upgrade_overtakes_fails(old_store, monkeypatch):
    store = old_store()
    dump = store.dump

    async def upgrade_and_dump(save):
        await store.commit(Transaction(marks=["new"]))
        await dump(save)

    monkeypatch.setattr(store, "dump", upgrade_and_dump)
    with pytest.raises(StoreDown, match="upgraded the store during the export"):
        await format_of_a_backup(store)


async def test_a_refused_write_upgrades_nothing(old_store):
    store = old_store()
    with pytest.raises(Conflict):
        await store.commit(Transaction(marks=["seen"]))
    with pytest.raises(NotEmpty):
        await store.restore([])
    assert await store.format() == 1


async def test_several_may_upgrade_at_once(old_store, opened, url):
    stores = [old_store(), *(opened(url) for _ in range(7))]
    identities = await asyncio.gather(*(store.identity() for store in stores))
    assert (len(set(identities)), await stores[0].format()) == (1, FORMAT)
    await assert_filled(stores[0])


@pytest.mark.parametrize("url", ["redis"], indirect=True)
async def test_a_full_redis_is_upgraded_and_keeps_its_identity(old_store, shared_redis_server):
    store = old_store()
    with shared_redis_server.client() as client:
        client.hset("loopwarden:store", "identity", "old")
        client.config_set("maxmemory", 1)
        try:
            assert (await store.identity(), await store.format()) == ("old", FORMAT)
        finally:
            client.config_set("maxmemory", 0)


@pytest.mark.parametrize("first_call", ["identity", "commit"])
async def test_kill_9_at_any_step_leaves_the_old_format_or_the_new(old_store, url, tmp_path, first_call):
    whole, after_kills = await contents(old_store()), set()
    for step in itertools.count(1):
        store = old_store(str(step))
        command = [sys.executable, "-c", WRITER, tmp_path / str(step), url, first_call, str(step)]
        if (code := subprocess.run(command).returncode) == 0:
            break
        assert code == -signal.SIGKILL
        found, records = await store.format(), await contents(store)
        added = [each for each in records if isinstance(each, SavedMark) and each.key == "new"]
        assert [each for each in records if each not in added] == whole
        assert bool(added) == (first_call == "commit" and found == FORMAT)
        after_kills.add(found)
    assert after_kills == {1, FORMAT}
