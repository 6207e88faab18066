"""Streams and their groups, inside a transaction that the caller holds."""

from collections.abc import Iterable, Mapping, Sequence
from sqlite3 import Connection

import msgspec

from loopwarden.store.conventions import check_fields, split_id
from loopwarden.store.protocol import Entry, Receipt

_SEQUENCES = 1 << 20
_LAST_POSITION = (1 << 63) - 1

encode_fields = msgspec.msgpack.Encoder().encode
decode_fields = msgspec.msgpack.Decoder(dict[str, bytes]).decode


def to_position(entry_id: str) -> int:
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
        db.executemany(
            "INSERT INTO pending VALUES (?, ?, ?, ?)", [(stream, group, at, now) for at, _ in rows]
        )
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
    """Returns those that were not pending."""
    settled = []
    for receipt in dict.fromkeys(receipts):
        stream, position = receipt.stream, to_position(receipt.id)
        query = "DELETE FROM pending WHERE stream = ? AND group_name = ? AND position = ?"
        if not db.execute(query, (stream, receipt.group, position)).rowcount:
            settled.append(receipt)
        elif receipt.delete:
            db.execute("DELETE FROM entries WHERE stream = ? AND position = ?", (stream, position))
    return settled


def backlog(db: Connection, stream: str, group: str) -> int:
    (count,) = db.execute(
        "SELECT (SELECT count(*) FROM entries WHERE stream = :stream AND position > :cursor)"
        " + (SELECT count(*) FROM pending WHERE stream = :stream AND group_name = :group)",
        {"stream": stream, "group": group, "cursor": _cursor(db, stream, group) or 0},
    ).fetchone()
    return int(count)


def trim(db: Connection, stream: str, keep: int, older_than: float, count: int) -> int:
    """Drops at most ``count`` entries, and says how many."""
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
    return db.execute(
        "DELETE FROM entries WHERE rowid IN"
        " (SELECT rowid FROM entries WHERE stream = ? AND position <= ? ORDER BY position LIMIT ?)",
        (stream, through if unneeded is None else min(through, unneeded), count),
    ).rowcount
