"""Prepares an event for the rules: gives it an id and a time, masks its secrets, and parses its text."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from loopwarden.evidence.reduce import reduce
from loopwarden.evidence.secrets import masked
from loopwarden.evidence.shell import effects_of
from loopwarden.model.arrivals import Arrival
from loopwarden.model.events import Event, Intent
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.model.parsing import parse_event, read_request
from loopwarden.model.triage import Pattern
from loopwarden.text import decode

if TYPE_CHECKING:  # A worker that only reads text starts in half the time without the rules.
    from loopwarden.rules.decide import Input

log = logging.getLogger(__name__)

LARGE = 128 * 1024
"""Text up to this size is read in about the time that a hook takes anyway."""
_EARLIEST = datetime.min.replace(tzinfo=UTC)
_LATEST = datetime.max.replace(microsecond=0, tzinfo=UTC)
_TEXT_FIELDS = {
    "edit": ("old", "new"),
    "command": ("command", "output"),
    "tool": ("input", "output"),
    "check": ("output",),
    "log": ("output",),
    "commit": ("diff",),
}


def admit(item: Event | Dismissal, spare_id: str, now: datetime, patterns: Sequence[Pattern] = ()) -> "Input":
    """``spare_id`` and ``now`` stand in if the event has no id or time of its own."""
    time = item.time or now
    if isinstance(item, Dismissal):
        return masked(replace(item, id=item.id or spare_id, time=time))
    if not item.id:
        item = replace(item, id=spare_id)
    if not _EARLIEST <= time <= _LATEST:  # No date could be shown for it, so it would break every listing.
        cause = "`time` is wrong: in UTC it lies outside the years 1 to 9999"
        return reject(item, cause, spare_id, now)
    try:
        # Masking comes first, because cutting or splitting a text can separate a secret from its name.
        event, facts = reduce(clean := masked(item), patterns)
        if isinstance(item, Intent) and item.command and clean is not item and facts.shell:
            # A mask must not hide a forbidden command: `echo secret=abcd|git push`.
            whole = effects_of(item.command)
            facts.shell = replace(facts.shell, gates=whole.gates, reserved=masked(whole.reserved))
        return Arrival(event, facts, time)
    except Exception as error:
        log.exception("cannot read the text of event %s", item.id)
        cause = f"a bug in loopwarden kept it from reading this event ({type(error).__name__})"
        return reject(item, cause, spare_id, time)


class Packed(NamedTuple):
    """An event whose texts are kept apart as bytes, which pass between processes without being converted.

    Converting megabytes of text would hold the interpreter's lock, and so every hook.
    """

    event: Event | Dismissal
    texts: dict[str, bytes]


def pack(item: Event | Dismissal) -> Event | Dismissal | Packed:
    if text_size(item) <= LARGE:
        return item
    fields = {name: getattr(item, name) for name in _TEXT_FIELDS[item.type or ""]}
    # Decoding drops one byte-order mark, which must not be the text's own.
    texts = {name: text.encode("utf-8-sig") for name, text in fields.items() if isinstance(text, str)}
    return Packed(replace(item, **dict.fromkeys(texts, "")), texts)


def admit_packed(packed: Packed, spare_id: str, now: datetime, patterns: Sequence[Pattern]) -> "Input":
    texts = {name: decode(text) for name, text in packed.texts.items()}
    return admit(replace(packed.event, **texts), spare_id, now, patterns)


def parse_and_pack(text: bytes) -> list[Event | Dismissal | Packed]:
    return [pack(parse_event(text))]


def read_and_pack(body: bytes, as_lines: bool) -> list[Event | Dismissal | Packed]:
    return list(map(pack, read_request(body, as_lines)))


def reject(item: Event | Dismissal, cause: str, spare_id: str, time: datetime) -> "Input":
    rejected = Dismissal(status=Status.REJECTED, reason=cause, id=item.id, loop=item.loop, type=item.type)
    return admit(rejected, spare_id, time)


def text_size(item: Event | Dismissal) -> int:
    """Estimates how much work ``admit`` has to do."""
    size = 0
    for name in _TEXT_FIELDS.get(item.type or "", ()):
        if isinstance(text := getattr(item, name, None), str):
            size += len(text)
    return size
