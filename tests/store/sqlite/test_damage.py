"""A store that is damaged or taken away under a running daemon accepts nothing more."""

import os
import shutil

import pytest

from loopwarden.store.opening import DATABASE, open_store
from loopwarden.store.protocol import StoreDamaged, Transaction, Write
from loopwarden.store.sqlite.database import Database


@pytest.fixture
def file(tmp_path):
    return tmp_path / "state" / DATABASE


@pytest.fixture
async def store(file):
    store = open_store(file.parent)
    await store.commit(Transaction(writes={f"k{n}": Write(b"x" * 500) for n in range(300)}))
    await store.sweep()  # moves it from the log to the file
    yield store
    await store.close()


def replace_with_a_copy(file):
    shutil.copy(file, file.with_name("copy")).replace(file)


def overwrite_the_middle(file):
    with file.open("r+b") as opened:
        opened.seek(4096 * 20)
        opened.write(b"\xff" * 4096 * 10)
    os.utime(file, (0, 0))  # The clock of a file system is too coarse for a test this quick.


HARMS = {
    "deleted": lambda file: file.unlink(),
    "its folder deleted": lambda file: shutil.rmtree(file.parent),
    "its log deleted": lambda file: file.with_name(f"{DATABASE}-wal").unlink(),
    "replaced": replace_with_a_copy,
    "emptied": lambda file: os.truncate(file, 0),
    "cut in half": lambda file: os.truncate(file, file.stat().st_size // 2),
    "overwritten": overwrite_the_middle,
}


@pytest.mark.parametrize("harm", HARMS)
async def test_nothing_more_is_accepted_and_the_refusal_says_what_helps(store, file, harm):
    HARMS[harm](file)
    for _ in range(2):
        with pytest.raises(StoreDamaged, match=r"loopwarden shutdown.*loopwarden import"):
            await store.append("events", {"event": b"{}"})


async def test_a_file_that_is_moved_back_works_again(store, file):
    file.rename(aside := file.with_name("aside"))
    with pytest.raises(StoreDamaged, match="move it back"):
        await store.identity()
    assert not file.exists()
    aside.rename(file)
    assert (await store.load(["k1"])).documents


async def test_a_touch_a_second_user_and_shrinking_are_no_damage(store, file):
    os.utime(file, (0, 0))
    other, size = open_store(file.parent), file.stat().st_size
    await other.commit(Transaction(writes={f"k{n}": Write(None) for n in range(1, 300)}))
    await other.sweep()
    await other.close()
    assert file.stat().st_size < size
    assert list((await store.load(["k0", "k1"])).documents) == ["k0"]


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
@pytest.mark.parametrize("has_second_user", [False, True])
async def test_nothing_more_is_accepted_once_the_log_was_cut_short(store, file, share, has_second_user):
    if has_second_user:
        other = open_store(file.parent)
        await other.commit(Transaction(writes={"other": Write(b"x")}))
        await other.close()
    await store.commit(Transaction(writes={f"k{n}": Write(b"y" * 500) for n in range(100)}))
    log = file.with_name(f"{DATABASE}-wal")
    os.truncate(log, int(log.stat().st_size * share))
    for _ in range(2):
        with pytest.raises(StoreDamaged, match="loopwarden import"):
            await store.append("events", {"event": b"{}"})


def test_a_write_during_which_the_log_is_emptied_is_not_confirmed(file):
    database = Database(file)
    with database.writing() as db:
        db.execute("CREATE TABLE notes (text)")

    def write():
        with database.writing() as db:
            db.execute("INSERT INTO notes VALUES ('lost')")
            os.truncate(f"{file}-wal", 0)

    with pytest.raises(StoreDamaged, match="log was emptied"):
        write()
    database.close()


async def test_a_log_that_a_second_user_has_emptied_properly_is_no_damage(store, file):
    other = open_store(file.parent)
    for number in range(3):
        await store.commit(Transaction(writes={f"new{number}": Write(b"x")}))
        await other.sweep()
        assert file.with_name(f"{DATABASE}-wal").stat().st_size == 0
        assert (await store.load([f"new{number}"])).documents
    await other.close()
