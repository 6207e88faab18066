"""Routes that touch the user's files: ``track``, ``rollback`` and the watches."""

from pathlib import Path
from typing import Any

from aiohttp import web
from msgspec import Struct
from pydantic import ValidationError

from loopwarden.errors import BadInput
from loopwarden.model.events import Name, Positive
from loopwarden.settings.features import WatchSettings
from loopwarden.sources.files import Watches, requests
from loopwarden.web.routes import answer, body_of, local_only, runtime_of
from loopwarden.workspace.places import path_named

routes = web.RouteTableDef()


class _PathBody(Struct):
    path: Name
    folder: Name | None = None
    """The caller's current folder."""

    def paths(self) -> tuple[Path, Path | None]:
        return _absolute("path", self.path), _absolute("folder", self.folder) if self.folder else None


class _TrackBody(_PathBody):
    warn_edits: Positive | None = None
    stop_edits: Positive | None = None


@routes.post("/v1/track")
@local_only
async def track(request: web.Request) -> web.Response:
    body = await body_of(request, _TrackBody)
    return answer(await requests.track(runtime_of(request), *body.paths(), body.warn_edits, body.stop_edits))


@routes.post("/v1/rollback")
@local_only
async def rollback(request: web.Request) -> web.Response:
    body = await body_of(request, _PathBody)
    return answer(await requests.roll_back(runtime_of(request), *body.paths()))


@routes.get("/v1/watches")
@local_only
async def list_watches(request: web.Request) -> web.Response:
    return answer({"watches": runtime_of(request).component(Watches).statuses()})


@routes.post("/v1/watches")
@local_only
async def add_watch(request: web.Request) -> web.Response:
    """The body has the keys of a ``[[watch]]``."""
    path, _ = (await body_of(request, _PathBody)).paths()
    try:
        settings = WatchSettings.model_validate(await body_of(request, dict[str, Any]) | {"path": path})
    except ValidationError as error:
        fault = error.errors()[0]
        raise BadInput(f"`{fault['loc'][0]}`: {fault['msg'].removeprefix('Value error, ')}") from None
    return answer(await runtime_of(request).component(Watches).add(settings))


@routes.post("/v1/watches/remove")
@local_only
async def remove_watch(request: web.Request) -> web.Response:
    body = await body_of(request, _PathBody)
    await runtime_of(request).component(Watches).remove(body.paths()[0])
    return answer({"removed": body.path})


def _absolute(key: str, name: str) -> Path:
    if not name.startswith("/"):
        raise BadInput(f"`{key}` must be an absolute path, and {name!r} is not")
    return path_named(name)
