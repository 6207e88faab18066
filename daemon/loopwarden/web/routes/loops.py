"""Where loops stand."""

import msgspec
from aiohttp import web

from loopwarden.errors import BadInput
from loopwarden.model.finding import Finding
from loopwarden.model.loop import Loop
from loopwarden.model.outcomes import Verdict
from loopwarden.model.status import describe
from loopwarden.reports.part import report_path
from loopwarden.rules.standing import graded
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
    if "warn_edits" in request.query or "stop_edits" in request.query:
        limits = runtime.settings.rules
        warn, stop = (
            _limit(request, "warn_edits", limits.warn_edits),
            _limit(request, "stop_edits", limits.stop_edits),
        )
        _apply_limits(loop, warn, stop)
    if loop.standing.verdict.halts:
        loop.report = await report_path(runtime, loop)
    return answer(describe(loop))


def _limit(request: web.Request, key: str, default: int) -> int:
    given = request.query.get(key, str(default))
    if not given.isdecimal() or int(given) < 1:
        raise BadInput(f"`{key}` must be a whole number from 1")
    return int(given)


def _apply_limits(loop: Loop, warn: int, stop: int) -> None:
    """How the loop would stand under the caller's edit limits. Nothing is stored."""
    path, count = max(loop.episode.edits.items(), key=lambda edits: edits[1], default=("", 0))
    verdict = graded(count, warn, stop) or Verdict.OK
    standing = loop.standing
    by_edits = standing.rule == "edits" and standing.verdict is not Verdict.ESCALATE
    if verdict is standing.verdict or not (by_edits or verdict.severity > standing.verdict.severity):
        return
    summary = f"{path} was edited {count} times with no progress"
    loop.standing = Finding() if verdict is Verdict.OK else Finding(verdict, "edits", summary)
    loop.notice = loop.report = None
