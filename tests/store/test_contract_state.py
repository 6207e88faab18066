"""What every store promises about documents, marks, histories, timers, leases and the commit."""

import asyncio

import pytest

from loopwarden.store.protocol import ABSENT, BEGINNING, Conflict, Receipt, Transaction, Write
from tests.support.waiting import eventually

HOUR = 3600
BINARY = bytes(range(256))


async def put(store, key, body=b"body", ttl=HOUR):
    await store.commit(Transaction(writes={key: Write(body, ttl)}))


async def version(store, key):
    return (await store.load([key])).documents[key].version


async def keys(store, prefix=""):
    return sorted([key async for key, _ in store.scan(prefix)])


def everything(**overrides):
    parts = {
        "writes": {"new": Write(b"new", HOUR)},
        "marks": ["new"],
        "entries": [("out", {"n": b"1"})],
        "history": {"new": [b"1"]},
        "due": {("timer", "new"): 1.0},
    }
    return Transaction(**parts | overrides)


async def traces(store):
    """How many times each part of `everything` is in the store."""
    documents, marks = await store.load(["new"], ["new"])
    parts = documents, marks, await store.read("out", BEGINNING), await store.history("new")
    return {len(part) for part in (*parts, await store.due("timer", 2))}


async def test_an_empty_store_answers_every_question_with_nothing(store):
    assert await store.load() == await store.load(["a"], ["a"]) == ({}, set())
    assert await keys(store) == []
    assert await traces(store) == {0}


async def test_the_identity_stays_the_same(store):
    identity = await store.identity()
    await put(store, "a")
    assert identity
    assert await store.identity() == identity


@pytest.mark.parametrize("body", [b"", BINARY])
async def test_keys_and_bodies_come_back_as_they_were(store, body):
    names = ["", "a b", "*?[x]\\%_", "é😀", "a\0b", "a\r\nb"]
    await store.commit(Transaction(writes={name: Write(body, HOUR) for name in names}, marks=names))
    documents, marks = await store.load([*names, "a"], [*names, "a"])
    assert {key: document.body for key, document in documents.items()} == dict.fromkeys(names, body)
    assert marks == set(names)
    assert await keys(store) == sorted(names)


async def test_a_version_is_never_used_again_even_after_a_deletion(store):
    seen = {ABSENT}
    for _ in range(3):
        await put(store, "a")
        seen.add(await version(store, "a"))
        await put(store, "a", None)
    assert len(seen) == 4
    assert await keys(store) == []


async def test_a_commit_writes_all_its_parts(store):
    await put(store, "a")
    await store.commit(everything(versions={"a": await version(store, "a"), "new": ABSENT}))
    assert await traces(store) == {1}
    assert await keys(store) == ["a", "new"]


@pytest.mark.parametrize("change", ["rewritten", "created", "deleted", "marked", "acknowledged"])
async def test_a_commit_that_relied_on_something_changed_writes_nothing(store, change):
    await put(store, "a")
    await store.append("in", {"n": b"1"})
    await store.append("in", {"n": b"2"})
    receipts = [Receipt("in", "g", entry.id, True) for entry in await store.take("in", "g", "c")]
    commit = everything(
        versions={"a": await version(store, "a"), "b": ABSENT}, marks=["new", "m"], receipts=receipts
    )
    rivals = {
        "rewritten": Transaction(writes={"a": Write(b"body", HOUR)}),
        "created": Transaction(writes={"b": Write(b"", HOUR)}),
        "deleted": Transaction(writes={"a": Write(None)}),
        "marked": Transaction(marks=["m"]),
        "acknowledged": Transaction(receipts=receipts[1:]),
    }
    await store.commit(rivals[change])
    for _ in range(2):
        with pytest.raises(Conflict) as refusal:
            await store.commit(commit)
    settled = receipts[1:] if change == "acknowledged" else []
    assert list(refusal.value.acknowledged) == settled
    assert await traces(store) == {0}
    assert await store.backlog("in", "g") == 2 - len(settled)


async def test_a_commit_sent_twice_is_applied_once(store):
    await store.append("in", {"n": b"1"})
    (entry,) = await store.take("in", "g", "c")
    commit = everything(versions={"new": ABSENT}, receipts=[Receipt("in", "g", entry.id)])
    await store.commit(commit)
    await store.commit(commit)
    assert await traces(store) == {1}


@pytest.mark.parametrize(
    "fault", [{"entries": [("out", {"n": b"1"}), ("out", {})]}, {"due": {("t", "k"): float("nan")}}]
)
async def test_a_malformed_commit_writes_nothing(store, fault):
    with pytest.raises(ValueError, match=r"fields|not a number"):
        await store.commit(everything(**fault))
    assert await traces(store) == {0}


