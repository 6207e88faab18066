"""Routes that describe and operate the daemon and its components."""

import asyncio
import contextlib
import os
from dataclasses import asdict
from importlib.metadata import version

from aiohttp import web
from msgspec import Struct

from loopwarden import locations
from loopwarden.cards import Cards
from loopwarden.diagnoses import diagnose
from loopwarden.engine.engine import describe_pause, pause, unpause
from loopwarden.engine.runtime import all_faults
from loopwarden.errors import BadSettings, Unreachable, UsageError
from loopwarden.model.parts import title_of
from loopwarden.settings.section import parse_duration
from loopwarden.sinks.component import Sinks
from loopwarden.sources.schedules import Schedules
from loopwarden.web.routes import HOST, answer, body_of, is_local, local_only, runtime_of
from loopwarden.workspace.repository_rules import RepositoryRules

routes = web.RouteTableDef()
_VERSION = version("loopwarden")
"""Read at start-up, because after an upgrade the version on disk is not the one that is running."""
_LONGEST_PAUSE = 365 * 86400


class _PauseBody(Struct):
    length: str | float | None = None


@routes.get("/v1/daemon")
async def describe(request: web.Request) -> web.Response:
    runtime = runtime_of(request)
    with contextlib.suppress(Unreachable):  # A relay has no rules to refresh.
        runtime.component(RepositoryRules).refresh()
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


@routes.get("/v1/diagnoses")
async def diagnoses(request: web.Request) -> web.Response:
    fresh = is_local(request) and "fresh" in request.query
    found = await diagnose(runtime_of(request), f"version {_VERSION}, process {os.getpid()}", fresh=fresh)
    return answer({"diagnoses": [asdict(each) | {"title": title_of(each.name)} for each in found]})


@routes.post("/v1/pause")
async def pause_denials(request: web.Request) -> web.Response:
    length = (await body_of(request, _PauseBody)).length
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
    """Reload the settings as SIGHUP does, and answer once that has succeeded or failed."""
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


@routes.get("/v1/schedules")
async def schedules(request: web.Request) -> web.Response:
    return answer({"schedules": await runtime_of(request).component(Schedules).status()})


class _SinkSelection(Struct, forbid_unknown_fields=True):
    sink: str | None = None
    ids: list[str] = []


@routes.get("/v1/sinks")
async def sinks(request: web.Request) -> web.Response:
    return answer({"sinks": await runtime_of(request).component(Sinks).status()})


@routes.get("/v1/sinks/failed")
async def failed(request: web.Request) -> web.Response:
    return answer({"failed": await runtime_of(request).component(Sinks).failed(request.query.get("sink"))})


@routes.post("/v1/sinks/test")
@local_only
async def test(request: web.Request) -> web.Response:
    choice = await body_of(request, _SinkSelection)
    return answer({"attempts": await runtime_of(request).component(Sinks).test(choice.sink)})


@routes.post("/v1/sinks/retry")
@local_only
async def retry(request: web.Request) -> web.Response:
    choice = await body_of(request, _SinkSelection)
    return answer({"attempts": await runtime_of(request).component(Sinks).retry(choice.sink, choice.ids)})


@routes.post("/v1/sinks/discard")
@local_only
async def discard(request: web.Request) -> web.Response:
    choice = await body_of(request, _SinkSelection)
    return answer({"discarded": await runtime_of(request).component(Sinks).discard(choice.sink, choice.ids)})


@routes.post("/v1/cards/refresh")
@local_only
async def refresh_cards(request: web.Request) -> web.Response:
    """A card was approved or revoked."""
    await runtime_of(request).component(Cards).refresh()
    return answer({})
