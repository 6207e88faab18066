"""Events in, their outcomes out."""

from pathlib import Path

from aiohttp import web

from loopwarden.errors import BadInput
from loopwarden.model.events import Edit, Event
from loopwarden.model.names import folder_name
from loopwarden.model.outcomes import Dismissal
from loopwarden.model.parsing import MAX_EVENTS, event_lines, events_in, parse_event
from loopwarden.sources import forge_resets
from loopwarden.text import decode
from loopwarden.web.context import answer, is_local, runtime_of
from loopwarden.workspace.contents import digest_of
from loopwarden.workspace.places import Places

routes = web.RouteTableDef()


@routes.post("/v1/events")
async def take_events(request: web.Request) -> web.Response:
    runtime = runtime_of(request)
    as_lines = request.query.get("format") == "jsonl" or request.content_type == "application/x-ndjson"
    body = await request.read()
    texts = list(event_lines(decode(body).encode().splitlines())) if as_lines else events_in(body)
    if len(texts) > MAX_EVENTS:
        raise BadInput(f"{len(texts)} events in one request; send at most {MAX_EVENTS} at a time")
    events = [parse_event(text) for text in texts]
    if is_local(request):
        for event in events:
            _fill_in_digest(event, runtime.part(Places))
    outcomes = await runtime.engine.offer(*events)
    if is_local(request):
        await forge_resets.pass_on(runtime, events, outcomes)
    return answer({"outcomes": outcomes})


def _fill_in_digest(event: Event | Dismissal, places: Places) -> None:
    if not isinstance(event, Edit) or event.digest or not event.ok or "\0" in event.loop + event.path:
        return
    if (folder := folder_name(event.loop)) and places.locate(Path(folder.path)).loop == event.loop:
        event.digest = digest_of(Path(folder.path, event.path))
