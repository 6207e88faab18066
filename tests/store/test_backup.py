import asyncio
import io
from pathlib import Path

import pytest

from loopwarden.errors import BadInput
from loopwarden.store.backup import export_store, import_store
from loopwarden.store.protocol import (
    ABSENT,
    BEGINNING,
    FORMAT,
    NewerFormat,
    NotEmpty,
    Receipt,
    SavedDocument,
    SavedEntry,
    SavedMark,
    StoreDown,
    Transaction,
    Write,
)
from tests.store.contents import assert_filled, contents, fill
from tests.support.waiting import eventually

SAMPLES = Path(__file__).parent / "samples"
SAMPLE = (SAMPLES / "format-1.jsonl").read_bytes()
LINES = SAMPLE.splitlines(keepends=True)


def either_store(name):
    @pytest.fixture(name=name, params=["sqlite", "redis"])
    def fixture(request, opened):
        return opened(request.getfixturevalue("redis_url") if request.param == "redis" else None, name, name)

    return fixture


source_fixture, target_fixture = either_store("source"), either_store("target")


async def copy(source, target):
    file = io.BytesIO()
    await export_store(source, file)
    file.seek(0)
    await import_store(target, file)


def expiries(records):
    return [record.expires for record in records if hasattr(record, "expires")]


async def test_everything_moves_between_any_two_stores(source, target):
    await fill(source)
    await copy(source, target)
    before, after = await contents(source), await contents(target)
    assert len(after) == len(before)
    assert expiries(after) == pytest.approx(expiries(before), abs=0.001, rel=0)
    assert await target.read("events", BEGINNING) == await source.read("events", BEGINNING)
    await assert_filled(target)


async def test_lasting_documents_and_times_that_never_come_move_too(source, target):
    await source.commit(Transaction(writes={"a": Write(b"")}, due={("t", "never"): float("inf")}))
    await copy(source, target)
    assert await contents(target) == await contents(source)
    for store in (source, target):
        await store.commit(Transaction(writes={"a": Write(None)}))


async def test_unacknowledged_entries_can_be_reclaimed_at_once(target):
    await import_store(target, io.BytesIO(SAMPLE))
    assert len(await target.reclaim("events", "engine", "bob", idle=3600)) == 1


async def count_events(store, batch):
    """What an engine does: each event adds one to a counter, and gets a mark and an outcome."""
    entries = await store.reclaim("events", "g", "c", 0, batch) or await store.take("events", "g", "c", batch)
    body, version = (await store.load(["n"])).documents.get("n", (b"0", ABSENT))
    await store.commit(
        Transaction(
            versions={"n": version},
            writes={"n": Write(b"%d" % (int(body) + len(entries)), 3600)},
            marks=[entry.id for entry in entries],
            entries=[("outcomes", {"id": entry.id.encode()}) for entry in entries],
            receipts=[Receipt("events", "g", entry.id, True) for entry in entries],
        )
    )
    return entries


async def test_an_export_beside_a_working_daemon_loses_and_doubles_nothing(source, target, opened, request):
    on_redis = request.node.callspec.params["source"] == "redis"
    exporter = opened(request.getfixturevalue("redis_url") if on_redis else None, "source", "source")
    await source.commit(Transaction(entries=[("events", {"event": b""})] * 1500))

    async def work():
        while await count_events(source, 1):
            pass

    worker = asyncio.create_task(work())
    await eventually(lambda: source.latest("outcomes"))
    await copy(exporter, target)
    assert not worker.done()
    worker.cancel()
    await asyncio.wait([worker])

    while await count_events(target, 500):
        pass
    outcomes = [entry.fields["id"] for entry in await target.read("outcomes", BEGINNING, 5000)]
    assert len(outcomes) == len(set(outcomes)) == 1500
    assert (await target.load(["n"])).documents["n"].body == b"1500"
    assert sum(isinstance(record, SavedMark) for record in await contents(target)) == 1500


@pytest.mark.parametrize(
    "commit",
    [
        Transaction(writes={"a": Write(b"", 3600)}),
        Transaction(marks=["a"]),
        Transaction(history={"a": [b""]}),
        Transaction(due={("a", "a"): 1}),
        Transaction(entries=[("webhooks", {"a": b""})]),
        Transaction(entries=[("private", {"a": b""})]),
    ],
)
async def test_a_store_that_holds_anything_is_refused_and_left_alone(target, commit):
    await target.commit(commit)
    before = await contents(target)
    with pytest.raises(NotEmpty):
        await import_store(target, io.BytesIO(SAMPLE))
    assert await contents(target) == before


async def test_a_store_that_a_daemon_only_opened_is_empty(target):
    await target.identity()
    await target.take("events", "engine", "c")
    await target.lease("reader", "c", 60)
    await import_store(target, io.BytesIO(SAMPLE))
    await assert_filled(target)


UNSOUND = {
    "empty": (b"", "not a backup"),
    "other JSON": (b'{"format": 1}\n', "not a backup"),
    "not text": (b"\x1f\x8b\xff", "not a backup"),
    "cut at a line": (b"".join(LINES[:-1]), "cut short"),
    "cut in a line": (SAMPLE[:-100], "cut short at line"),
    "a line lost": (b"".join(LINES[:2] + LINES[3:]), "checksum"),
    "a letter changed": (SAMPLE.replace(b"seen", b"been"), "checksum"),
    "a wrong type": (SAMPLE.replace(b'"seen"', b"7"), r"line \d+.*key"),
    "two backups": (SAMPLE + SAMPLE, "after its end"),
}


@pytest.mark.parametrize(("content", "message"), UNSOUND.values(), ids=UNSOUND)
async def test_an_unsound_backup_is_refused_before_the_store_is_opened(opened, tmp_path, content, message):
    with pytest.raises(BadInput, match=message):
        await import_store(opened(), io.BytesIO(content))
    assert not (tmp_path / "state").exists()


async def test_a_backup_of_a_newer_format_is_refused(opened):
    with pytest.raises(NewerFormat, match=f"format {FORMAT + 1}"):
        await import_store(opened(), io.BytesIO(SAMPLE.replace(b'"format":1', b'"format":%d' % (FORMAT + 1))))


async def test_a_backup_reads_the_same_with_a_bom_crlf_and_blank_lines(opened):
    store = opened()
    await import_store(store, io.BytesIO(b"\xef\xbb\xbf" + SAMPLE.replace(b"\n", b"\r\n\r\n")))
    await assert_filled(store)


async def test_an_import_that_fails_midway_leaves_nothing(target):
    def records():
        yield from (SavedDocument(str(n), None, b"") for n in range(600))
        raise StoreDown("midway")

    with pytest.raises(StoreDown, match="midway"):
        await target.restore(records())
    assert await contents(target) == []


async def test_an_id_that_sqlite_cannot_hold_is_refused(opened):
    with pytest.raises(BadInput, match="too large"):
        await opened().restore([SavedEntry("events", "1-9999999", {"a": b""})])


async def test_a_backup_of_format_1_is_read(target):
    await import_store(target, io.BytesIO(SAMPLE))
    await assert_filled(target)
