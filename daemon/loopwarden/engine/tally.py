"""Counts what the engine has committed since the daemon started."""

from bisect import bisect_left
from collections import Counter

from loopwarden.rules.decide import Decision

LATENCY_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, float("inf"))


class Tally:
    def __init__(self) -> None:
        self.events: Counter[str] = Counter()
        self.notices: Counter[str] = Counter()
        self.crashes = 0
        self.latencies = [0] * len(LATENCY_BOUNDS)
        self.seconds = 0.0

    def add(self, decision: Decision, seconds: float) -> None:
        self.events.update(outcome.status for outcome in decision.outcomes)
        self.notices.update(notice.kind for notice in decision.notices)
        self.crashes += len(decision.crashes)
        self.latencies[bisect_left(LATENCY_BOUNDS, seconds)] += len(decision.outcomes)
        self.seconds += seconds * len(decision.outcomes)
