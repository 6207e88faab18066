"""The daemon itself: what it is, pausing it, stopping it."""

import asyncio
import contextlib
import os
from importlib.metadata import version

from aiohttp import web
from msgspec import Struct

from loopwarden import locations
from loopwarden.engine.faults import all_faults
from loopwarden.engine.pause import describe_pause, pause, unpause
from loopwarden.errors import BadSettings, Unreachable, UsageError
from loopwarden.settings.section import parse_duration
from loopwarden.web.context import HOST, answer, body_of, local_only, runtime_of
from loopwarden.workspace.repository_rules import RepositoryRules

routes = web.RouteTableDef()
_VERSION = version("loopwarden")
"""Read as the daemon starts: after an upgrade, the disk tells of code that this process does not run."""
_LONGEST_PAUSE = 365 * 86400


class Pause(Struct):
    length: str | float | None = None


@routes.get("/v1/daemon")
async def describe(request: web.Request) -> web.Response:
    runtime = runtime_of(request)
    with contextlib.suppress(Unreachable):  # a relay judges nothing
        runtime.part(RepositoryRules).refresh()
    store = {"kind": "redis" if runtime.settings.redis.url else "sqlite", "id": await runtime.probe_store()}
    return answer(
        {
            "version": _VERSION,
            "pid": os.getpid(),
            "config": (config := locations.config_file()) and str(config),
            "site": runtime.site,
            "address": request.app[HOST].address,
            "mode": runtime.settings.mode,
            **describe_pause(runtime.engine),
            "store": store,
            "health": runtime.health,
            "faults": await all_faults(runtime),
        }
    )


@routes.post("/v1/pause")
async def pause_denials(request: web.Request) -> web.Response:
    length = (await body_of(request, Pause)).length
    try:
        seconds = None if length is None else parse_duration(length)
    except ValueError as error:
        raise UsageError(str(error)) from None
    pause(runtime_of(request).engine, None if seconds and seconds > _LONGEST_PAUSE else seconds)
    return answer(describe_pause(runtime_of(request).engine))


@routes.post("/v1/unpause")
async def unpause_denials(request: web.Request) -> web.Response:
    unpause(runtime_of(request).engine)
    return answer(describe_pause(runtime_of(request).engine))


@routes.post("/v1/reload")
@local_only
async def reload(request: web.Request) -> web.Response:
    """What SIGHUP does, with an answer."""
    host = request.app[HOST]
    old = host.runtime
    old.health.pop("settings", None)
    host.reloading.set()
    while host.runtime is old:
        if refusal := old.health.get("settings"):
            raise BadSettings(f"{refusal.detail}; the daemon keeps its old settings")
        await asyncio.sleep(0.02)
    return answer({"reloaded": True})


@routes.post("/v1/shutdown")
@local_only
async def shut_down(request: web.Request) -> web.Response:
    request.app[HOST].stopping.set()
    locations.shutdown_marker(runtime_of(request).settings.state_dir).touch()
    return answer({"pid": os.getpid()})
