"""A store with one of everything in it, and what a user of any copy of it must see."""

import pytest

from loopwarden.store.protocol import BEGINNING, Conflict, Receipt, Transaction, Write

CENTURY = 100 * 365 * 86400
BINARY = b"\0\xff\r\n"


async def fill(store):
    await store.commit(
        Transaction(
            writes={"loop:shop": Write(b'{"n":3}', CENTURY), "é*": Write(BINARY, CENTURY)},
            marks=["seen"],
            mark_ttl=CENTURY,
            history={"shop": [b"first", BINARY]},
            history_ttl=CENTURY,
            due={("deadlines", "shop"): 1700000000.25},
            entries=[("events", {"event": b"%d" % n}) for n in range(4)]
            + [("jobs", {"a": BINARY, "b": b""})],
        )
    )
    first, _, third = await store.take("events", "engine", "ann", count=3)
    await store.commit(
        Transaction(
            receipts=[Receipt("events", "engine", first.id, True), Receipt("events", "engine", third.id)]
        )
    )
    await store.join("notices", "sink")


async def assert_filled(store):
    documents = {key: document async for key, document in store.scan("")}
    assert {key: body for key, (body, _) in documents.items()} == {"loop:shop": b'{"n":3}', "é*": BINARY}
    assert await store.history("shop") == [b"first", BINARY]
    assert await store.due("deadlines", 2e9) == [("shop", 1700000000.25)]
    assert [entry.fields for entry in await store.read("jobs", BEGINNING)] == [{"a": BINARY, "b": b""}]
    assert await store.groups("notices") == ["sink"]
    assert await store.backlog("events", "engine") == 2
    with pytest.raises(Conflict):
        await store.commit(Transaction(marks=["seen"]))

    await store.append("events", {"event": b"4"})
    work = await store.reclaim("events", "engine", "bob", 0) + await store.take("events", "engine", "bob")
    assert [entry.fields["event"] for entry in work] == [b"1", b"3", b"4"]
    await store.commit(
        Transaction(
            versions={"loop:shop": documents["loop:shop"].version},
            history={"shop": [b"third"]},
            history_length=2,
            receipts=[Receipt("events", "engine", entry.id) for entry in work],
        )
    )
    assert await store.history("shop") == [BINARY, b"third"]
    assert await store.backlog("events", "engine") == 0


async def contents(store):
    records = []
    await store.dump(records.append)
    return sorted(records, key=repr)
