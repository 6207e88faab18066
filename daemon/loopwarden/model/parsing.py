"""Reads one event from JSON. Whatever cannot be read becomes a dismissal that names the cause."""

import codecs
import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, get_args

import msgspec

from loopwarden.model.events import Event
from loopwarden.model.outcomes import Dismissal, Status

MAX_EVENT_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 64
MAX_EVENTS = 10_000
"""In one request or delivery."""

_TYPES = {kind.__struct_config__.tag: kind for kind in get_args(Event)}
_DECODER: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)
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
        return convert_event(json.loads(text.removeprefix(codecs.BOM_UTF8).decode(errors="replace")))
    except RecursionError:
        return _too_deep()
    except ValueError as error:
        return _rejected(f"the event is not JSON: {error}")


def convert_event(value: object) -> Event | Dismissal:
    """The forgiving path: null means absent, an id may be a number, and broken Unicode is replaced."""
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
    """The text of each event in a body that is one event, an array of them, or JSON Lines."""
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    try:
        if body.startswith(b"["):
            return [bytes(each) for each in msgspec.json.decode(body, type=list[msgspec.Raw])]
        return [bytes(msgspec.json.decode(body, type=msgspec.Raw))]
    except (msgspec.MsgspecError, RecursionError):
        return list(event_lines(body.splitlines()))


def event_lines(lines: Iterable[bytes]) -> Iterator[bytes]:
    """The lines of a JSON Lines file that hold something."""
    return filter(None, (line.removeprefix(codecs.BOM_UTF8).strip() for line in lines))


def _well_formed(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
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
