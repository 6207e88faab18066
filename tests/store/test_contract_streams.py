"""What every store promises about streams and their groups."""

import asyncio
import random
import time

import pytest

from loopwarden.errors import BadInput
from loopwarden.store.protocol import BEGINNING, Conflict, Receipt, Transaction, split_id
from tests.support.waiting import eventually

HOUR = 3600


async def fill(store, count):
    await store.commit(Transaction(entries=[("s", {"n": b"%d" % n}) for n in range(count)]))


async def settle(store, entries, group="g", delete=False):
    await store.commit(Transaction(receipts=[Receipt("s", group, entry.id, delete) for entry in entries]))


def numbers(entries):
    return [int(entry.fields["n"]) for entry in entries]


async def kept(store):
    return numbers(await store.read("s", BEGINNING, 10_000))


async def test_a_stream_that_was_never_used_is_empty(store):
    await store.leave("s", "g")
    await store.touch("s", "g", "c", ["1-0"])
    await store.trim("s", 0, 0)
    assert await kept(store) == await store.latest("s") == await store.groups("s") == []
    assert await store.reclaim("s", "g", "c", 0) == []
    assert await store.backlog("s", "g") == 0


async def test_entries_keep_their_fields_and_their_order(store):
    shapes = [{"a": b""}, {"a": bytes(range(256)), "é": b"2"}, {"b": b"3"}]
    before = time.time()
    first = await store.append("s", shapes[1])
    await store.commit(
        Transaction(entries=[(stream, fields) for fields in shapes for stream in ("s", "other")])
    )
    entries = await store.read("s", BEGINNING)
    assert [entry.fields for entry in entries] == [shapes[1], *shapes]
    assert entries[0].id == first
    assert before - 1 <= entries[0].arrived <= time.time() + 1
    assert await store.read("s", first, count=2) == entries[1:3]
    assert await store.latest("s", 2) == [entries[3], entries[2]]


async def test_appends_at_once_each_get_their_own_id(store):
    ids = await asyncio.gather(*(store.append("s", {"n": b"%d" % n}) for n in range(30)))
    stored = {entry.id: int(entry.fields["n"]) for entry in await store.read("s", BEGINNING)}
    assert stored == {entry_id: n for n, entry_id in enumerate(ids)}


async def test_ids_rise_even_after_the_stream_was_emptied(store):
    await fill(store, 50)
    taken = await store.take("s", "g", "c")
    await settle(store, taken, delete=True)
    assert split_id(await store.append("s", {"n": b"50"})) > split_id(taken[-1].id)
    assert numbers(await store.take("s", "g", "c")) == [50]


@pytest.mark.parametrize("entry_id", ["", "$", "12", "1-x", "9" * 20 + "-0"])
async def test_a_malformed_id_is_bad_input(store, entry_id):
    with pytest.raises(BadInput, match="not an entry's id"):
        await store.read("s", entry_id)


@pytest.mark.parametrize("reader", ["read", "take"])
@pytest.mark.parametrize("writer", ["append", "commit"])
async def test_a_waiting_reader_is_woken_by_a_new_entry(store, reader, writer):
    def wait(block):
        return (
            store.read("s", BEGINNING, block=block)
            if reader == "read"
            else store.take("s", "g", "c", block=block)
        )

    waiting = asyncio.create_task(wait(HOUR))
    assert await wait(0.02) == []
    assert not waiting.done()
    await (store.append("s", {"n": b"0"}) if writer == "append" else fill(store, 1))
    assert numbers(await asyncio.wait_for(waiting, 30)) == [0]


async def test_a_cancelled_wait_leaves_the_store_usable(store):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(store.read("s", BEGINNING, block=HOUR), 0.05)
    await fill(store, 2)
    assert await kept(store) == [0, 1]


async def test_each_group_gets_every_entry_and_shares_them_among_its_consumers(store):
    await fill(store, 3)
    assert numbers(await store.take("s", "g", "ann", count=2)) == [0, 1]
    assert numbers(await store.take("s", "g", "bob")) == [2]
    assert await store.take("s", "g", "ann") == []
    assert numbers(await store.take("s", "h", "ann")) == [0, 1, 2]
    assert await store.groups("s") == ["g", "h"]


async def test_a_group_starts_where_it_first_joined(store):
    await fill(store, 3)
    await store.join("s", "g", (await store.read("s", BEGINNING))[0].id)
    await store.join("s", "g")
    assert await store.backlog("s", "g") == 2
    assert numbers(await store.take("s", "g", "c")) == [1, 2]


async def test_what_was_not_acknowledged_is_reclaimed_once_it_is_idle(store):
    await fill(store, 4)
    taken = await store.take("s", "g", "ann")
    await settle(store, taken[1:2])
    assert await store.reclaim("s", "g", "bob", HOUR) == []
    assert numbers(await store.reclaim("s", "g", "bob", 0, count=2)) == [0, 2]
    assert numbers(await store.reclaim("s", "g", "ann", 0)) == [0, 2, 3]
    assert await kept(store) == [0, 1, 2, 3]


