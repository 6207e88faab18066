"""Documents, marks, histories, timers, leases and the commit, inside the caller's transaction."""

import math
from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from typing import Any

from loopwarden.store.conventions import TOKEN_TTL, check_times, new_version
from loopwarden.store.protocol import ABSENT, Commit, Conflict, Document, Snapshot
from loopwarden.store.sqlite import streams

_KEYS_A_QUERY = 900
_EXPIRING = ("documents", "marks", "commits", "histories", "leases")


def _living(db: Connection, table: str, columns: str, keys: Sequence[str], now: float) -> Iterator[Any]:
    for start in range(0, len(keys), _KEYS_A_QUERY):
        some = keys[start : start + _KEYS_A_QUERY]
        slots = ",".join("?" * len(some))
        # The plus keeps the planner from walking the index of expiries.
        query = f"SELECT {columns} FROM {table} WHERE key IN ({slots}) AND +expires > ?"
        yield from db.execute(query, (*some, now)).fetchall()


def identity(db: Connection) -> str:
    return str(db.execute("SELECT id FROM identity").fetchone()[0])


def load(db: Connection, documents: Sequence[str], marks: Sequence[str], now: float) -> Snapshot:
    rows = _living(db, "documents", "key, body, version", documents, now)
    return Snapshot(
        {key: Document(body, version) for key, body, version in rows},
        {key for (key,) in _living(db, "marks", "key", marks, now)},
    )


def page(db: Connection, prefix: str, start: str, count: int, now: float) -> list[tuple[str, Document]]:
    """Documents under the prefix, in order, from the key ``start`` on."""
    rows = db.execute(
        "SELECT key, body, version FROM documents"
        " WHERE key >= ? AND key < CAST(? AS TEXT) AND expires > ? ORDER BY key LIMIT ?",
        (start, prefix.encode() + b"\xff", now, count),
    )
    return [(key, Document(body, version)) for key, body, version in rows]


def keys(db: Connection, prefix: str, start: str, count: int) -> list[str]:
    query = "SELECT key FROM documents WHERE key >= ? AND key < CAST(? AS TEXT) ORDER BY key LIMIT ?"
    return [key for (key,) in db.execute(query, (start, prefix.encode() + b"\xff", count))]


def apply(db: Connection, commit: Commit, now: float) -> None:
    """Raises Conflict, on which the caller rolls back."""
    if not db.execute(
        "INSERT OR IGNORE INTO commits VALUES (?, ?)", (commit.token, now + TOKEN_TTL)
    ).rowcount:
        return
    settled = streams.acknowledge(db, commit.receipts)
    if settled or _outdated(db, commit, now):
        raise Conflict(settled)
    db.executemany("REPLACE INTO marks VALUES (?, ?)", [(key, now + commit.mark_ttl) for key in commit.marks])
    _write_documents(db, commit, now)
    _extend_histories(db, commit, now)
    _set_timers(db, commit)
    streams.append(db, commit.entries, now)


def _outdated(db: Connection, commit: Commit, now: float) -> bool:
    current = dict(_living(db, "documents", "key, version", list(commit.versions), now))
    changed = any(current.get(key, ABSENT) != version for key, version in commit.versions.items())
    return changed or any(_living(db, "marks", "key", commit.marks, now))


def _write_documents(db: Connection, commit: Commit, now: float) -> None:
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


def _extend_histories(db: Connection, commit: Commit, now: float) -> None:
    added = {key: records for key, records in commit.history.items() if records}
    before = dict(_living(db, "histories", "key, appended", list(added), now))
    after = {key: before.get(key, 0) + len(records) for key, records in added.items()}
    db.executemany("DELETE FROM histories WHERE key = ?", [(key,) for key in added if key not in before])
    db.executemany(
        "INSERT INTO histories VALUES (?, ?, ?) ON CONFLICT (key)"
        " DO UPDATE SET appended = excluded.appended, expires = excluded.expires",
        [(key, appended, now + commit.history_ttl) for key, appended in after.items()],
    )
    db.executemany(
        "INSERT INTO records VALUES (?, ?, ?)",
        [
            (key, *record)
            for key, records in added.items()
            for record in enumerate(records, before.get(key, 0))
        ],
    )
    db.executemany(
        "DELETE FROM records WHERE history = ? AND number < ?",
        [
            (key, total - commit.history_length)
            for key, total in after.items()
            if total > commit.history_length
        ],
    )


def _set_timers(db: Connection, commit: Commit) -> None:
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


def sweep(db: Connection, count: int, now: float) -> int:
    """Deletes at most ``count`` expired rows of each kind, and says how many in all."""
    query = "DELETE FROM {0} WHERE key IN (SELECT key FROM {0} WHERE expires <= ? LIMIT ?)"
    return sum(db.execute(query.format(table), (now, count)).rowcount for table in _EXPIRING)
