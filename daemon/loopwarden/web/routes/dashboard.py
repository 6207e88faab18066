"""The dashboard's routes: its files, signing in, and the stream that keeps it live."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from importlib.resources import files

import msgspec
from aiohttp import web
from msgspec.structs import asdict

from loopwarden.engine.documents import LoopReader
from loopwarden.model.loop import Loop
from loopwarden.model.names import Identity
from loopwarden.reports.failing import full_status
from loopwarden.settings.root import local_address
from loopwarden.store.protocol import BEGINNING, NOTICES, OUTCOMES, Entry, Store, StoreDown
from loopwarden.web.app import LIFETIMES, SIGN_IN_PATH, is_authorized, is_signed_in, issue, session_key
from loopwarden.web.dashboard_port import keep_port, open_port
from loopwarden.web.routes import HOST, Host, NotFound, answer, is_local, local_only
from loopwarden.web.routes.events import published

routes = web.RouteTableDef()

RECENT_NOTICES = 1000
_LOOPS_PER_MESSAGE = 200
_QUIET_SECONDS = 2.5
_GATHER_SECONDS = 0.5
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@routes.get("/")
async def page(request: web.Request) -> web.Response:
    response = _file("index.html")
    if not (is_local(request) or is_signed_in(request)):
        response.set_status(401)  # A browser still shows the page, which then signs in.
    return response


@routes.get(r"/dashboard/{name:(?:[a-z]+/)?[a-z-]+\.(?:css|js|svg)}")
async def asset(request: web.Request) -> web.Response:
    return _file(request.match_info["name"])


@routes.post("/v1/dashboard/link")
@local_only
async def link(request: web.Request) -> web.StreamResponse:
    host, now = request.app[HOST], time.time()
    origin = f"http://{local_address(await open_port(host))}"
    keep_port(host)
    # A browser never sends the part after "#" to a server, not even in a Referer.
    url = f"{origin}/#ticket={issue(host, 'ticket', now)}"
    return answer({"url": url, "expires": datetime.fromtimestamp(int(now) + LIFETIMES["ticket"], UTC)})


@routes.post(SIGN_IN_PATH)
async def sign_in(request: web.Request) -> web.Response:
    keep_port(request.app[HOST])
    return answer({"session": issue(request.app[HOST], "session", time.time())})


@routes.get("/v1/dashboard/key")
async def key(request: web.Request) -> web.Response:
    response = answer(session_key(request))
    response.headers["Cache-Control"] = "no-store"
    return response


@routes.get("/v1/dashboard/live")
async def live(request: web.Request) -> web.StreamResponse:
    host = request.app[HOST]
    await host.runtime.store.identity()  # If the store is down, fail before the answer begins.
    headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    response = web.StreamResponse(headers=headers)
    await response.prepare(request)
    with suppress(StoreDown):  # The page reconnects, and then gets the error.
        async with aclosing(changes(host)) as stream:
            async for event, value in stream:
                if not (is_local(request) or is_authorized(request)):
                    break
                await response.write(
                    b"event: %s\ndata: %s\n\n" % (event.encode(), msgspec.json.encode(value))
                )
    return response


def _file(name: str) -> web.Response:
    resource = files("loopwarden.web").joinpath(f"dashboard/{name}")
    if not resource.is_file():
        raise NotFound(f"the dashboard has no file {name}")
    kind = _TYPES[name.rpartition(".")[2]]
    return web.Response(body=resource.read_bytes(), content_type=kind, charset="utf-8", headers=_HEADERS)


async def changes(host: Host) -> AsyncGenerator[tuple[str, object], None]:
    """Yield all ``loops`` and recent ``notices``, then those that change. ``settled`` ends every round.

    A loop is sent once in a round, however many events it had.
    """
    store, reader = host.runtime.store, host.runtime.reader
    identity, outcomes_read = await store.identity(), await reader.end(OUTCOMES)
    notices = (await store.latest(NOTICES, RECENT_NOTICES))[::-1]
    notices_read = BEGINNING
    loops, me = reader.loops(), host.runtime.engine.me
    # Once the store has been emptied, the page must connect again to forget the loops that it has.
    while not host.stopping.is_set() and await store.identity() == identity:
        if me != host.runtime.engine.me:  # A reload has changed whose loops are "mine".
            loops, me = reader.loops(), host.runtime.engine.me
        async for statuses in _status_batches(store, loops, me):
            yield "loops", statuses
        if notices:
            notices_read = notices[-1].id
            recent = published(NOTICES, notices)[-RECENT_NOTICES:]
            yield "notices", [msgspec.Raw(each.body) for each in recent]
        yield "settled", host.runtime.settings.rules.model_dump(include={"warn_edits", "stop_edits"})

        await asyncio.sleep(_GATHER_SECONDS)
        outcomes = await _read_entries(store, OUTCOMES, outcomes_read, _QUIET_SECONDS)
        outcomes_read = outcomes[-1].id if outcomes else outcomes_read
        notices = await _read_entries(store, NOTICES, notices_read, 0)
        # One event can change a second loop, such as a pull request's base; its notice names that one.
        loops = _load_loops(reader, list(_loop_names(OUTCOMES, outcomes) | _loop_names(NOTICES, notices)))


async def _read_entries(store: Store, stream: str, after: str, wait: float) -> list[Entry]:
    """Read to the stream's end, but for no longer than ``_GATHER_SECONDS``."""
    entries = page = list(await store.read(stream, after, block=wait))
    until = time.monotonic() + _GATHER_SECONDS
    while page and time.monotonic() < until:
        page = list(await store.read(stream, entries[-1].id, block=0))
        entries += page
    return entries


def _loop_names(stream: str, entries: list[Entry]) -> set[str]:
    return {each.loop for each in published(stream, entries) if each.loop}


async def _load_loops(reader: LoopReader, names: list[str]) -> AsyncIterator[Loop]:
    for start in range(0, len(names), _LOOPS_PER_MESSAGE):
        for loop in await reader.loops_named(names[start : start + _LOOPS_PER_MESSAGE]):
            yield loop


async def _status_batches(
    store: Store, loops: AsyncIterator[Loop], me: Identity
) -> AsyncIterator[list[dict[str, object]]]:
    statuses = []
    async for loop in loops:
        status = asdict(await full_status(store, loop))
        statuses.append(status | {"mine": me.owns(loop.name, loop.owner)})
        if len(statuses) == _LOOPS_PER_MESSAGE:
            yield statuses
            statuses = []
    if statuses:
        yield statuses
