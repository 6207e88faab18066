"""What `http.agent_token` permits: all that an agent may do, and nothing in a person's or a forge's name.

Both lists name what is allowed, so that a new route or event is closed to agents until it is added here.
"""

from collections.abc import Sequence

from aiohttp import web

from loopwarden.model import events
from loopwarden.model.events import Event, Sender
from loopwarden.model.names import SCHEDULE_PREFIX, forge_name
from loopwarden.model.outcomes import Dismissal
from loopwarden.web.routes import Forbidden

_MAY_POST = ("/v1/events", "/v1/solve")
_IN_ANY_LOOP = ("edit", "command", "tool", "intent", "prompt", "turn", "claim", "attempt", "reset", "ack")
_IN_ITS_OWN_LOOP = ("open", "check", "commit")
"""On a pull request, a branch or a schedule, these come from the forge or from the schedule."""
_OTHERS_NAMES = ("", "person", "watcher", "driver", "clock")


def admit_request(request: web.Request) -> None:
    if request.method not in ("GET", "HEAD") and request.path not in _MAY_POST:
        raise Forbidden(
            f"{request.method} {request.path} is a person's command; the agent token cannot give it"
        )


def admit_events(batch: Sequence[Event | Dismissal]) -> None:
    """Refuse the whole batch if one event is not an agent's to send. Otherwise mark each as an agent's."""
    for number, event in enumerate(batch, 1):
        if objection := _objection(event):
            raise Forbidden(f"the agent token cannot send {objection} (event {number}); no event was taken")
    for event in batch:
        # An event from hours ahead would make a stop lapse, so the daemon's clock is the only one.
        event.time = None
        if not isinstance(event, Dismissal):
            event.source = Sender.AGENT.value
            event.actor = Sender.AGENT.value if event.actor in _OTHERS_NAMES else event.actor


def _objection(event: Event | Dismissal) -> str | None:
    if event.type is None:
        return None  # It is malformed, and gets a `rejected` outcome.
    if event.type in _IN_ITS_OWN_LOOP:
        if forge_name(loop := event.loop or "") or loop.startswith(SCHEDULE_PREFIX):
            return f"`{event.type}` for a pull request, a branch or a schedule"
    elif event.type not in _IN_ANY_LOOP:
        return f"`{event.type}`"
    match event:
        case events.Prompt(attended=True):
            return "a prompt that a person typed"
        case events.Reset(reason=reason) if not reason.strip():
            return "a reset with no reason"
        case events.Open(allow=[_, *_]):
            return "`allow`, which approves gates"
        case events.BaseEvent(came_from=came_from) if came_from:
            return "`came_from`, which moves a verdict to another loop"
    return None
