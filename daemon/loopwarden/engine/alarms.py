"""Keeps what each loop's latest alarm was decided from.

A history holds only a loop's last events, and none from the other loops that bore on it. Without this record
an export could not always be replayed to the same verdict.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

import msgspec
from msgspec import Raw, Struct

from loopwarden.model.arrivals import Arrival
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Outcome
from loopwarden.model.policy import Policy
from loopwarden.rules.decide import Decision, Input, decide, documents_for
from loopwarden.tracking.documents import LOOP_PREFIX

ALARM_PREFIX = "alarm:"

Bodies = Mapping[str, bytes | None]


class AlarmCause(Struct):
    """The event that raised a warning, a stop or an escalation."""

    arrival: Arrival
    outcome: Outcome
    documents: dict[str, Raw]
    """The stored state that the rules read for it, as it was just before."""
    enforce: bool


class _Standing(Struct):
    standing: Finding = Finding()


def alarms_in(
    decision: Decision, bodies: Bodies, seen: Container[str], inputs: Sequence[Input], policy: Policy
) -> dict[str, bytes]:
    """The documents to store with a decision, which was made from the other arguments."""
    by_loop: dict[str, list[tuple[Arrival, Outcome]]] = defaultdict(list)
    alarmed = {outcome.loop for outcome in decision.outcomes if outcome.rule}
    for item, outcome in zip(inputs, decision.outcomes, strict=True):
        if isinstance(item, Arrival) and outcome.loop and outcome.loop in alarmed:
            by_loop[outcome.loop].append((item, outcome))
    found = {}
    for loop, judged in by_loop.items():
        if (at := _last_raised(bodies.get(LOOP_PREFIX + loop), [outcome for _, outcome in judged])) is None:
            continue
        arrival, outcome = judged[at]
        changed = decide(bodies, seen, [item for item, _ in judged[:at]], policy).documents
        before = _read_for(arrival, bodies, changed, policy)
        found[ALARM_PREFIX + loop] = msgspec.json.encode(AlarmCause(arrival, outcome, before, policy.enforce))
    return found


def _last_raised(stored: bytes | None, outcomes: list[Outcome]) -> int | None:
    first = msgspec.json.decode(stored, type=_Standing).standing if stored else Finding()
    stood = [(each.verdict, each.rule) for each in (first, *outcomes)]  # type: ignore[attr-defined]
    raised = [at for at, outcome in enumerate(outcomes) if outcome.rule and stood[at] != stood[at + 1]]
    return raised[-1] if raised else None


def _read_for(arrival: Arrival, bodies: Bodies, changed: Bodies, policy: Policy) -> dict[str, Raw]:
    """Of all that a batch loaded, only the documents that this event leads to."""
    read: dict[str, bytes | None] = {}
    wanted = documents_for([arrival])
    while wanted:
        read |= {key: changed.get(key) or bodies.get(key) for key in wanted}
        wanted = decide(read, (), [arrival], policy).missing
    return {key: Raw(body) for key, body in read.items() if body}
