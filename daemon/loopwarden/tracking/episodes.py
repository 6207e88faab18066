"""Ends an episode and lifts its verdict: after progress, a recovery or a person's command.

The ``refuse_`` and ``record_`` functions give a refusal if the event does not meet their conditions.
"""

from loopwarden.evidence.text import clip, hash32
from loopwarden.model.bounded import remember
from loopwarden.model.episode import Episode, StallCounters
from loopwarden.model.events import Approve, Event, Extend, Known, Reset, Resume, Wrong
from loopwarden.model.finding import Finding
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Verdict
from loopwarden.tracking.context import EventResult, RuleContext, rejected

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


def clear(context: RuleContext, why: str) -> None:
    loop = context.loop
    loop.activity.blocker = None
    if loop.standing.verdict is not Verdict.OK:
        loop.standing = Finding(summary=clip(why, 400), next="Go on.")


def begin_episode(context: RuleContext) -> None:
    context.loop.episode = Episode(started=context.now)
    for check in context.loop.ledger.checks:
        del check.fingerprints[:-1]


def progress(context: RuleContext, why: str, *, lifts: bool = False) -> None:
    """Lift a warning. A stop or an escalation stays, with its counters, unless ``lifts`` is set."""
    loop = context.loop
    loop.activity.stall = StallCounters()
    if loop.standing.verdict.halts and not lifts:
        return
    begin_episode(context)
    if not (loop.standing.rule == "tamper" and loop.ledger.tampering):
        clear(context, why)


def start_afresh(context: RuleContext, why: str) -> None:
    """Start every counter and clock again, but keep the record of what fails."""
    activity = context.loop.activity
    activity.stall, activity.pending = StallCounters(), {}
    activity.outages = activity.red_runs = 0
    for check in context.loop.ledger.checks:
        check.best, check.fingerprints, check.attempts = check.last, [], 0
    begin_episode(context)
    clear(context, why)
