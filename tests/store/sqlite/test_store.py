import asyncio
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from loopwarden.store.opening import DATABASE
from loopwarden.store.protocol import BEGINNING, FORMAT, NewerFormat, Receipt, StoreDown, Transaction, Write
from loopwarden.store.sqlite import SqliteStore
from loopwarden.store.sqlite.database import Database

WRITER = """
import asyncio, itertools, pathlib, sys
from loopwarden.store.opening import open_store
from loopwarden.store.protocol import Commit, Write

async def write():
    store = open_store(pathlib.Path(sys.argv[1]))
    for n in itertools.count(1):
        await store.commit(Commit(writes={"n": Write(b"%d" % n)}, entries=[("s", {"n": b""})]))
        print(n, "redis" in sys.modules, flush=True)

asyncio.run(write())
"""


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def store(tmp_path, clock):
    store = SqliteStore(tmp_path / DATABASE, clock)
    yield store
    await store.close()


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


async def test_only_the_owner_can_read_the_files(opened, tmp_path):
    await opened().append("s", {"a": b""})
    folder = tmp_path / "state"
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [
        0o700,
        0o600,
        0o600,
        0o600,
    ]


async def test_every_commit_that_returned_survives_kill_9_whole(opened, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, tmp_path / "state"], stdout=subprocess.PIPE
    ) as writer:
        lines = [writer.stdout.readline() for _ in range(20)]
        writer.kill()
        reported, redis_imported = [*lines, *writer.stdout][-1].split()
    store = opened()
    counted = int((await store.load(["n"])).documents["n"].body)
    assert counted == await store.backlog("s", "g") >= int(reported)
    assert redis_imported == b"False"


async def test_a_write_with_no_room_is_refused_and_works_once_there_is_room(store):
    commit = Transaction(marks=["m"], entries=[("s", {"a": bytes(4_000_000)})])
    await store.append("s", {"a": b"before"})
    with files_limited_to(2_000_000):
        with pytest.raises(StoreDown, match=rf"{DATABASE}.*disk"):
            await store.commit(commit)
        assert await store.load((), ["m"]) == ({}, set())
    await store.commit(commit)
    assert await store.backlog("s", "g") == 2


async def test_of_appends_at_once_exactly_those_that_returned_are_stored(store):
    await store.identity()
    with files_limited_to(2_000_000):
        appends = [store.append("s", {"a": bytes(size)}) for size in (9, 9, 4_000_000, 9, 9)]
        results = await asyncio.gather(*appends, return_exceptions=True)
    assert isinstance(results[2], StoreDown)
    accepted = [result for result in results if not isinstance(result, StoreDown)]
    assert [entry.id for entry in await store.read("s", BEGINNING)] == accepted


async def test_a_deleted_delivery_leaves_the_disk_at_the_next_sweep(store, tmp_path):
    await store.append("s", {"body": b"private text " * 2000})
    (entry,) = await store.take("s", "g", "c")
    assert b"private text" in on_disk(tmp_path)
    await store.commit(Transaction(receipts=[Receipt("s", "g", entry.id, delete=True)]))
    await store.sweep()
    assert b"private text" not in on_disk(tmp_path)


async def test_sweep_gives_back_the_room_of_everything_that_expired(store, clock, tmp_path):
    await store.sweep()
    empty = len(on_disk(tmp_path))
    names = [str(n) for n in range(6000)]
    await store.commit(
        Transaction(writes={"a": Write(bytes(99_000), 9)}, marks=names, history={"a": [bytes(99_000)]})
    )
    clock.now += 31 * 86400
    await store.sweep()
    assert len(on_disk(tmp_path)) == empty


async def test_a_clock_that_is_set_back_strands_no_entry(store, clock):
    first = await store.append("s", {"a": b""})
    await store.take("s", "g", "c")
    clock.now -= 86400
    second = await store.append("s", {"a": b""})
    assert [entry.id for entry in await store.take("s", "g", "c")] == [second]
    assert [entry.id for entry in await store.reclaim("s", "g", "c", 10)] == [first]


async def test_a_newer_format_is_refused_and_left_untouched(store, tmp_path):
    with closing(sqlite3.connect(tmp_path / DATABASE)) as db:
        db.executescript(f"CREATE TABLE future (a); PRAGMA user_version = {FORMAT + 1}")
    before = on_disk(tmp_path)
    for call in (store.identity, store.sweep, lambda: store.commit(Transaction(marks=["m"]))):
        with pytest.raises(NewerFormat, match=rf"format {FORMAT + 1}.*Upgrade"):
            await call()
    assert on_disk(tmp_path) == before


async def test_a_file_that_is_no_database_is_named_and_left_untouched(store, tmp_path):
    (tmp_path / DATABASE).write_bytes(b"my notes" * 100)
    with pytest.raises(StoreDown, match=f"{DATABASE}.*not a database"):
        await store.identity()
    assert on_disk(tmp_path) == b"my notes" * 100


async def test_a_state_folder_that_cannot_be_made_is_named(opened, tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(StoreDown, match=r"state.*cannot be made"):
        await opened().identity()


async def test_several_may_open_a_new_store_at_once(opened):
    for attempt in range(5):
        stores = [opened(folder=str(attempt)) for _ in range(4)]
        assert len(set(await asyncio.gather(*(store.identity() for store in stores)))) == 1


async def test_closing_ends_a_wait(store):
    waiting = asyncio.create_task(store.read("s", BEGINNING, block=3600))
    await store.identity()
    await store.close()
    with pytest.raises(StoreDown, match="closed"):
        await waiting


def test_compacting_beside_another_writer_is_left_for_later(tmp_path):
    with closing(Database(tmp_path / DATABASE)) as database:
        with database.writing() as db:
            db.execute("INSERT INTO documents VALUES ('a', '', 0, zeroblob(99000))")
            db.execute("DELETE FROM documents")

        def free_pages_after_compacting():
            database.compact()
            with database.reading() as db:
                return db.execute("PRAGMA freelist_count").fetchone()[0]

        with closing(sqlite3.connect(tmp_path / DATABASE)) as other:
            other.execute("BEGIN IMMEDIATE")
            assert free_pages_after_compacting() > 0
        assert free_pages_after_compacting() == 0
