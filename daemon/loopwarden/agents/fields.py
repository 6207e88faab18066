"""Reads JSON whose shape belongs to someone else, and may change with any release."""

import json
import re
from typing import Any

import msgspec

from loopwarden.text import decode

_SURROGATE = re.compile("[\ud800-\udfff]")


class Fields:
    """An object in which whatever is missing, or of another type, reads as empty."""

    __slots__ = ("raw",)

    def __init__(self, value: object) -> None:
        self.raw: dict[str, Any] = value if isinstance(value, dict) else {}

    @classmethod
    def parse(cls, data: bytes) -> "Fields":
        try:
            return cls(msgspec.json.decode(data))
        except (ValueError, RecursionError):
            pass
        # A JavaScript client that shortens an output can cut a character in half.
        try:
            text = json.dumps(json.loads(decode(data)), ensure_ascii=False)
            return cls(json.loads(_SURROGATE.sub("\ufffd", text)))
        except (ValueError, RecursionError):
            return cls(None)

    def __bool__(self) -> bool:
        return bool(self.raw)

    def __getitem__(self, key: str) -> "Fields":
        return Fields(self.raw.get(key))

    def text(self, key: str) -> str:
        return self.text_or_none(key) or ""

    def text_or_none(self, key: str) -> str | None:
        value = self.raw.get(key)
        return value if isinstance(value, str) else None

    def integer(self, key: str) -> int | None:
        value: Any = self.raw.get(key)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return int(value) if is_number and abs(value) < 2**48 and value % 1 == 0 else None

    def count(self, key: str) -> int:
        return max(0, self.integer(key) or 0)

    def amount(self, key: str) -> float:
        value = self.raw.get(key)
        return float(value) if isinstance(value, int | float) and 0 < value < 2**48 else 0.0

    def flag(self, key: str) -> bool:
        return self.raw.get(key) is True

    def each(self, key: str) -> list["Fields"]:
        value = self.raw.get(key)
        return [Fields(item) for item in value] if isinstance(value, list) else []
