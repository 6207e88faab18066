"""Says who has heard each of a loop's latest notices."""

from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct

from loopwarden.engine.documents import notice_in, standing_notice
from loopwarden.engine.runtime import Runtime
from loopwarden.model.arrivals import Record
from loopwarden.model.events import Ack, Sender
from loopwarden.model.loop import Loop
from loopwarden.model.notices import Kind, Notice
from loopwarden.model.outcomes import Status
from loopwarden.reports.deliveries import MOST_DELIVERIES, SinkDelivery, deliveries_of
from loopwarden.store.protocol import NOTICES

_SEARCHED = 1000
"""How many of the latest notices of all loops are searched. The one in force is found however old it is."""
_ANSWERED = {Sender.DRIVER: "loopwarden run", Sender.TRACK: "loopwarden track"}
"""These send no ``ack``: they read the verdict from the answer to their own event."""


class Hearer(Struct):
    who: str
    how: Literal["given", "acknowledged"]
    time: datetime


class HeardNotice(Struct, kw_only=True):
    id: str
    time: datetime
    kind: Kind
    summary: str
    heard: list[Hearer]
    sinks: list[SinkDelivery]
    complete: bool
    """False if the records no longer reach back to the notice, so that others may have heard it."""


async def heard_notices(runtime: Runtime, loop: Loop) -> list[HeardNotice]:
    """The newest comes first. Whoever took a reminder has heard the notice that it repeats."""
    notices, history = await _latest_notices(runtime, loop), await runtime.reader.history(loop.name)
    deliveries = await deliveries_of(runtime, loop.name)
    kept_since = [history[0].outcome.time] if len(history) >= runtime.settings.retention.history else []
    kept_since += [deliveries[0].time] if len(deliveries) >= MOST_DELIVERIES else []
    found = {
        each.id: HeardNotice(
            id=each.id,
            time=each.time,
            kind=each.kind,
            summary=each.summary,
            heard=[],
            sinks=[delivery for delivery in deliveries if delivery.notice == each.id],
            complete=all(each.time >= start for start in kept_since),
        )
        for each in notices
        if not each.repeats
    }
    repeated = {each.id: each.repeats for each in notices if each.repeats}
    for notice_id, hearer in filter(None, map(_hearer_in, history)):
        if notice := found.get(repeated.get(notice_id, notice_id)):
            notice.heard.append(hearer)
    return list(found.values())


async def _latest_notices(runtime: Runtime, loop: Loop) -> list[Notice]:
    # Searching the bytes is far cheaper than decoding the notices of all the other loops.
    name, entries = msgspec.json.encode(loop.name), await runtime.store.latest(NOTICES, _SEARCHED)
    decoded = (notice_in(each) for each in entries if name in each.fields.get("notice", b""))
    notices = [each for each in decoded if each and each.loop == loop.name]
    if loop.notice and all(each.id != loop.notice for each in notices):
        notices.append(standing_notice(loop))
    return notices


def _hearer_in(record: Record) -> tuple[str, Hearer] | None:
    event, outcome = record.event, record.outcome
    if event is None or outcome.status is not Status.COUNTED:
        return None
    if not isinstance(event, Ack):
        who = _ANSWERED.get(event.sender)
        return (outcome.notice, Hearer(who, "given", outcome.time)) if who and outcome.notice else None
    who = event.actor or "a program"
    if event.sender is Sender.AGENT:  # An agent chooses its own name, which must not read as a person's.
        who = "an agent" if event.actor == Sender.AGENT else f"the agent {who}"
    elif event.actor == "person":
        who = event.person
    was_given = event.sender in (Sender.HOOK, Sender.MCP)
    return event.notice, Hearer(who, "given" if was_given else "acknowledged", outcome.time)
