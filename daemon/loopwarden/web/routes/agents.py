"""Routes for agent clients: their hook calls, and the notices that wait for them."""

import os
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from aiohttp import web

from loopwarden.agents.calls import HookProcess
from loopwarden.agents.clients import CLIENTS, client_named
from loopwarden.agents.hooks.backlog import Backlog
from loopwarden.agents.hooks.replies import for_a_model
from loopwarden.agents.mailbox import Waker
from loopwarden.agents.sessions import Session, Sessions
from loopwarden.errors import BadInput
from loopwarden.store.protocol import StoreDown
from loopwarden.web.routes import answer, local_only, runtime_of
from loopwarden.workspace.places import Places

routes = web.RouteTableDef()

_LONGEST_WAIT = 3600.0


@routes.post("/v1/hooks/{client}")
@local_only
async def hook(request: web.Request) -> web.StreamResponse:
    runtime, client = runtime_of(request), client_named(request.match_info["client"])
    payload, caller = await request.read(), _caller(request)
    if (trouble := runtime.engine.trouble) is not None:
        # Do not make the agent wait for the store. Its hook saves the call, as it does when no daemon runs.
        raise StoreDown(str(trouble))
    reply = await runtime.component(Backlog).answer(client, payload, caller, _still_connected(request))
    return web.Response(body=reply)


@routes.post("/v1/hooks/{client}/wakeable")
@local_only
async def wakeable(request: web.Request) -> web.StreamResponse:
    return web.Response(text="yes" if await _wakeable(request) else "")


@routes.post("/v1/hooks/{client}/wait")
@local_only
async def wait(request: web.Request) -> web.StreamResponse:
    waker, session = runtime_of(request).component(Waker), await _wakeable(request)
    text = await waker.wait(session, _still_connected(request)) if session else ""
    # A hook that runs in a shared server waits on after the person has closed the client.
    return web.Response(text=text if text and await _wakeable(request) else "")


@routes.get("/v1/agents")
async def agents(request: web.Request) -> web.StreamResponse:
    latest = await runtime_of(request).component(Sessions).latest_by_client()
    clients = [
        {
            "client": name,
            "last_heard": datetime.fromtimestamp(latest[name].last_active, UTC) if name in latest else None,
            "loop": latest[name].loop if name in latest else None,
        }
        for name in CLIENTS
    ]
    return answer({"clients": clients})


@routes.post("/v1/agents/next")
@local_only
async def next_notices(request: web.Request) -> web.StreamResponse:
    """Take the notices for the agent in ``folder``, waiting up to ``wait`` seconds for the first."""
    runtime, folder = runtime_of(request), request.query.get("folder", "")
    if not folder.startswith("/"):
        raise BadInput("`folder` must be an absolute path")
    try:
        seconds = max(0.0, min(_LONGEST_WAIT, float(request.query.get("wait", 0))))
    except ValueError:
        raise BadInput("`wait` must be a number of seconds") from None
    location = runtime.component(Places).locate(Path(folder))
    loop = request.query.get("loop") or location.loop
    notices = await runtime.component(Waker).next_notices(location, loop, seconds, _still_connected(request))
    return answer({"notices": notices, "text": for_a_model(notices)})


async def _wakeable(request: web.Request) -> Session | None:
    client = client_named(request.match_info["client"])
    return await runtime_of(request).component(Waker).wakeable(client, await request.read(), _caller(request))


def _caller(request: web.Request) -> HookProcess:
    query = request.query
    try:
        pairs = os.fsdecode(bytes.fromhex(query.get("environment", ""))).split("\0")
        environment = dict(pair.split("=", 1) for pair in pairs if pair)
        origin, pid = query.get("origin", ""), int(query.get("pid", 0))
        return HookProcess(origin=origin, pid=pid, environment=environment)
    except ValueError:
        raise BadInput("`pid` or `environment` is malformed") from None


def _still_connected(request: web.Request) -> Callable[[], bool]:
    return lambda: request.transport is not None and not request.transport.is_closing()
