"""Reads JSON whose shape belongs to someone else, and may change with any release."""

import json
import re
from hashlib import blake2b
from typing import Any

import msgspec

from loopwarden.text import decode

_SURROGATE = re.compile("[\ud800-\udfff]")
_PAYLOAD_KEYS = ("text", "content", "file", "resource", "result", "filenames")
_DEEPEST = 8


class LooseJson:
    """A JSON object in which a missing value, or one of the wrong type, reads as empty."""

    __slots__ = ("raw",)

    def __init__(self, value: object) -> None:
        self.raw: dict[str, Any] = value if isinstance(value, dict) else {}

    @classmethod
    def parse(cls, data: bytes) -> "LooseJson":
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

    def __getitem__(self, key: str) -> "LooseJson":
        return LooseJson(self.raw.get(key))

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

    def each(self, key: str) -> list["LooseJson"]:
        value = self.raw.get(key)
        return [LooseJson(item) for item in value] if isinstance(value, list) else []


def readable(result: object, depth: int = 0) -> str:
    """Return the text of a tool's result as the model reads it, without the JSON around it."""
    if result is None or depth > _DEEPEST:
        return ""
    if isinstance(result, list):
        return "\n".join(filter(None, (readable(part, depth + 1) for part in result)))
    if not isinstance(result, dict):
        return str(result)
    if result.get("type") in ("image", "audio", "pdf"):
        # A digest stands in for the data, so that a different screenshot counts as new output. The digest is
        # spelt in letters, because numbers and hashes in an output are masked as noise.
        digest = blake2b(msgspec.json.encode(result), digest_size=8).digest()
        return f"[{result['type']} {''.join(chr(ord('g') + byte % 20) for byte in digest)}]"
    if held := [result[key] for key in _PAYLOAD_KEYS if key in result]:
        return next(filter(None, (readable(part, depth + 1) for part in held)), "")
    return "\n".join(f"{key}: {readable(value, depth + 1)}" for key, value in result.items())
