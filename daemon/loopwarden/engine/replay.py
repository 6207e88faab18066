"""Makes the engine's decisions with no daemon, no store and no clock."""

from collections.abc import Container, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from loopwarden.engine.intake import admit
from loopwarden.model.arrivals import Arrival
from loopwarden.model.events import Event
from loopwarden.model.outcomes import Dismissal
from loopwarden.model.policy import Overrides, Policy
from loopwarden.rules.decide import Decision, Input, decide, loops_of, mark_of
from loopwarden.settings import Settings

__all__ = ["Replay"]

_START = datetime(2000, 1, 1, tzinfo=UTC)


class Replay:
    def __init__(self, settings: Settings, overrides: Overrides = lambda loops: {}) -> None:
        self.documents: dict[str, bytes | None] = {}
        self._policy = settings.policy()
        self._overrides = overrides
        self._patterns = settings.triage.compiled()
        self._id_seconds = settings.retention.ids
        self._id_expiries: dict[str, float] = {}
        self._now: datetime | None = None
        self._count = 0

    def play(self, events: Sequence[Event | Dismissal | Arrival]) -> list[Decision]:
        """Only the events move time. An event with no time happens at the time of the one before it."""
        self._now = self._now or next((event.time for event in events if event.time), None)
        decisions: list[Decision] = []
        batch: dict[str, Input] = {}
        for event in events:
            self._count += 1
            self._now = event.time or self._now
            spare_id, now = f"replay-{self._count}", self._now or _START
            item = event if isinstance(event, Arrival) else admit(event, spare_id, now, self._patterns)
            # Whether an id is still remembered depends on the time between its two events.
            if (mark := mark_of(item)) in batch:
                decisions.append(self._decide(batch))
                batch = {}
            batch[mark] = item
        return [*decisions, self._decide(batch)]

    def _decide(self, batch: dict[str, Input]) -> Decision:
        times = {mark: (item.time or _START).timestamp() for mark, item in batch.items()}
        seen = {mark for mark, time in times.items() if time < self._id_expiries.get(mark, float("-inf"))}
        inputs = list(batch.values())
        policy = replace(self._policy, overrides=self._overrides(loops_of(inputs)))
        decision = decide_from(self.documents, seen, inputs, policy)
        self._id_expiries.update((mark, times[mark] + self._id_seconds) for mark in decision.marks)
        return decision


def decide_from(
    documents: dict[str, bytes | None], seen: Container[str], inputs: Sequence[Input], policy: Policy
) -> Decision:
    """Decides with ``documents`` as the whole store, and updates them."""
    decision = decide(documents, seen, inputs, policy)
    decision.missing.clear()  # They do not exist, which is what the decision assumed.
    documents.update(decision.documents)
    return decision
