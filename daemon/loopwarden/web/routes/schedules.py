"""The schedules, with their next and last runs."""

from aiohttp import web

from loopwarden.sources.schedules import Schedules
from loopwarden.web.context import answer, runtime_of

routes = web.RouteTableDef()


@routes.get("/v1/schedules")
async def schedules(request: web.Request) -> web.Response:
    return answer({"schedules": await runtime_of(request).part(Schedules).status()})
