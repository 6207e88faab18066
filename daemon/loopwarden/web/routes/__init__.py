"""What every route needs: the running daemon, the request's loop and body, and a JSON answer."""

import asyncio
import secrets
import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from loopwarden.engine.engine import EngineStats
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.model.loop import Loop
from loopwarden.model.names import OwnerFilter, is_among
from loopwarden.text import decode
from loopwarden.workspace.places import Places, path_named

T = TypeVar("T")

# Each of these modules has a ``routes`` table. A relay imports only the ones that it serves.
ROUTES = ("health", "webhooks", "events", "loops", "inbox", "daemon", "files", "agents", "dashboard")
RELAY_ROUTES = ("health", "webhooks")


@dataclass
class Host:
    """The process behind the routes. Its runtime is replaced when the settings are reloaded."""

    runtime: Runtime
    token: str = ""
    address: str | None = None
    """``HOST:PORT`` as bound, if the daemon listens on TCP."""
    listen: Callable[[str], Awaitable[str]] | None = None
    """Opens a TCP port, and returns the address that was bound."""
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    process_secret: str = field(default_factory=secrets.token_hex)
    port_secret: str = field(default_factory=secrets.token_hex)
    """Lasts for as long as each new process gets the port that was opened for the dashboard."""
    stats: EngineStats = field(default_factory=EngineStats)
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    reloading: asyncio.Event = field(default_factory=asyncio.Event)


HOST = web.AppKey("host", Host)


class NotFound(BadInput):
    pass


class Forbidden(BadInput):
    pass


def is_local(request: web.Request) -> bool:
    """True if the request came over the unix socket, which only the daemon's own user can open."""
    connection = request.get_extra_info("socket")
    return connection is not None and connection.family == socket.AF_UNIX


def local_only(handler: Handler) -> Handler:
    """Keep a route off TCP. The token gives no right to this user's files."""

    @wraps(handler)
    async def guarded(request: web.Request) -> web.StreamResponse:
        if not is_local(request):
            raise Forbidden(f"{request.path} is served on the unix socket only")
        return await handler(request)

    return guarded


def runtime_of(request: web.Request) -> Runtime:
    return request.app[HOST].runtime


def answer(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


async def body_of(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(decode(await request.read(), "strict"), type=kind)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise BadInput(f"the request's body is wrong: {error}") from None


def owner_filter(request: web.Request) -> OwnerFilter | None:
    """The query can ask for the loops of an ``owner``, or with ``mine`` for those of the daemon's person."""
    if owners := request.query.getall("owner", None):
        return lambda loop, owner: is_among(owner, owners)
    wants_mine = request.query.get("mine", "0").lower() not in ("0", "false")
    return runtime_of(request).engine.me.owns if wants_mine else None


async def loop_name_of(request: web.Request) -> str | None:
    """The loop that the query names, as ``loop`` (in full or short) or as the ``folder`` it is in."""
    if name := request.query.get("loop"):
        return await runtime_of(request).reader.resolve(name)
    if folder := request.query.get("folder"):
        if not is_local(request):
            raise Forbidden("`folder` is understood on the unix socket only; name the `loop`")
        return runtime_of(request).component(Places).locate(path_named(folder)).loop
    return None


async def required_name_of(request: web.Request) -> str:
    """Return the name of the loop that the query names, whether or not that loop exists yet."""
    if (name := await loop_name_of(request)) is None:
        raise BadInput("name a `loop` or a `folder`")
    return name


async def loop_of(request: web.Request) -> Loop:
    name = await required_name_of(request)
    if (loop := await runtime_of(request).reader.loop(name)) is None:
        cause = "" if request.query.get("loop") else "no work has been seen in this folder yet, so "
        raise NotFound(f"{cause}no loop is named {name!r}; `loopwarden status` lists them")
    return loop
