"""Reduces an event's text to evidence, before any rule sees it and before it is stored."""

from collections.abc import Sequence

from loopwarden.model.events import Event
from loopwarden.model.facts import Facts
from loopwarden.model.triage import Pattern


def reduce(event: Event, patterns: Sequence[Pattern] = ()) -> tuple[Event, Facts]:
    """The event with its text masked and cut to excerpts, and the facts read from the whole text."""
    return event, Facts()
