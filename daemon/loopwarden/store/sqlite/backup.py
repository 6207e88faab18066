"""Converts the whole database to records, and back. Each function runs inside its caller's transaction."""

import math
from collections.abc import Iterable, Iterator
from sqlite3 import Connection

from loopwarden.errors import BadInput
from loopwarden.store.protocol import (
    NotEmpty,
    Record,
    SavedDocument,
    SavedEntry,
    SavedGroup,
    SavedHistory,
    SavedMark,
    SavedStream,
    SavedTimer,
    new_version,
)
from loopwarden.store.sqlite import tables
from loopwarden.store.sqlite.tables import decode_fields, encode_fields, to_id, to_position


def dump(db: Connection, now: float) -> Iterator[Record]:
    query = "SELECT key, expires, body FROM documents WHERE expires > ?"
    for key, expires, body in db.execute(query, (now,)):
        yield SavedDocument(key, None if expires == math.inf else expires, body)
    for key, expires in db.execute("SELECT key, expires FROM marks WHERE expires > ?", (now,)):
        yield SavedMark(key, expires)
    for key, expires in db.execute("SELECT key, expires FROM histories"):
        if records := tables.history(db, key, now):
            yield SavedHistory(key, expires, records)
    for timer, key, due in db.execute("SELECT timer, key, due FROM timers"):
        yield SavedTimer(timer, key, None if due == math.inf else max(due, 0))
    for stream, last in db.execute("SELECT stream, position FROM streams"):
        query = "SELECT position, fields FROM entries WHERE stream = ? ORDER BY position"
        for position, fields in db.execute(query, (stream,)):
            yield SavedEntry(stream, to_id(position), decode_fields(fields))
        yield SavedStream(stream, to_id(last), list(_groups(db, stream)))


def _groups(db: Connection, stream: str) -> Iterator[SavedGroup]:
    query = "SELECT group_name, position FROM cursors WHERE stream = ? ORDER BY group_name"
    for group, cursor in db.execute(query, (stream,)):
        pending = db.execute(
            "SELECT position FROM pending JOIN entries USING (stream, position)"
            " WHERE stream = ? AND group_name = ? ORDER BY position",
            (stream, group),
        )
        yield SavedGroup(group, to_id(cursor), [to_id(position) for (position,) in pending])


def restore(db: Connection, records: Iterable[Record], where: str, now: float) -> None:
    if any(not isinstance(record, SavedStream) for record in dump(db, now)):
        raise NotEmpty(where)
    # What is left has expired, or is a stream with nothing in it.
    for table in ("documents", "marks", "histories", "streams", "cursors", "pending"):
        db.execute(f"DELETE FROM {table}")
    version = new_version()
    for record in records:
        _insert(db, record, version)


def _insert(db: Connection, record: Record, version: str) -> None:
    match record:
        case SavedDocument(key, expiry, body):
            row = (key, version, math.inf if expiry is None else expiry, body)
            db.execute("REPLACE INTO documents VALUES (?, ?, ?, ?)", row)
        case SavedMark(key, expires):
            db.execute("REPLACE INTO marks VALUES (?, ?)", (key, expires))
        case SavedHistory(key, expires, bodies):
            db.execute("INSERT INTO histories VALUES (?, ?, ?)", (key, len(bodies), expires))
            rows = [(key, number, body) for number, body in enumerate(bodies)]
            db.executemany("INSERT INTO records VALUES (?, ?, ?)", rows)
        case SavedTimer(timer, key, due):
            db.execute("REPLACE INTO timers VALUES (?, ?, ?)", (timer, key, math.inf if due is None else due))
        case SavedEntry(stream, entry_id, fields):
            entry = (stream, _exact_position(entry_id), encode_fields(fields))
            db.execute("INSERT INTO entries VALUES (?, ?, ?)", entry)
        case SavedStream(stream, last_id, groups):
            db.execute("INSERT INTO streams VALUES (?, ?)", (stream, _exact_position(last_id)))
            for group in groups:
                cursor = to_position(group.last_taken)
                db.execute("INSERT INTO cursors VALUES (?, ?, ?)", (stream, group.name, cursor))
                pending = [(stream, group.name, to_position(entry_id)) for entry_id in group.pending]
                db.executemany("INSERT INTO pending VALUES (?, ?, ?, 0)", pending)


def _exact_position(entry_id: str) -> int:
    position = to_position(entry_id)
    if to_id(position) != entry_id:
        raise BadInput(f"The entry id {entry_id} is too large for the SQLite store. Nothing was changed.")
    return position
