"""The store's operations as SQL. Each function runs inside its caller's transaction."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from sqlite3 import Connection
from typing import Any

import msgspec

from loopwarden.store.protocol import (
    ABSENT,
    TOKEN_TTL,
    Conflict,
    Document,
    Entry,
    Receipt,
    Snapshot,
    Transaction,
    check_fields,
    check_times,
    new_version,
    split_id,
)

_SEQUENCES = 1 << 20
_LAST_POSITION = (1 << 63) - 1
_KEYS_A_QUERY = 900
_PAGE = 500
_DELETIONS = 5000
"""The most deletions in one transaction, so that a large clean-up does not block events."""
_EXPIRING = ("documents", "marks", "commits", "histories", "leases")

encode_fields = msgspec.msgpack.Encoder().encode
decode_fields = msgspec.msgpack.Decoder(dict[str, bytes]).decode


def to_position(entry_id: str) -> int:
    """A position is an entry's id as one number, which is how the tables hold it."""
    milliseconds, sequence = split_id(entry_id)
    return min(milliseconds * _SEQUENCES + min(sequence, _SEQUENCES - 1), _LAST_POSITION)


def to_id(position: int) -> str:
    return f"{position // _SEQUENCES}-{position % _SEQUENCES}"


def _position_at(time: float) -> int:
    return int(min(max(time, 0) * 1000, _LAST_POSITION // _SEQUENCES)) * _SEQUENCES


def _entries(rows: Iterable[tuple[int, bytes | None]]) -> list[Entry]:
    return [Entry(to_id(position), decode_fields(fields) if fields else {}) for position, fields in rows]


def append(db: Connection, entries: Sequence[tuple[str, Mapping[str, bytes]]], now: float) -> list[int]:
    last: dict[str, int] = {}
    rows = []
    for stream, fields in entries:
        check_fields(fields)
        if stream not in last:
            # Ids go on rising when the clock is set back, or the newest entry has been deleted.
            known = db.execute("SELECT position FROM streams WHERE stream = ?", (stream,)).fetchone()
            last[stream] = max(known[0] if known else 0, _position_at(now) - 1)
        last[stream] += 1
        rows.append((stream, last[stream], encode_fields(dict(fields))))
    db.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)
    db.executemany("REPLACE INTO streams VALUES (?, ?)", last.items())
    return [position for _, position, _ in rows]


def _after(db: Connection, stream: str, position: int, count: int) -> list[tuple[int, bytes]]:
    return db.execute(
        "SELECT position, fields FROM entries WHERE stream = ? AND position > ? ORDER BY position LIMIT ?",
        (stream, position, count),
    ).fetchall()


def read(db: Connection, stream: str, after: str, count: int) -> list[Entry]:
    return _entries(_after(db, stream, to_position(after), count))


def latest(db: Connection, stream: str, count: int) -> list[Entry]:
    query = "SELECT position, fields FROM entries WHERE stream = ? ORDER BY position DESC LIMIT ?"
    return _entries(db.execute(query, (stream, count)))


def join(db: Connection, stream: str, group: str, after: str) -> None:
    db.execute("INSERT OR IGNORE INTO streams VALUES (?, 0)", (stream,))
    db.execute("INSERT OR IGNORE INTO cursors VALUES (?, ?, ?)", (stream, group, to_position(after)))


def leave(db: Connection, stream: str, group: str) -> None:
    db.execute("DELETE FROM cursors WHERE stream = ? AND group_name = ?", (stream, group))
    db.execute("DELETE FROM pending WHERE stream = ? AND group_name = ?", (stream, group))


def groups(db: Connection, stream: str) -> list[str]:
    rows = db.execute("SELECT group_name FROM cursors WHERE stream = ? ORDER BY group_name", (stream,))
    return [name for (name,) in rows]


def _cursor(db: Connection, stream: str, group: str) -> int | None:
    query = "SELECT position FROM cursors WHERE stream = ? AND group_name = ?"
    row = db.execute(query, (stream, group)).fetchone()
    return row[0] if row else None


def take(db: Connection, stream: str, group: str, count: int, now: float) -> list[Entry]:
    cursor = _cursor(db, stream, group)
    if cursor is None:
        join(db, stream, group, to_id(0))
    rows = _after(db, stream, cursor or 0, count)
    if rows:
        taken = [(stream, group, position, now) for position, _ in rows]
        db.executemany("INSERT INTO pending VALUES (?, ?, ?, ?)", taken)
        db.execute("REPLACE INTO cursors VALUES (?, ?, ?)", (stream, group, rows[-1][0]))
    return _entries(rows)


def reclaim(db: Connection, stream: str, group: str, idle: float, count: int, now: float) -> list[Entry]:
    # A time in the future means that the clock was set back: how long ago it was is unknown.
    rows = db.execute(
        "SELECT position, fields FROM pending LEFT JOIN entries USING (stream, position)"
        " WHERE stream = ? AND group_name = ? AND (touched <= ? OR touched > ?) ORDER BY position LIMIT ?",
        (stream, group, now - idle, now, count),
    )
    entries = _entries(rows)
    touch(db, stream, group, [entry.id for entry in entries], now)
    return entries


def oldest_pending(db: Connection, stream: str, group: str) -> str | None:
    query = "SELECT min(position) FROM pending WHERE stream = ? AND group_name = ?"
    (position,) = db.execute(query, (stream, group)).fetchone()
    return None if position is None else to_id(position)


def touch(db: Connection, stream: str, group: str, ids: Sequence[str], now: float) -> None:
    db.executemany(
        "UPDATE pending SET touched = ? WHERE stream = ? AND group_name = ? AND position = ?",
        [(now, stream, group, to_position(entry_id)) for entry_id in ids],
    )


def acknowledge(db: Connection, receipts: Sequence[Receipt]) -> list[Receipt]:
    """Returns the receipts whose entries were no longer pending."""
    not_pending = []
    for receipt in dict.fromkeys(receipts):
        stream, position = receipt.stream, to_position(receipt.id)
        query = "DELETE FROM pending WHERE stream = ? AND group_name = ? AND position = ?"
        if not db.execute(query, (stream, receipt.group, position)).rowcount:
            not_pending.append(receipt)
        elif receipt.delete:
            db.execute("DELETE FROM entries WHERE stream = ? AND position = ?", (stream, position))
    return not_pending


def backlog(db: Connection, stream: str, group: str) -> int:
    (count,) = db.execute(
        "SELECT (SELECT count(*) FROM entries WHERE stream = :stream AND position > :cursor)"
        " + (SELECT count(*) FROM pending WHERE stream = :stream AND group_name = :group)",
        {"stream": stream, "group": group, "cursor": _cursor(db, stream, group) or 0},
    ).fetchone()
    return int(count)


def trim(db: Connection, stream: str, keep: int, older_than: float) -> bool:
    """Returns True if more entries may be left to drop."""
    surplus = db.execute(
        "SELECT position FROM entries WHERE stream = ? ORDER BY position DESC LIMIT 1 OFFSET ?",
        (stream, keep),
    ).fetchone()
    (unneeded,) = db.execute(
        "SELECT min(position) FROM (SELECT position FROM cursors WHERE stream = :stream"
        " UNION ALL SELECT position - 1 FROM pending WHERE stream = :stream)",
        {"stream": stream},
    ).fetchone()
    through = max(surplus[0] if surplus else 0, _position_at(older_than) - 1)
    dropped = db.execute(
        "DELETE FROM entries WHERE rowid IN"
        " (SELECT rowid FROM entries WHERE stream = ? AND position <= ? ORDER BY position LIMIT ?)",
        (stream, through if unneeded is None else min(through, unneeded), _DELETIONS),
    )
    return dropped.rowcount == _DELETIONS


def _unexpired(db: Connection, table: str, columns: str, keys: Sequence[str], now: float) -> Iterator[Any]:
    for start in range(0, len(keys), _KEYS_A_QUERY):
        some = keys[start : start + _KEYS_A_QUERY]
        slots = ",".join("?" * len(some))
        # The unary plus keeps the planner from walking the index of expiries.
        query = f"SELECT {columns} FROM {table} WHERE key IN ({slots}) AND +expires > ?"
        yield from db.execute(query, (*some, now)).fetchall()


def identity(db: Connection) -> str:
    return str(db.execute("SELECT id FROM identity").fetchone()[0])


def load(db: Connection, documents: Sequence[str], marks: Sequence[str], now: float) -> Snapshot:
    rows = _unexpired(db, "documents", "key, body, version", documents, now)
    return Snapshot(
        {key: Document(body, version) for key, body, version in rows},
        {key for (key,) in _unexpired(db, "marks", "key", marks, now)},
    )


def page(db: Connection, prefix: str, start: str, now: float) -> list[tuple[str, Document]]:
    """Returns the documents under the prefix, in order, from the key ``start`` on."""
    rows = db.execute(
        "SELECT key, body, version FROM documents"
        " WHERE key >= ? AND key < CAST(? AS TEXT) AND expires > ? ORDER BY key LIMIT ?",
        (start, prefix.encode() + b"\xff", now, _PAGE),
    )
    return [(key, Document(body, version)) for key, body, version in rows]


def keys(db: Connection, prefix: str, start: str) -> list[str]:
    query = "SELECT key FROM documents WHERE key >= ? AND key < CAST(? AS TEXT) ORDER BY key LIMIT ?"
    return [key for (key,) in db.execute(query, (start, prefix.encode() + b"\xff", _PAGE))]


def apply(db: Connection, commit: Transaction, now: float) -> None:
    """Raises Conflict, on which the caller rolls back."""
    token = db.execute("INSERT OR IGNORE INTO commits VALUES (?, ?)", (commit.token, now + TOKEN_TTL))
    if not token.rowcount:
        return  # This commit was applied before.
    not_pending = acknowledge(db, commit.receipts)
    if not_pending or _has_conflict(db, commit, now):
        raise Conflict(not_pending)
    db.executemany("REPLACE INTO marks VALUES (?, ?)", [(key, now + commit.mark_ttl) for key in commit.marks])
    _write_documents(db, commit, now)
    _extend_histories(db, commit, now)
    _set_timers(db, commit)
    append(db, commit.entries, now)


def _has_conflict(db: Connection, commit: Transaction, now: float) -> bool:
    current = dict(_unexpired(db, "documents", "key, version", list(commit.versions), now))
    changed = any(current.get(key, ABSENT) != version for key, version in commit.versions.items())
    return changed or any(_unexpired(db, "marks", "key", commit.marks, now))


def _write_documents(db: Connection, commit: Transaction, now: float) -> None:
    version = new_version()
    db.executemany(
        "INSERT INTO documents VALUES (?, ?, ?, ?) ON CONFLICT (key)"
        " DO UPDATE SET version = excluded.version, expires = excluded.expires, body = excluded.body",
        [
            (key, version, math.inf if ttl is None else now + ttl, body)
            for key, (body, ttl) in commit.writes.items()
            if body is not None
        ],
    )
    deleted = [(key,) for key, write in commit.writes.items() if write.body is None]
    db.executemany("DELETE FROM documents WHERE key = ?", deleted)


def _extend_histories(db: Connection, commit: Transaction, now: float) -> None:
    added = {key: records for key, records in commit.history.items() if records}
    before = dict(_unexpired(db, "histories", "key, appended", list(added), now))
    after = {key: before.get(key, 0) + len(records) for key, records in added.items()}
    db.executemany("DELETE FROM histories WHERE key = ?", [(key,) for key in added if key not in before])
    db.executemany(
        "INSERT INTO histories VALUES (?, ?, ?) ON CONFLICT (key)"
        " DO UPDATE SET appended = excluded.appended, expires = excluded.expires",
        [(key, appended, now + commit.history_ttl) for key, appended in after.items()],
    )
    for key, records in added.items():
        rows = [(key, number, body) for number, body in enumerate(records, before.get(key, 0))]
        db.executemany("INSERT INTO records VALUES (?, ?, ?)", rows)
        if (surplus := after[key] - commit.history_length) > 0:
            db.execute("DELETE FROM records WHERE history = ? AND number < ?", (key, surplus))


def _set_timers(db: Connection, commit: Transaction) -> None:
    check_times(commit)
    times = commit.due.items()
    db.executemany(
        "REPLACE INTO timers VALUES (?, ?, ?)", [(*at, due) for at, due in times if due is not None]
    )
    db.executemany("DELETE FROM timers WHERE timer = ? AND key = ?", [at for at, due in times if due is None])


def history(db: Connection, key: str, now: float) -> list[bytes]:
    rows = db.execute(
        "SELECT body FROM histories JOIN records ON history = key"
        " WHERE key = ? AND expires > ? ORDER BY number",
        (key, now),
    )
    return [body for (body,) in rows]


def due(db: Connection, timer: str, until: float, count: int) -> list[tuple[str, float]]:
    query = "SELECT key, due FROM timers WHERE timer = ? AND due <= ? ORDER BY due, key LIMIT ?"
    return db.execute(query, (timer, until, count)).fetchall()


def lease(db: Connection, name: str, holder: str, seconds: float, now: float) -> bool:
    changed = db.execute(
        "INSERT INTO leases VALUES (:name, :holder, :expires) ON CONFLICT (key)"
        " DO UPDATE SET holder = :holder, expires = :expires WHERE holder = :holder OR expires <= :now",
        {"name": name, "holder": holder, "expires": now + seconds, "now": now},
    )
    return changed.rowcount == 1


def release(db: Connection, name: str, holder: str) -> None:
    db.execute("DELETE FROM leases WHERE key = ? AND holder = ?", (name, holder))


def sweep(db: Connection, now: float) -> bool:
    """Deletes expired rows of each kind, and returns True if more may be left."""
    query = "DELETE FROM {0} WHERE key IN (SELECT key FROM {0} WHERE expires <= ? LIMIT ?)"
    return _DELETIONS in [db.execute(query.format(table), (now, _DELETIONS)).rowcount for table in _EXPIRING]
