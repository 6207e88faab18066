"""The sinks: how they are doing, a test notice, and what they would not take."""

from aiohttp import web
from msgspec import Struct

from loopwarden.sinks.component import Sinks
from loopwarden.web.context import answer, body_of, local_only, runtime_of

routes = web.RouteTableDef()


class Choice(Struct, forbid_unknown_fields=True):
    sink: str | None = None
    ids: list[str] = []


@routes.get("/v1/sinks")
async def sinks(request: web.Request) -> web.Response:
    return answer({"sinks": await runtime_of(request).part(Sinks).status()})


@routes.get("/v1/sinks/failed")
async def failed(request: web.Request) -> web.Response:
    return answer({"failed": await runtime_of(request).part(Sinks).failed(request.query.get("sink"))})


@routes.post("/v1/sinks/test")
@local_only
async def test(request: web.Request) -> web.Response:
    choice = await body_of(request, Choice)
    return answer({"attempts": await runtime_of(request).part(Sinks).test(choice.sink)})


@routes.post("/v1/sinks/retry")
@local_only
async def retry(request: web.Request) -> web.Response:
    choice = await body_of(request, Choice)
    return answer({"attempts": await runtime_of(request).part(Sinks).retry(choice.sink, choice.ids)})


@routes.post("/v1/sinks/discard")
@local_only
async def discard(request: web.Request) -> web.Response:
    choice = await body_of(request, Choice)
    return answer({"discarded": await runtime_of(request).part(Sinks).discard(choice.sink, choice.ids)})
