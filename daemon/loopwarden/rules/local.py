"""Applies an event to an observed, declared or scheduled loop."""

from loopwarden.model.outcomes import Status
from loopwarden.rules.step import Ruling, Step


def apply(step: Step) -> Ruling:
    return Ruling(Status.COUNTED, "")
