"""Where loops stand."""

import msgspec
from aiohttp import web

from loopwarden.errors import BadInput
from loopwarden.model.finding import Finding
from loopwarden.model.loop import Loop
from loopwarden.model.policy import Policy
from loopwarden.model.status import describe
from loopwarden.reports.component import report_path
from loopwarden.rules.callers_limits import standing_under
from loopwarden.store.protocol import StoreDown
from loopwarden.web.context import answer, loop_of, required_name_of, runtime_of

routes = web.RouteTableDef()

_JSON = {"Content-Type": "application/json"}
_PIECE_BYTES = 256 * 1024
_UNKNOWN = "no event has been seen for this loop"


@routes.get("/v1/loops")
async def list_loops(request: web.Request) -> web.StreamResponse:
    if "loop" in request.query or "folder" in request.query:
        return answer({"loops": [describe(await loop_of(request))]})
    # Sent piece by piece, so that the daemon's memory does not grow with the store.
    response, text, comma = web.StreamResponse(headers=_JSON), bytearray(b'{"loops":['), b""
    try:
        async for loop in runtime_of(request).archive.loops():
            text += comma + msgspec.json.encode(describe(loop))
            comma = b","
            if len(text) >= _PIECE_BYTES:
                await response.prepare(request)
                await response.write(bytes(text))
                text.clear()
    except StoreDown:
        if not response.prepared or request.transport is None:
            raise
        request.transport.close()  # so that the reader does not take a part for the whole
        return response
    await response.prepare(request)
    await response.write_eof(bytes(text) + b"]}")
    return response


@routes.get("/v1/name")
async def full_name(request: web.Request) -> web.Response:
    return answer({"loop": await required_name_of(request)})


@routes.get("/v1/check")
async def check(request: web.Request) -> web.Response:
    """One loop, which need not exist yet. If it is stopped, the report that it names has been written."""
    runtime, name = runtime_of(request), await required_name_of(request)
    loop = await runtime.archive.loop(name) or Loop(name=name, standing=Finding(summary=_UNKNOWN))
    warn, stop = _limit(request, "warn_edits"), _limit(request, "stop_edits")
    if warn or stop:
        policy = Policy(runtime.settings.rules, overrides=runtime.engine.overrides([name]))
        if (standing := standing_under(loop, policy, warn, stop)) is not loop.standing:
            loop.standing, loop.notice, loop.report = standing, None, None
    if loop.standing.verdict.halts:
        loop.report = await report_path(runtime, loop)
    return answer(describe(loop))


def _limit(request: web.Request, key: str) -> int | None:
    if (given := request.query.get(key)) is None:
        return None
    if not given.isdecimal() or int(given) < 1:
        raise BadInput(f"`{key}` must be a whole number from 1")
    return int(given)
