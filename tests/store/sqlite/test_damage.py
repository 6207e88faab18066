"""A store that is damaged or taken away under a running daemon accepts nothing more."""

import os
import shutil

import pytest

from loopwarden.store.opening import DATABASE, open_store
from loopwarden.store.protocol import Commit, StoreDamaged, Write


@pytest.fixture
def file(tmp_path):
    return tmp_path / "state" / DATABASE


@pytest.fixture
async def store(file):
    store = open_store(file.parent)
    await store.commit(Commit(writes={f"k{n}": Write(b"x" * 500) for n in range(300)}))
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
    await other.commit(Commit(writes={f"k{n}": Write(None) for n in range(1, 300)}))
    await other.sweep()
    await other.close()
    assert file.stat().st_size < size
    assert list((await store.load(["k0", "k1"])).documents) == ["k0"]