async def test_racing_writers_lose_no_update(store):
    async def count_one():
        while True:
            body, seen = (await store.load(["n"])).documents.get("n", (b"0", ABSENT))
            try:
                return await store.commit(
                    Transaction({"n": seen}, {"n": Write(b"%d" % (int(body) + 1), HOUR)})
                )
            except Conflict:
                continue

    await asyncio.gather(*(count_one() for _ in range(8)))
    assert (await store.load(["n"])).documents["n"].body == b"8"


async def test_a_commit_takes_thousands_of_everything(store, request):
    # More than Lua's unpack() takes. fakeredis is slow, so it only goes past the size of a chunk.
    names = [f"{n:05}" for n in range(1100 if "fakeredis" in request.node.name else 9000)]
    await store.commit(Transaction(entries=[("in", {"n": name.encode()}) for name in names]))
    taken = await store.take("in", "g", "c", count=len(names))
    records = [name.encode() for name in names]
    await store.commit(
        Transaction(
            versions=dict.fromkeys(names, ABSENT),
            writes=dict.fromkeys(names, Write(b"", HOUR)),
            marks=names,
            history={"one": records},
            due={("timer", name): 1 for name in names},
            receipts=[Receipt("in", "g", entry.id, True) for entry in taken],
        )
    )
    assert [entry.fields["n"] for entry in taken] == records
    assert await keys(store) == names
    assert (await store.load((), names)).marks == set(names)
    assert await store.history("one") == records[-500:]
    assert len(await store.due("timer", 1, 10_000)) == len(names)
    assert await store.latest("in") == []
    await store.commit(Transaction(writes=dict.fromkeys(names, Write(None))))
    assert await keys(store) == []


async def test_scan_takes_its_prefix_literally(store):
    for key in ["a", "a*", "a*b", "a*😀", "ab", "A*", "a%", "a+"]:
        await put(store, key)
    assert await keys(store, "a*") == ["a*", "a*b", "a*😀"]
    assert await keys(store, "a%") == ["a%"]


async def test_what_has_expired_is_gone_and_can_be_made_afresh(store):
    await put(store, "kept")
    await store.commit(everything(writes={"new": Write(b"", 0.01)}, mark_ttl=0.01, history_ttl=0.01))

    async def gone():
        return await store.load(["new"], ["new"]) == ({}, set()) and not await store.history("new")

    await eventually(gone)
    assert await keys(store) == ["kept"]
    await store.commit(everything(versions={"new": ABSENT}, entries=[]))
    await store.sweep()
    assert await traces(store) == {1}
    assert await keys(store) == ["kept", "new"]


async def test_a_history_keeps_its_last_records_oldest_first(store):
    for records in ([b"1", b"2"], [], [b"3", BINARY], [b""]):
        await store.commit(Transaction(history={"a": records, "b": [b"b"]}, history_length=3))
    assert await store.history("a") == [b"3", BINARY, b""]
    assert await store.history("b") == [b"b"] * 3


async def test_due_times_come_earliest_first_and_stay_until_moved_or_cleared(store):
    exact = 1798178874.0941234
    await store.commit(Transaction(due={("t", "b"): 1, ("t", "a"): exact, ("t", "c"): 2e9, ("u", "z"): 0}))
    assert await store.due("t", exact) == [("b", 1), ("a", exact)]
    assert await store.due("t", float("inf"), count=1) == [("b", 1)]
    await store.commit(Transaction(due={("t", "b"): None, ("t", "c"): 5, ("t", "never"): None}))
    assert await store.due("t", exact) == [("c", 5), ("a", exact)]


async def test_a_lease_has_one_holder_until_it_is_released(store):
    assert await store.lease("l", "ann", HOUR)
    await store.release("l", "bob")
    assert not await store.lease("l", "bob", HOUR)
    assert await store.lease("l", "ann", HOUR)
    assert await store.lease("other", "bob", HOUR)
    await store.release("l", "ann")
    assert await store.lease("l", "bob", HOUR)


async def test_a_lease_that_is_not_renewed_runs_out(store):
    await store.lease("l", "ann", 0.01)
    await eventually(lambda: store.lease("l", "bob", HOUR))
    assert not await store.lease("l", "ann", HOUR)


async def test_keys_are_listed_once_each_however_many(store):
    names = [f"a:{number:04}" for number in range(1100)]
    await store.commit(Transaction(writes={key: Write(b"x", HOUR) for key in [*names, "a", "b:0"]}))
    assert sorted([key async for key in store.keys("a:")]) == names