async def test_touching_and_reclaiming_start_the_idle_time_again(store):
    await fill(store, 3)
    taken = await store.take("s", "g", "ann")
    await eventually(lambda: store.reclaim("s", "g", "bob", 0.3, count=1))
    started = time.monotonic()
    await store.touch("s", "g", "ann", [taken[1].id])
    idle = numbers(await store.reclaim("s", "g", "bob", 0.3))
    assert 2 in idle
    assert idle == [2] or time.monotonic() - started > 0.2


async def test_touching_does_not_bring_back_what_was_acknowledged(store):
    await fill(store, 1)
    taken = await store.take("s", "g", "c")
    await settle(store, taken)
    await store.touch("s", "g", "c", [taken[0].id])
    assert await store.reclaim("s", "g", "c", 0) == []


async def test_an_entry_deleted_while_pending_comes_empty_and_can_be_acknowledged(store):
    await fill(store, 1)
    (entry,) = await store.take("s", "g", "c")
    await settle(store, await store.take("s", "h", "c"), "h", delete=True)
    await store.touch("s", "g", "c", [entry.id])
    assert await store.reclaim("s", "g", "c", 0) == [(entry.id, {})]
    await settle(store, [entry])
    assert await store.backlog("s", "g") == 0


async def test_receipts_may_come_in_any_order(store):
    await fill(store, 6)
    taken = await store.take("s", "g", "c")
    await settle(store, [taken[5], taken[0], taken[3], taken[3]], delete=True)
    assert await kept(store) == numbers(await store.reclaim("s", "g", "c", 0)) == [1, 2, 4]


async def test_a_receipt_of_a_group_that_left_counts_as_settled(store):
    await fill(store, 1)
    taken = await store.take("s", "g", "c")
    await store.leave("s", "g")
    with pytest.raises(Conflict) as refusal:
        await settle(store, taken)
    assert [receipt.id for receipt in refusal.value.acknowledged] == [taken[0].id]
    assert await store.groups("s") == []


@pytest.mark.parametrize("deleting", [0, 0.5, 1])
async def test_the_backlog_is_right_after_every_step(store, deleting):
    chance, waiting, pending = random.Random(7), 0, []
    for _ in range(60):
        size = chance.randint(1, 9)
        match chance.choice(["add", "take", "settle", "trim"]):
            case "add":
                await fill(store, size)
                waiting += size
            case "take":
                pending += await store.take("s", "g", "c", size)
                waiting -= min(size, waiting)
            case "settle":
                chance.shuffle(pending)
                await settle(store, pending[:size], delete=chance.random() < deleting)
                del pending[:size]
            case "trim":
                await store.join("s", "g")
                await store.trim("s", size, 0)
        assert await store.backlog("s", "g") == waiting + len(pending)


async def test_trim_keeps_the_newest(store):
    await fill(store, 1200)
    await store.trim("s", 1200, 0)
    assert len(await kept(store)) == 1200
    await store.trim("s", 3, 0)
    assert await kept(store) == [1197, 1198, 1199]


async def test_trim_drops_the_old(store):
    await fill(store, 2)
    (old,) = await store.latest("s")

    async def a_later_entry():
        await store.append("s", {"n": b"2"})
        return (await store.latest("s"))[0].arrived > old.arrived + 0.002

    await eventually(a_later_entry)
    await store.trim("s", 1000, old.arrived + 0.0015)
    assert set(await kept(store)) == {2}


async def test_trim_spares_what_any_group_has_yet_to_take_or_acknowledge(store):
    await fill(store, 6)
    taken = await store.take("s", "g", "c", count=5)
    await settle(store, taken[:2] + taken[3:])
    await settle(store, await store.take("s", "slow", "c", count=1), "slow")
    await store.trim("s", 0, float("inf"))
    assert await kept(store) == [1, 2, 3, 4, 5]
    await store.leave("s", "slow")
    await store.trim("s", 0, float("inf"))
    assert await kept(store) == [2, 3, 4, 5]
    await settle(store, taken[2:3])
    await store.trim("s", 0, float("inf"))
    assert await kept(store) == [5]


async def test_the_oldest_pending_entry_is_the_groups_whoever_took_it(store):
    assert await store.oldest_pending("s", "g") is None
    await fill(store, 3)
    (first,), (second,) = await store.take("s", "g", "a", 1), await store.take("s", "g", "b", 1)
    assert await store.oldest_pending("s", "g") == first.id
    await settle(store, [first])
    assert await store.oldest_pending("s", "g") == second.id
    await settle(store, [second])
    assert await store.oldest_pending("s", "g") is None
