"""The engine's decisions with no daemon, no store and no clock."""

from collections.abc import Sequence
from datetime import UTC, datetime

from loopwarden.engine.intake import admit
from loopwarden.model.events import Event
from loopwarden.model.outcomes import Dismissal
from loopwarden.model.policy import Policy
from loopwarden.rules.decide import Decision, Input, decide, documents_for, mark_of
from loopwarden.settings import Settings

_START = datetime(2000, 1, 1, tzinfo=UTC)


class Replay:
    def __init__(self, settings: Settings) -> None:
        self.documents: dict[str, bytes | None] = {}
        self._policy = Policy(settings.rules, enforce=settings.mode == "enforce")
        self._patterns = settings.triage.compiled()
        self._memory = settings.retention.ids
        self._marks: dict[str, float] = {}
        self._now: datetime | None = None
        self._count = 0

    def play(self, events: Sequence[Event | Dismissal]) -> list[Decision]:
        """Time moves only with the events: one that has none happens with the one before it."""
        self._now = self._now or next((event.time for event in events if event.time), None)
        decisions: list[Decision] = []
        batch: dict[str, Input] = {}
        for event in events:
            self._count += 1
            self._now = event.time or self._now
            item = admit(event, f"replay-{self._count}", self._now or _START, self._patterns)
            # Whether an id is still remembered depends on the time between its two events.
            if (mark := mark_of(item)) in batch:
                decisions.append(self._decide(batch))
                batch = {}
            batch[mark] = item
        return [*decisions, self._decide(batch)]

    def _decide(self, batch: dict[str, Input]) -> Decision:
        times = {mark: (item.time or _START).timestamp() for mark, item in batch.items()}
        seen = {mark for mark, time in times.items() if time < self._marks.get(mark, float("-inf"))}
        inputs = list(batch.values())
        wanted = documents_for(inputs)
        while True:
            for key in wanted:
                self.documents.setdefault(key, None)
            decision = decide(self.documents, seen, inputs, self._policy)
            if not (wanted := decision.missing):
                break
        self.documents.update(decision.documents)
        self._marks.update((mark, times[mark] + self._memory) for mark in decision.marks)
        return decision
