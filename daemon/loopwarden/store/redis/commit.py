"""Encodes a Commit for lua/commit.lua. This runs for every event, so it builds flat lists for speed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from loopwarden.store.protocol import (
    FORMAT,
    TOKEN_TTL,
    VERSION_LENGTH,
    Commit,
    Receipt,
    check_fields,
    check_times,
    new_version,
)
from loopwarden.store.redis.layout import Keys, milliseconds
from loopwarden.store.redis.link import Argument


def script_keys(commit: Commit, keys: Keys) -> list[str]:
    return [keys.store, keys.index, keys.hold, keys.commits + commit.token]


def script_arguments(commit: Commit, keys: Keys) -> list[Argument]:
    arguments: list[Argument] = [
        FORMAT,
        milliseconds(TOKEN_TTL),
        milliseconds(commit.mark_ttl),
        -commit.history_length,
        milliseconds(commit.history_ttl),
        VERSION_LENGTH - 1,
        int(commit.even_if_full or bool(commit.receipts)),
    ]
    return arguments + _sections(
        [
            [part for key, version in commit.versions.items() for part in (keys.documents + key, version)],
            [keys.marks + mark for mark in commit.marks],
            *_documents(commit, keys),
            _timers(commit, keys),
            _sections([keys.histories + key, *records] for key, records in commit.history.items() if records),
            _sections(_entries(commit.entries, keys)),
            _sections(_receipts(commit.receipts, keys)),
        ]
    )


def already_acknowledged(commit: Commit, keys: Keys, reply: Sequence[Sequence[bytes]]) -> list[Receipt]:
    found = {tuple(part.decode() for part in receipt) for receipt in reply}
    return [r for r in commit.receipts if (keys.stream(r.stream), r.group, r.id) in found]


def _sections(sections: Iterable[Sequence[Argument]]) -> list[Argument]:
    flat: list[Argument] = []
    for section in sections:
        flat.append(len(section))
        flat += section
    return flat


def _documents(commit: Commit, keys: Keys) -> tuple[Sequence[Argument], ...]:
    version = new_version().encode()
    writes: list[Argument] = []
    indexed: list[Argument] = []
    deleted = []
    for key, (body, ttl) in commit.writes.items():
        if body is None:
            deleted.append(key)
            continue
        writes += (keys.documents + key, version + body, "" if ttl is None else milliseconds(ttl))
        if not commit.versions.get(key):  # A document that is known to exist is already in the index.
            indexed += ("0", key)
    return writes, [keys.documents + key for key in deleted], indexed, deleted


def _timers(commit: Commit, keys: Keys) -> list[Argument]:
    check_times(commit)
    flat: list[Argument] = []
    for (timer, key), due in commit.due.items():
        flat += (keys.timers + timer, "" if due is None else due, key)
    return flat


def _entries(entries: Sequence[tuple[str, Mapping[str, bytes]]], keys: Keys) -> list[list[Argument]]:
    """Groups a stream's consecutive entries that have equally many fields, and keeps their order."""
    runs: list[list[Argument]] = []
    latest: dict[str, list[Argument]] = {}
    for stream, fields in entries:
        run = latest.get(stream)
        if run is None or run[1] != 2 * len(fields):
            check_fields(fields)
            run = latest[stream] = [keys.stream(stream), 2 * len(fields)]
            runs.append(run)
        for field in fields.items():
            run += field
    return runs


def _receipts(receipts: Sequence[Receipt], keys: Keys) -> Iterator[list[Argument]]:
    ids = defaultdict(list)
    for stream, group, entry_id, delete in receipts:
        ids[stream, group, delete].append(entry_id)
    for (stream, group, delete), some in ids.items():
        yield [keys.stream(stream), group, int(delete), *some]
