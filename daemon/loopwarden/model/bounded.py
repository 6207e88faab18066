"""Lists and tables that forget their oldest entries, so that no state grows without end."""

from collections.abc import Iterable
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")


def remember(items: list[T], new: Iterable[T], most: int) -> None:
    items += new
    del items[:-most]


def touch(table: dict[K, T], key: K, value: T, most: int) -> None:
    """Store the value as the newest entry, and drop the oldest entries beyond ``most``."""
    table.pop(key, None)
    table[key] = value
    while len(table) > most:
        del table[next(iter(table))]
