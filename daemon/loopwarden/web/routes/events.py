"""Routes for events: they come in by POST, and their outcomes and notices go out as JSON or as a stream."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from aiohttp import web
from msgspec.structs import replace

from loopwarden.agents.sessions import addresses_of
from loopwarden.engine.intake import Packed, read_and_pack
from loopwarden.engine.large_text import LARGE_JSON, read_apart
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.model.events import ANONYMOUS, Ack, Edit, Event, Reset
from loopwarden.model.names import folder_name
from loopwarden.model.outcomes import Dismissal, Outcome, Status
from loopwarden.model.parsing import read_request
from loopwarden.store.protocol import BEGINNING, NOTICES, OUTCOMES, Entry, StoreDown
from loopwarden.tracking.episodes import PERSON_EVENTS
from loopwarden.web import agent_token
from loopwarden.web.app import has_agent_token
from loopwarden.web.routes import HOST, answer, is_local, loop_name_of, runtime_of
from loopwarden.workspace.contents import digest_of
from loopwarden.workspace.places import Places

routes = web.RouteTableDef()

_WAIT_SECONDS = 5.0
FIELDS = {OUTCOMES: "outcome", NOTICES: "notice"}


class _LoopField(msgspec.Struct):
    loop: str | None = None


_LOOP_FIELD = msgspec.json.Decoder(_LoopField)


class Published(NamedTuple):
    id: str
    loop: str | None
    body: bytes


def published(stream: str, entries: Iterable[Entry]) -> list[Published]:
    """Find each entry's loop without decoding the rest. Deleted and malformed entries are left out."""
    found = []
    for entry in entries:
        with suppress(KeyError, ValueError):
            body = entry.fields[FIELDS[stream]]
            found.append(Published(entry.id, _LOOP_FIELD.decode(body).loop, body))
    return found


@routes.post("/v1/events")
async def take_events(request: web.Request) -> web.Response:
    runtime = runtime_of(request)
    as_lines = request.query.get("format") == "jsonl" or request.content_type == "application/x-ndjson"
    body = await request.read()
    is_large = len(body) > LARGE_JSON
    items = await read_apart(read_and_pack, body, as_lines) if is_large else read_request(body, as_lines)
    events = [item.event if isinstance(item, Packed) else item for item in items]
    if has_agent_token(request):
        agent_token.admit_events(events)
    if not is_local(request):
        return answer({"outcomes": await runtime.engine.offer(*items)})
    for event in events:
        _fill_in_digest(event, runtime.component(Places))
        if isinstance(event, (Ack, *PERSON_EVENTS)) and event.actor in ANONYMOUS:
            event.actor = runtime.engine.me.name  # Only the daemon's own user can open its socket.
    outcomes = await runtime.engine.offer(*items)
    await forward_resets(runtime, events, outcomes)
    return answer({"outcomes": outcomes})


async def forward_resets(
    runtime: Runtime, events: Sequence[Event | Dismissal], outcomes: Sequence[Outcome]
) -> None:
    """Passes a reset that gives a new approach on to the pull request of the worktree's branch.

    The events must come from this machine, since their worktrees' remotes are read.
    """
    for event, outcome in zip(events, outcomes, strict=True):
        if isinstance(event, Reset) and event.reason and outcome.status is Status.COUNTED:
            copies = [
                replace(event, loop=each) for each in _forge_loops(runtime.component(Places), event.loop)
            ]
            if copies:
                await runtime.engine.offer(*copies)


def _forge_loops(places: Places, loop: str) -> list[str]:
    if "\0" in loop or (folder := folder_name(loop)) is None:
        return []
    location = places.locate(Path(folder.path))
    return addresses_of(location) if location.loop == loop else []


def _fill_in_digest(event: Event | Dismissal, places: Places) -> None:
    if not isinstance(event, Edit) or event.digest or not event.ok or "\0" in event.loop + event.path:
        return
    if (folder := folder_name(event.loop)) and places.locate(Path(folder.path)).loop == event.loop:
        event.digest = digest_of(Path(folder.path, event.path))


@routes.get("/v1/{stream:outcomes|notices}")
async def feed(request: web.Request) -> web.StreamResponse:
    stream, loop = request.match_info["stream"], await loop_name_of(request)
    as_events = "text/event-stream" in request.headers.get("Accept", "")
    after = request.headers.get("Last-Event-ID") or request.query.get("after")
    if after and not re.fullmatch(r"\d{1,18}-\d{1,18}", after):
        raise BadInput(f"{after[:40]!r} is not the id of an entry, such as 1767603605000-0")
    # This is always read, so that a store that is down fails the request before the answer begins.
    end = await runtime_of(request).reader.end(stream)
    if as_events:
        return await _send(request, _pages(request, stream, loop, after or end, True), FIELDS[stream])
    follow = "follow" in request.query
    pages = _pages(request, stream, loop, after or BEGINNING, follow)
    if follow or request.query.get("format") == "jsonl":
        return await _send(request, pages, None)
    return answer({stream: [msgspec.Raw(each.body) async for page in pages for each in page]})


async def _pages(
    request: web.Request, stream: str, loop: str | None, after: str, follow: bool
) -> AsyncIterator[list[Published]]:
    store = runtime_of(request).store
    while not request.app[HOST].stopping.is_set():
        try:
            entries = await store.read(stream, after, block=_WAIT_SECONDS if follow else 0)
        except StoreDown:
            if not follow:
                raise
            await asyncio.sleep(1)
            entries = []
        if not entries and not follow:
            return
        after = entries[-1].id if entries else after
        yield [each for each in published(stream, entries) if loop in (None, each.loop)]
    raise StoreDown("the daemon is stopping")


async def _send(
    request: web.Request, pages: AsyncIterator[list[Published]], event: str | None
) -> web.StreamResponse:
    kind = "text/event-stream" if event else "application/x-ndjson"
    response = web.StreamResponse(headers={"Content-Type": kind, "Cache-Control": "no-store"})
    await response.prepare(request)
    try:
        async for page in pages:
            if event:
                lines = [
                    b"id: %s\nevent: %s\ndata: %s\n\n" % (id_.encode(), event.encode(), body)
                    for id_, _, body in page
                ]
            else:
                lines = [each.body + b"\n" for each in page]
            # An empty page is sent as a blank line, which detects a reader that has left.
            await response.write(b"".join(lines) or (b":\n\n" if event else b"\n"))
    except StoreDown:
        if request.transport is not None:
            request.transport.close()  # A clean end would look like a complete answer.
    return response
