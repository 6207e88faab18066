"""What both stores must do in the same way: ids, versions and the format check."""

import math
import re
import secrets
from collections.abc import Mapping

from loopwarden.errors import BadInput
from loopwarden.store.protocol import FORMAT, Commit, NewerFormat

TOKEN_TTL = 86400
"""For how many seconds a commit that is sent again is recognised."""
VERSION_LENGTH = 16

_MOST_FIELDS = 1000
_ENTRY_ID = re.compile(r"([0-9]{1,20})-([0-9]{1,20})")


def new_version() -> str:
    # Random rather than counted, so that a document that expired and came back is still told apart.
    return secrets.token_hex(VERSION_LENGTH // 2)


def split_id(entry_id: str) -> tuple[int, int]:
    """Milliseconds and sequence, which sort as the entries do."""
    if match := _ENTRY_ID.fullmatch(entry_id):
        parts = int(match[1]), int(match[2])
        if max(parts) < 2**64:
            return parts
    raise BadInput(f"{entry_id[:50]!r} is not an entry's id, which looks like 1700000000000-0")


def check_fields(fields: Mapping[str, bytes]) -> None:
    if not 0 < len(fields) <= _MOST_FIELDS:
        raise ValueError(f"An entry has 1 to {_MOST_FIELDS} fields, not {len(fields)}")


def check_times(commit: Commit) -> None:
    for (_, key), due in commit.due.items():
        if due is not None and math.isnan(due):
            raise ValueError(f"The due time of {key} is not a number")


def check_format(found: int, where: str) -> None:
    if found > FORMAT:
        raise NewerFormat(
            f"{where} was written by a newer loopwarden (format {found}; this one reads up to {FORMAT}). "
            "Nothing was changed. Upgrade loopwarden to use it."
        )
