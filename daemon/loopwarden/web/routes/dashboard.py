"""The dashboard: its files, signing in, and the stream that keeps it live."""

import time
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from importlib.resources import files

import msgspec
from aiohttp import web

from loopwarden.errors import Unreachable
from loopwarden.settings.root import local_address
from loopwarden.store.protocol import StoreDown
from loopwarden.web.access import LIFETIMES, SIGN_IN_PATH, is_authorized, is_signed_in, issue
from loopwarden.web.changes import changes
from loopwarden.web.context import HOST, Host, NotFound, answer, is_local, local_only

routes = web.RouteTableDef()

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
        response.set_status(401)  # a browser still shows the page, which then signs in
    return response


@routes.get(r"/dashboard/{name:(?:[a-z]+/)?[a-z-]+\.(?:css|js|svg)}")
async def asset(request: web.Request) -> web.Response:
    return _file(request.match_info["name"])


@routes.post("/v1/dashboard/link")
@local_only
async def link(request: web.Request) -> web.StreamResponse:
    host, now = request.app[HOST], time.time()
    origin = f"http://{local_address(await _address(host))}"
    # A browser sends what follows "#" to no server, and puts it in no Referer.
    url = f"{origin}/#ticket={issue(host, 'ticket', now)}"
    return answer({"url": url, "expires": datetime.fromtimestamp(int(now) + LIFETIMES["ticket"], UTC)})


@routes.post(SIGN_IN_PATH)
async def sign_in(request: web.Request) -> web.Response:
    return answer({"session": issue(request.app[HOST], "session", time.time())})


@routes.get("/v1/dashboard/live")
async def live(request: web.Request) -> web.StreamResponse:
    host = request.app[HOST]
    await host.runtime.store.identity()  # a store that is down is refused before the answer begins
    headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    response = web.StreamResponse(headers=headers)
    await response.prepare(request)
    with suppress(StoreDown):  # the page connects again, and is then told why
        async with aclosing(changes(host)) as stream:
            async for event, value in stream:
                if not (is_local(request) or is_authorized(request)):
                    break
                await response.write(
                    b"event: %s\ndata: %s\n\n" % (event.encode(), msgspec.json.encode(value))
                )
    return response


async def _address(host: Host) -> str:
    async with host.opening:
        if host.address is None:
            if host.listen is None:
                raise Unreachable("this daemon cannot open a port; set `http.listen`")
            host.address = await host.listen("127.0.0.1:0")
        return host.address


def _file(name: str) -> web.Response:
    resource = files("loopwarden.web").joinpath(f"dashboard/{name}")
    if not resource.is_file():
        raise NotFound(f"the dashboard has no file {name}")
    kind = _TYPES[name.rpartition(".")[2]]
    return web.Response(body=resource.read_bytes(), content_type=kind, charset="utf-8", headers=_HEADERS)
