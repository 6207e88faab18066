"""Prometheus metrics."""

from aiohttp import web

from loopwarden.web.context import HOST, runtime_of

routes = web.RouteTableDef()


@routes.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    from loopwarden.web.exposition import exposition

    body, content_type = await exposition(runtime_of(request), request.app[HOST].tally)
    return web.Response(body=body, headers={"Content-Type": content_type})
