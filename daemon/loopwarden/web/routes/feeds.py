"""Outcomes and notices: as one JSON object, as JSON Lines, or as server-sent events."""

import asyncio
import re
from collections.abc import AsyncIterator

import msgspec
from aiohttp import web

from loopwarden.errors import BadInput
from loopwarden.store.protocol import BEGINNING, StoreDown
from loopwarden.web.context import HOST, answer, loop_name_of, runtime_of
from loopwarden.web.published import FIELDS, Published, published

routes = web.RouteTableDef()

_WAIT_SECONDS = 5.0

Page = list[Published]


@routes.get("/v1/{stream:outcomes|notices}")
async def feed(request: web.Request) -> web.StreamResponse:
    stream, loop = request.match_info["stream"], await loop_name_of(request)
    as_events = "text/event-stream" in request.headers.get("Accept", "")
    after = request.headers.get("Last-Event-ID") or request.query.get("after")
    if after and not re.fullmatch(r"\d{1,18}-\d{1,18}", after):
        raise BadInput(f"{after[:40]!r} is not the id of an entry, such as 1767603605000-0")
    # Read even when it is not needed: a store that is down is then refused before the answer begins.
    end = await runtime_of(request).archive.end(stream)
    if as_events:
        return await _send(request, _pages(request, stream, loop, after or end, True), FIELDS[stream])
    follow = "follow" in request.query
    pages = _pages(request, stream, loop, after or BEGINNING, follow)
    if follow or request.query.get("format") == "jsonl":
        return await _send(request, pages, None)
    return answer({stream: [msgspec.Raw(each.body) async for page in pages for each in page]})


async def _pages(
    request: web.Request, stream: str, loop: str | None, after: str, follow: bool
) -> AsyncIterator[Page]:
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


async def _send(request: web.Request, pages: AsyncIterator[Page], event: str | None) -> web.StreamResponse:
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
            # Writing something when there is nothing shows whether the reader is still there.
            await response.write(b"".join(lines) or (b":\n\n" if event else b"\n"))
    except StoreDown:
        if request.transport is not None:
            request.transport.close()  # so that the reader does not take this for the end
    return response
