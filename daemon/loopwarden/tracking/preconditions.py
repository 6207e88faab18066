"""The conditions that any loop sets for a reset or a person's command. Each gives a refusal, or None."""

from loopwarden.evidence.text import hash32
from loopwarden.model.bounded import remember
from loopwarden.model.events import Approve, Event, Extend, Known, Reset, Resume, Wrong
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Verdict
from loopwarden.tracking.context import EventResult, rejected

PERSON_EVENTS = (Resume, Extend, Known, Approve, Wrong)

_MOST_REASONS = 64
_KNOWN_BYTES = 8_000


def refuse_agent(event: Event) -> EventResult | None:
    if isinstance(event, PERSON_EVENTS) and event.sender.is_agent:
        return rejected(f"`{event.type}` is for a person to give, not an agent")
    return None


def refuse_escalated(loop: Loop) -> EventResult | None:
    if loop.standing.verdict is Verdict.ESCALATE:
        return rejected("the loop is escalated, and only a person's `resume` lifts that")
    return None


def record_reason(loop: Loop, reset: Reset) -> EventResult | None:
    reason = " ".join(reset.reason.lower().split()).strip(".!")
    if not reason:
        return rejected("`reason` is missing: say what will be done differently")
    if hash32(reason) in loop.activity.reasons:
        return rejected("that `reason` was already used: a recovery needs a new approach")
    remember(loop.activity.reasons, [hash32(reason)], _MOST_REASONS)
    return None


def record_known(loop: Loop, known: Known) -> EventResult | None:
    ids = list(dict.fromkeys(filter(None, known.failures)))
    if sum(len(name.encode()) + 3 for name in ids) > _KNOWN_BYTES:
        return rejected("`failures` is too long: end an id with * to name a whole file")
    loop.known = ids
    return None


def refuse_extension(extend: Extend, present: int) -> EventResult | None:
    if not extend.reason.strip():
        return rejected("`reason` is missing: the maximum moves only on record")
    if extend.max <= present:
        return rejected(f"`max` must be more than the present {present}")
    return None
