"""The event stream, on which any program may put loopwarden's own events."""

from loopwarden.engine.runtime import Runtime
from loopwarden.engine.streams import feed, read_event
from loopwarden.store.protocol import EVENTS


def start(runtime: Runtime) -> None:
    runtime.spawn("events", lambda: feed(runtime.engine, EVENTS, read_event))
