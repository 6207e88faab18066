"""Masks the secrets in every string of a record or of a JSON document.

No field is listed here, so a field that is added later is masked too.
"""

import json
from datetime import datetime
from functools import lru_cache
from itertools import repeat
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import astuple, replace

from loopwarden.evidence.secrets import distinct_mask, is_named_secret, mask_distinctly
from loopwarden.text import decode

T = TypeVar("T")

_SHORT = 200
# Most short strings recur, such as loop names, actors, paths and the keys of payloads, so they are cached.
_mask_short = lru_cache(maxsize=4096)(mask_distinctly)
_WITHOUT_TEXT = frozenset([bool, int, float, datetime])
_NAME_FIELDS = ("name", "Name", "key", "Key")


def masked(value: T) -> T:
    """Return a copy without secrets, or the value itself if it has none. Different values stay different."""
    return cast(T, _masked(value))


def masked_json(document: bytes) -> bytes:
    """Mask a document. JSON and JSON Lines keep their structure, and anything else is masked as text."""
    text = decode(document)
    if (as_text := mask_distinctly(text)) == text:
        return document
    try:
        return json.dumps(masked(json.loads(text)), ensure_ascii=False).encode(errors="replace")
    except (ValueError, RecursionError):
        lines = document.strip().splitlines()
        if len(lines) > 1 and any(line.startswith(b'{"') for line in lines):
            return b"\n".join(map(masked_json, lines))
        return as_text.encode()


def _masked(value: Any) -> Any:
    if not value:
        return value
    if isinstance(value, str):
        clean = _mask_short(value) if len(value) <= _SHORT else mask_distinctly(value)
        return value if clean == value else clean
    if isinstance(value, Struct):
        changed = {
            name: new
            for name, old in zip(value.__struct_fields__, astuple(value), strict=True)
            if old and type(old) not in _WITHOUT_TEXT and (new := _masked(old)) is not old
        }
        return replace(value, **changed) if changed else value
    if isinstance(value, dict):
        pairs = {_masked(key): _masked_field(_name_of(key, value), item) for key, item in value.items()}
        return value if pairs == value else pairs
    if isinstance(value, list | tuple):
        # In a command's arguments, a flag names the item after it.
        items = type(value)(map(_masked_field, (None, *value), value, repeat(", ")))
        return value if items == value else items
    if isinstance(value, set | frozenset):
        members = type(value)(map(_masked, value))
        return value if members == value else members
    return value


def _name_of(key: object, record: dict[Any, Any]) -> object:
    """In ``{"name": "PASSWORD", "value": ...}``, one field names the other."""
    if key in ("value", "Value"):
        return next((record[field] for field in _NAME_FIELDS if field in record), key)
    return key


def _masked_field(name: object, value: Any, sign: str = ": ") -> Any:
    if isinstance(name, str):
        if isinstance(value, str) and is_named_secret(name, value, sign):
            return distinct_mask(value)
        if isinstance(value, list) and sign == ": ":
            items = [_masked_field(name, item, ": [") if isinstance(item, str) else item for item in value]
            return _masked(value if items == value else items)
    return _masked(value)
