"""Reads one event from JSON. Whatever cannot be read becomes a dismissal that names the cause."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, get_args

import msgspec

from loopwarden.errors import BadInput
from loopwarden.model.events import Event
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.text import decode

__all__ = [
    "MAX_DEPTH",
    "MAX_EVENTS",
    "MAX_EVENT_BYTES",
    "convert_event",
    "event_lines",
    "events_in",
    "parse_event",
]

MAX_EVENT_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 64
MAX_EVENTS = 10_000
"""In one request or delivery."""

_TYPES = {kind.__struct_config__.tag: kind for kind in get_args(Event)}
_DECODER: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
_VALUES = msgspec.json.Decoder(msgspec.Raw)
_SURROGATE = re.compile("[\ud800-\udfff]")
_ABOUT_A_FIELD = re.compile(r"(.*) - at `\$\.(.*)`", re.DOTALL)


class _TooDeep(Exception):
    pass


def parse_event(text: bytes) -> Event | Dismissal:
    if len(text) > MAX_EVENT_BYTES:
        return _rejected(f"the event is larger than {MAX_EVENT_BYTES // 2**20} MB")
    if text.count(b"[") + text.count(b"{") <= MAX_DEPTH:
        try:
            return _DECODER.decode(text)
        except (msgspec.MsgspecError, UnicodeError):
            pass
    try:
        return convert_event(json.loads(decode(text)))
    except RecursionError:
        return _too_deep()
    except ValueError as error:
        return _rejected(f"the event is not JSON: {error}")


def convert_event(value: object) -> Event | Dismissal:
    """Read leniently: null means absent, 1.0 is 1, an id may be a number, and broken Unicode is replaced."""
    if not isinstance(value, dict):
        return _rejected("an event must be a JSON object")
    try:
        fields = {key: item for key, item in _well_formed(value, 1).items() if item is not None}
    except _TooDeep:
        return _too_deep()
    if type(fields.get("id")) is int:
        fields["id"] = str(fields["id"])
    if odd := [key for key, item in fields.items() if isinstance(item, float) and not math.isfinite(item)]:
        return _rejected(f"`{odd[0][:40]}` is not a finite number", fields)
    if "type" not in fields:
        return _rejected("`type` is missing", fields)
    if not isinstance(fields["type"], str) or fields["type"] not in _TYPES:
        return _rejected(f"`type` is {str(fields['type'])[:40]!r}, not one of {', '.join(_TYPES)}", fields)
    try:
        event: Event = msgspec.convert(fields, _TYPES[fields["type"]])
    except msgspec.ValidationError as error:
        return _rejected(_in_plain_words(str(error), fields["type"]), fields)
    return event


def events_in(body: bytes) -> list[bytes]:
    """The text of each event in a body: one event, an array, JSON Lines, or indented events as jq prints."""
    body = decode(body).strip().encode()
    lines = list(event_lines(body.splitlines()))
    if not lines or not opens_document(lines[0].decode()):
        return lines
    with suppress(msgspec.MsgspecError, RecursionError):
        return [
            bytes(each) for each in (_ARRAY.decode if body.startswith(b"[") else _VALUES.decode_lines)(body)
        ]
    with suppress(ValueError, RecursionError):  # A NaN in one event must not cost the others.
        if isinstance(array := json.loads(body), list):
            return [json.dumps(each).encode() for each in array]
    # The body is JSON Lines with a bad first line, or else one broken document that gets one rejection.
    has_events = lines[0] != b"[" and any(line.startswith(b"{") and line.endswith(b"}") for line in lines)
    return lines if has_events else [body]


def read_request(body: bytes, as_lines: bool) -> list[Event | Dismissal]:
    """Raises BadInput if there are too many events."""
    texts = list(event_lines(decode(body).encode().splitlines())) if as_lines else events_in(body)
    if len(texts) > MAX_EVENTS:
        raise BadInput(f"{len(texts)} events in one request; send at most {MAX_EVENTS} at a time")
    return [parse_event(text) for text in texts]


def opens_document(line: str) -> bool:
    """True if a file with this first line holds an array, or an object that goes on in the next line."""
    if (line := line.strip()).startswith("{") and line.endswith("}") and line.count("{") == line.count("}"):
        return False
    try:
        return isinstance(json.loads(line), list)
    except json.JSONDecodeError as error:
        return line.startswith(("[", "{")) and (error.pos == len(line) or line.startswith(("[{", "[ {")))
    except (ValueError, RecursionError):
        return False


def event_lines(lines: Iterable[bytes]) -> Iterator[bytes]:
    """The lines of a JSON Lines file that hold something."""
    return filter(None, (line.strip() for line in lines))


def _well_formed(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if not isinstance(value, dict | list):
        return value
    if depth > MAX_DEPTH:
        raise _TooDeep
    if isinstance(value, list):
        return [_well_formed(item, depth + 1) for item in value]
    return {_well_formed(key, depth): _well_formed(item, depth + 1) for key, item in value.items()}


def _in_plain_words(message: str, tag: str) -> str:
    if missing := re.fullmatch(r"Object missing required field (`\w+`)", message):
        return f"{missing[1]} is missing"
    if not (about := _ABOUT_A_FIELD.fullmatch(message)):
        return message
    cause, field = about.groups()
    if cause.startswith("Invalid enum value"):
        choices = _choices(tag, field.partition("[")[0])
        return f"`{field}` is {cause.removeprefix('Invalid enum value ')[:40]}, not one of {choices}"
    return f"`{field}` is wrong: {cause[0].lower()}{cause[1:200]}"


def _choices(tag: str, field: str) -> str:
    annotation = next(each.type for each in msgspec.structs.fields(_TYPES[tag]) if each.name == field)
    choices = get_args(annotation)
    return ", ".join(choices if isinstance(choices[0], str) else get_args(choices[0]))


def _too_deep() -> Dismissal:
    return _rejected(f"the event is nested more than {MAX_DEPTH} levels deep")


def _rejected(reason: str, fields: dict[str, Any] | None = None) -> Dismissal:
    known = {key: value[:4096] for key, value in (fields or {}).items() if isinstance(value, str)}
    return Dismissal(
        status=Status.REJECTED,
        reason=reason,
        id=known.get("id", ""),
        loop=known.get("loop") or None,
        type=known.get("type") if known.get("type") in _TYPES else None,
    )
