"""Reading the flat lists in which Redis answers."""

from collections.abc import Sequence
from typing import Any

from loopwarden.store.protocol import Entry


def pairs(flat: Sequence[Any]) -> list[tuple[Any, Any]]:
    return list(zip(flat[::2], flat[1::2], strict=True))


def to_entries(rows: Sequence[Any]) -> list[Entry]:
    # Any program may have written the entry, so a field's name need not be UTF-8.
    return [
        Entry(
            entry_id.decode(),
            {flat[0].decode(errors="replace"): flat[1]}
            if len(flat) == 2
            else {name.decode(errors="replace"): value for name, value in pairs(flat)},
        )
        for entry_id, flat in rows
    ]
