"""The event stream, on which any program may put loopwarden's own events."""

from loopwarden.engine.consumers import feed_engine, read_event
from loopwarden.engine.runtime import Runtime
from loopwarden.store.protocol import EVENTS


def start(runtime: Runtime) -> None:
    runtime.spawn("events", lambda: feed_engine(runtime.engine, EVENTS, read_event))
