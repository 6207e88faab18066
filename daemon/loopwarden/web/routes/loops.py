"""Routes about loops: their status and their reports."""

import asyncio
import time

import msgspec
from aiohttp import web

from loopwarden.errors import BadInput
from loopwarden.model.finding import Finding
from loopwarden.model.loop import Loop
from loopwarden.model.policy import Policy
from loopwarden.model.status import describe
from loopwarden.reports import digest, failures, render, solutions
from loopwarden.reports.component import report_path, variables_of
from loopwarden.reports.exports import export_of
from loopwarden.reports.failing import full_status
from loopwarden.reports.hearing import heard_notices
from loopwarden.reports.report import build_report
from loopwarden.reports.solutions import close_if_settled
from loopwarden.reports.spend import spend_since
from loopwarden.rules.edits import standing_under
from loopwarden.settings.section import parse_duration
from loopwarden.store.protocol import StoreDown
from loopwarden.tracking import receipts
from loopwarden.web.app import has_agent_token
from loopwarden.web.routes import (
    answer,
    body_of,
    is_local,
    loop_name_of,
    loop_of,
    owner_filter,
    required_name_of,
    runtime_of,
)

routes = web.RouteTableDef()

_JSON = {"Content-Type": "application/json"}
_PIECE_BYTES = 256 * 1024
_NO_EVENTS = "no event has been seen for this loop"


@routes.get("/v1/loops")
async def list_loops(request: web.Request) -> web.StreamResponse:
    runtime, wanted = runtime_of(request), owner_filter(request)
    if "loop" in request.query or "folder" in request.query:
        return answer({"loops": [await full_status(runtime.store, await loop_of(request))]})
    # The list is sent in pieces, so that the daemon's memory does not grow with the store.
    response, text, comma = web.StreamResponse(headers=_JSON), bytearray(b'{"loops":['), b""
    try:
        async for loop in runtime.reader.loops():
            if wanted and not wanted(loop.name, loop.owner):
                continue
            text += comma + msgspec.json.encode(await full_status(runtime.store, loop))
            comma = b","
            if len(text) >= _PIECE_BYTES:
                await response.prepare(request)
                await response.write(bytes(text))
                text.clear()
    except StoreDown:
        if not response.prepared or request.transport is None:
            raise
        request.transport.close()  # A clean end would look like a complete answer.
        return response
    await response.prepare(request)
    await response.write_eof(bytes(text) + b"]}")
    return response


@routes.get("/v1/name")
async def full_name(request: web.Request) -> web.Response:
    return answer({"loop": await required_name_of(request)})


@routes.get("/v1/check")
async def check(request: web.Request) -> web.Response:
    """Describe one loop, which need not exist yet. A stopped loop's report is written first."""
    runtime, name = runtime_of(request), await required_name_of(request)
    loop = await runtime.reader.loop(name) or Loop(name=name, standing=Finding(summary=_NO_EVENTS))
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


@routes.get("/v1/report")
async def report(request: web.Request) -> web.Response:
    """Build the report as of now. The file that a notice names holds it as of that notice."""
    runtime, loop = runtime_of(request), await loop_of(request)
    await close_if_settled(runtime, loop.name)
    package = await build_report(runtime, loop, local=is_local(request))
    markdown, prompt = await asyncio.to_thread(render.markdown_and_prompt, package)
    return answer({"loop": loop.name, "markdown": markdown, "prompt": prompt, "package": package})


@routes.get("/v1/alarm")
async def alarm(request: web.Request) -> web.Response:
    """The lines of the file that ``wrong --export`` writes."""
    loop = await loop_of(request)
    return answer({"lines": await export_of(runtime_of(request), loop.name)})


@routes.get("/v1/history")
async def history(request: web.Request) -> web.Response:
    runtime, loop = runtime_of(request), await loop_of(request)
    status, records = await full_status(runtime.store, loop), await runtime.reader.history(loop.name)
    return answer({"loop": loop.name, "status": status, "records": records})


@routes.get("/v1/heard")
async def heard(request: web.Request) -> web.Response:
    loop = await loop_of(request)
    return answer({"loop": loop.name, "notices": await heard_notices(runtime_of(request), loop)})


@routes.get("/v1/hints")
async def hints(request: web.Request) -> web.Response:
    """Advice for an agent that starts afresh, and so has seen no notice."""
    package = await build_report(runtime_of(request), await loop_of(request), local=False)
    return answer({"loop": package.loop, "hints": render.hints_in(package)})


@routes.get("/v1/variables")
async def variables(request: web.Request) -> web.Response:
    runtime, name = runtime_of(request), await required_name_of(request)
    return answer(await variables_of(runtime, await runtime.reader.loop(name) or Loop(name=name)))


@routes.get("/v1/receipt")
async def receipt(request: web.Request) -> web.Response:
    """The receipt is made from the current ledger, so the agent need not have finished."""
    name = await required_name_of(request)
    loop = await runtime_of(request).reader.loop(name)
    text = loop and (receipts.text_of(loop.ledger) or loop.receipt)
    return answer({"loop": name, "seen": loop is not None, "receipt": text})


@routes.post("/v1/solve")
async def solve(request: web.Request) -> web.Response:
    account = await body_of(request, solutions.SolveRequest)
    if has_agent_token(request):
        account.by = f"agent {account.by}".strip()
    return answer(await solutions.solve(runtime_of(request), await loop_of(request), account))


@routes.get("/v1/digest")
async def summary(request: web.Request) -> web.Response:
    seconds = _seconds_in(request.query.get("since", "12h"))
    found = await digest.digest_of(runtime_of(request), seconds, owner_filter(request))
    return answer({"text": digest.as_text(found), "digest": found})


@routes.get("/v1/spend")
async def spend_by_loop_and_day(request: web.Request) -> web.Response:
    since = max(0.0, time.time() - _seconds_in(request.query.get("since", "7d")))
    return answer(await spend_since(runtime_of(request).reader, since, owner_filter(request)))


@routes.get("/v1/flaky")
async def flaky_tests(request: web.Request) -> web.Response:
    seconds = _seconds_in(request.query["since"]) if "since" in request.query else None
    memory = await failures.load_results(runtime_of(request), request.query.get("repository"), seconds)
    return answer({"flaky": await asyncio.to_thread(failures.flaky_tests, memory)})


@routes.get("/v1/failures")
async def causes_of_failure(request: web.Request) -> web.Response:
    seconds = _seconds_in(request.query.get("since", "7d"))
    memory = await failures.load_results(runtime_of(request), request.query.get("repository"), seconds)
    return answer({"failures": await asyncio.to_thread(failures.causes, memory)})


def _seconds_in(since: str) -> float:
    try:
        return parse_duration(since)
    except ValueError as error:
        raise BadInput(f"`since`: {error}") from None


@routes.get("/v1/spent")
async def spent(request: web.Request) -> web.Response:
    """What a declared loop has used of its budget."""
    loop = await runtime_of(request).reader.loop(await loop_name_of(request) or "")
    course = loop.course if loop else None
    return answer({"tokens": course.tokens, "cost": course.cost} if course else {})
