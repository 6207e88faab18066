"""Events in, their outcomes out."""

import codecs
from pathlib import Path

import msgspec
from aiohttp import web

from loopwarden.engine.engine import BATCH
from loopwarden.errors import BadInput
from loopwarden.model.events import Edit, Event
from loopwarden.model.names import folder_name
from loopwarden.model.outcomes import Dismissal
from loopwarden.model.parsing import event_lines, parse_event
from loopwarden.sources import forge_resets
from loopwarden.web.context import answer, is_local, runtime_of
from loopwarden.workspace.contents import digest_of
from loopwarden.workspace.places import Places

routes = web.RouteTableDef()
MAX_EVENTS = 20 * BATCH


@routes.post("/v1/events")
async def take_events(request: web.Request) -> web.Response:
    runtime = runtime_of(request)
    as_lines = request.query.get("format") == "jsonl" or request.content_type == "application/x-ndjson"
    texts = _split(await request.read(), as_lines)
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


def _split(body: bytes, as_lines: bool) -> list[bytes]:
    """The body is one event, an array of them, or JSON Lines."""
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    if not as_lines:
        try:
            if body.startswith(b"["):
                return [bytes(each) for each in msgspec.json.decode(body, type=list[msgspec.Raw])]
            return [bytes(msgspec.json.decode(body, type=msgspec.Raw))]
        except (msgspec.MsgspecError, RecursionError):
            pass
    return list(event_lines(body.splitlines()))


def _fill_in_digest(event: Event | Dismissal, places: Places) -> None:
    if not isinstance(event, Edit) or event.digest or not event.ok or "\0" in event.loop + event.path:
        return
    if (folder := folder_name(event.loop)) and places.locate(Path(folder.path)).loop == event.loop:
        event.digest = digest_of(Path(folder.path, event.path))
