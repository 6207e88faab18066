"""Escalation packages, histories, solutions and the digest."""

import asyncio

from aiohttp import web

from loopwarden.errors import BadInput
from loopwarden.model.loop import Loop
from loopwarden.model.status import describe
from loopwarden.reports import digest, rendering, solving, wording
from loopwarden.reports.assembly import package_of
from loopwarden.reports.closing import close_if_settled
from loopwarden.reports.exports import export_of
from loopwarden.reports.variables import variables_of
from loopwarden.settings.section import parse_duration
from loopwarden.tracking import receipts
from loopwarden.web.context import (
    answer,
    body_of,
    is_local,
    loop_of,
    required_name_of,
    runtime_of,
)

routes = web.RouteTableDef()


@routes.get("/v1/report")
async def report(request: web.Request) -> web.Response:
    """The package as of now. A notice's file has it as of that notice."""
    runtime, loop = runtime_of(request), await loop_of(request)
    await close_if_settled(runtime, loop.name)
    package = await package_of(runtime, loop, local=is_local(request))
    markdown, prompt = await asyncio.to_thread(rendering.markdown_and_prompt, package)
    return answer({"loop": loop.name, "markdown": markdown, "prompt": prompt, "package": package})


@routes.get("/v1/alarm")
async def alarm(request: web.Request) -> web.Response:
    """The lines of the file that ``wrong --export`` writes."""
    loop = await loop_of(request)
    return answer({"lines": await export_of(runtime_of(request), loop.name)})


@routes.get("/v1/history")
async def history(request: web.Request) -> web.Response:
    loop = await loop_of(request)
    records = await runtime_of(request).archive.history(loop.name)
    return answer({"loop": loop.name, "status": describe(loop), "records": records})


@routes.get("/v1/hints")
async def hints(request: web.Request) -> web.Response:
    """For an agent that is started afresh, and so hears no notice."""
    package = await package_of(runtime_of(request), await loop_of(request), local=False)
    return answer({"loop": package.loop, "hints": wording.hints_in(package)})


@routes.get("/v1/variables")
async def variables(request: web.Request) -> web.Response:
    runtime, name = runtime_of(request), await required_name_of(request)
    return answer(await variables_of(runtime, await runtime.archive.loop(name) or Loop(name=name)))


@routes.get("/v1/receipt")
async def receipt(request: web.Request) -> web.Response:
    """It is made from the ledger as it is now, so the agent need not have finished."""
    name = await required_name_of(request)
    loop = await runtime_of(request).archive.loop(name)
    text = loop and (receipts.text_of(loop.ledger) or loop.receipt)
    return answer({"loop": name, "seen": loop is not None, "receipt": text})


@routes.post("/v1/solve")
async def solve(request: web.Request) -> web.Response:
    account = await body_of(request, solving.Account)
    return answer(await solving.solve(runtime_of(request), await loop_of(request), account))


@routes.get("/v1/digest")
async def summary(request: web.Request) -> web.Response:
    try:
        seconds = parse_duration(request.query.get("since", "12h"))
    except ValueError as error:
        raise BadInput(f"`since`: {error}") from None
    found = await digest.digest_of(runtime_of(request), seconds)
    return answer({"text": digest.as_text(found), "digest": found})
