"""Whether the process lives, and whether it can do its work."""

from aiohttp import web

from loopwarden.web.context import answer, is_local, runtime_of

routes = web.RouteTableDef()


@routes.get("/healthz")
async def alive(_request: web.Request) -> web.Response:
    return answer({"ok": True})


@routes.get("/readyz")
async def ready(request: web.Request) -> web.Response:
    runtime = runtime_of(request)
    store = await runtime.probe_store()
    failing = [name for name, health in runtime.health.items() if health.vital and not health.ok]
    # This route needs no token, and a part's full name can hold a path.
    names = failing if is_local(request) else sorted({name.partition(":")[0] for name in failing})
    return answer({"ok": not failing, "failing": names, "store": store}, 503 if failing else 200)
