"""Applies an event to the forge loop that it belongs to."""

from collections.abc import Iterable

from loopwarden.model.names import ForgeName
from loopwarden.model.outcomes import Status
from loopwarden.rules.step import Ruling, Step


def documents_for(name: ForgeName) -> Iterable[str]:
    """What an event for this loop is sure to need, besides the loop's own state."""
    return ()


def apply(step: Step, name: ForgeName) -> Ruling:
    return Ruling(Status.COUNTED, "")
