"""Makes an event ready for the rules: an id, a time, and its text reduced to evidence."""

import logging
from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from loopwarden.evidence.reduce import reduce
from loopwarden.evidence.secrets import mask_secrets
from loopwarden.model.arrivals import Arrival
from loopwarden.model.events import Event
from loopwarden.model.outcomes import Dismissal, Status
from loopwarden.model.triage import Pattern
from loopwarden.rules.decide import Input

log = logging.getLogger(__name__)

_TEXT_FIELDS = {
    "edit": ("old", "new"),
    "command": ("command", "output"),
    "tool": ("input", "output"),
    "check": ("output",),
    "log": ("output",),
    "commit": ("diff",),
}


def admit(item: Event | Dismissal, spare_id: str, now: datetime, patterns: Sequence[Pattern] = ()) -> Input:
    """``spare_id`` and ``now`` serve where the event has no id or time of its own."""
    time = item.time or now
    if isinstance(item, Dismissal):
        return replace(item, id=item.id or spare_id, time=time, reason=mask_secrets(item.reason))
    if not item.id:
        item = replace(item, id=spare_id)
    try:
        return Arrival(*reduce(item, patterns), time)
    except Exception as error:
        log.exception("cannot read the text of event %s", item.id)
        cause = f"a bug in loopwarden kept it from reading this event ({type(error).__name__})"
        return Dismissal(
            status=Status.REJECTED, reason=cause, id=item.id, loop=item.loop, type=item.type, time=time
        )


def text_size(item: Event | Dismissal) -> int:
    """Roughly how much work ``admit`` has to do."""
    size = 0
    for name in _TEXT_FIELDS.get(getattr(item, "type", None) or "", ()):
        if isinstance(text := getattr(item, name, None), str):
            size += len(text)
    return size
