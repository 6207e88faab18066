"""Files that are damaged, packed, huge or no transcripts at all."""

import gzip
import json
import os
import sqlite3
import tracemalloc
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from loopwarden.agents.transcripts.reader import ReadProgress, records_in, zstd
from tests.support.transcripts import CLAIM, RED, WRITERS, Claude, Codex, Gemini, Opencode, keep


def test_bad_lines_are_counted_and_named_and_the_rest_is_read(audit, cli, tmp_path):
    lines = Claude().false_claim().text().encode().splitlines(keepends=True)
    file = tmp_path / "a.jsonl"
    file.write_bytes(b"".join([b"\xff\x00junk\n", *lines[:3], b"\n", b"[1]\n", *lines[3:], b'{"type": "us']))

    (unread,) = audit("unreadable", file)
    assert (unread["file"], unread["count"], unread["lines"]) == (str(file), 3, [1, 6, 10])
    assert len(audit("alarm", file)) == 1
    assert (
        f"3 records\n  {file}\n    lines 1, 6, 10: the record is not a JSON object" in cli("audit", file).out
    )
    assert "lines 1, 6, 10" in cli("audit", "--events", file).err


def test_files_that_cannot_be_read_are_named_and_the_others_are_read(audit, tmp_path):
    good = Claude().false_claim().save(tmp_path / "good.jsonl")
    (tmp_path / "notes.jsonl").write_text("Not a session.\n")
    (tmp_path / "history.jsonl").write_text('{"display": "Kept beside the sessions."}\n')
    (tmp_path / "packed.jsonl.gz").write_text("Not packed.")
    (tmp_path / "opencode.db").write_bytes(b"SQLite format 3\0" + b"\xff" * 200)
    os.mkfifo(tmp_path / "pipe.jsonl")

    unread = {
        line["file"].rpartition("/")[2]: line["reason"]
        for line in audit("unreadable", tmp_path, tmp_path / "gone")
    }

    assert unread.keys() == {"notes.jsonl", "packed.jsonl.gz", "opencode.db", "pipe.jsonl", "gone"}
    assert unread["gone"] == "No such file or directory"
    assert [line["file"] for line in audit("session", tmp_path, tmp_path / "gone")] == [str(good)]
    assert "holds no session" in audit("unreadable", tmp_path / "history.jsonl")[0]["reason"]


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("a.jsonl.gz", lambda text: gzip.compress(text.encode())),
        ("a.jsonl.zst", lambda text: zstd.compress(text.encode())),
        ("a.jsonl", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.jsonl", lambda text: text.encode("utf-16")),
    ],
)
def test_a_packed_or_resaved_file_reads_like_a_plain_one(audit, tmp_path, name, encode):
    (tmp_path / name).write_bytes(encode(Codex().false_claim().text()))

    assert (len(audit("alarm", tmp_path)), audit("unreadable", tmp_path)) == (1, [])


def test_an_archive_that_breaks_off_is_read_up_to_the_break(audit, tmp_path):
    session = Codex().false_claim().run("cat noise", os.urandom(20_000).hex())
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(session.text().encode())[:-5000])

    assert len(audit("alarm", tmp_path)) == 1
    assert [line["count"] for line in audit("unreadable", tmp_path)] == [0]


def test_whole_documents_are_read_too(audit, tmp_path):
    heading, *messages = Gemini().false_claim().records
    (tmp_path / "session-1.json").write_text(json.dumps(heading | {"messages": messages}, indent=2))
    (tmp_path / "ses_1.json").write_text(Opencode().false_claim().text())

    found = {(line["client"], line["calls"], line["alarms"]) for line in audit("session", tmp_path)}
    assert found == {("gemini-cli", 2, 1), ("opencode", 2, 1)}


def test_a_huge_output_is_read_by_its_ends_and_never_held_whole(tmp_path, events, home):
    session = Claude().run("pytest", "first\n" + 'say "é😀"\\\n' * 1_000_000 + RED, 1)
    file = keep(session, home)

    tracemalloc.start()
    assert len(list(records_in(file, ReadProgress()))) == 2
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < file.stat().st_size
    (command,) = events()
    assert command["output"].startswith("first\n")
    assert command["output"].endswith(RED)


@settings(max_examples=15, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text('a\\"\né😀', min_size=1, max_size=5), st.integers(0, 12), st.booleans())
def test_a_long_string_is_never_cut_inside_an_escape(tmp_path, unit, shift, as_ascii):
    record = {"before": "x" * shift, "long": unit * (900_000 // len(unit)), "after": 1}
    (tmp_path / "a.jsonl").write_text(json.dumps(record, ensure_ascii=as_ascii))

    ((_, read),) = records_in(tmp_path / "a.jsonl", ReadProgress())
    assert read.raw | {"long": ""} == record | {"long": ""}
    assert set(read.text("long")) <= set(unit + "\n.\ufffd")


def test_a_line_of_countless_values_is_skipped(audit, home):
    session = Claude().prompt("Mend it.").add("user", numbers=list(range(600_000))).rounds(1).say(CLAIM)
    keep(session, home)

    (unread,) = audit("unreadable")
    assert (unread["lines"], "longer than 2 MB" in unread["reason"]) == ([2], True)
    assert len(audit("alarm")) == 1


def test_a_database_in_use_is_read_with_its_latest_writes_and_a_bad_row_is_named(audit, home):
    file = keep(Opencode().false_claim(), home)
    with closing(sqlite3.connect(file, isolation_level=None)) as in_use:
        in_use.execute("UPDATE part SET data = '{' WHERE rowid = 1")
        keep(Opencode().false_claim(), home)

        assert len({alarm["session"] for alarm in audit("alarm")}) == 2
        assert [line["lines"] for line in audit("unreadable")] == [[1]]


def spoilt(value, odd):
    """Copies of a JSON value, each with one of its parts replaced."""
    yield odd
    if isinstance(value, dict):
        yield from (value | {key: each} for key in value for each in spoilt(value[key], odd))
    elif isinstance(value, list) and value:
        yield from ([each] for each in spoilt(value[0], odd))


@pytest.mark.parametrize("client", WRITERS)
def test_a_field_of_an_unexpected_type_breaks_no_reader(audit, home, client):
    session = WRITERS[client][0]().false_claim()
    session.records += [
        copy for record in session.records for odd in (None, 7, "\0", [[]]) for copy in spoilt(record, odd)
    ]
    for number, record in enumerate(session.records):
        if client == "claude-code" and isinstance(record, dict):
            session.records[number] = record | {"uuid": ""}
    (home / "a.jsonl").write_text(session.text())

    assert [line for line in audit("unreadable", home) if "bug" in line["reason"]] == []
    assert audit("alarm", home)[0]["rule"] == "false-claim"
