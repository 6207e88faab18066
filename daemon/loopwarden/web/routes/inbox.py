"""Routes for a person's answers: to an item of the inbox, or to a loop."""

from typing import Annotated, get_args

from aiohttp import web
from msgspec import Meta, Struct

from loopwarden.cards import Cards
from loopwarden.driver.presence import report_endings
from loopwarden.engine.inbox import Action, Answer, Inbox, InboxItem
from loopwarden.model.events import Label, Positive
from loopwarden.web.routes import (
    NotFound,
    answer,
    body_of,
    is_local,
    local_only,
    loop_of,
    owner_filter,
    required_name_of,
    runtime_of,
)

routes = web.RouteTableDef()


class _AnswerBody(Struct):
    reason: Label = ""
    max: Positive | None = None
    by: Annotated[str, Meta(max_length=100)] = ""


@routes.get("/v1/inbox")
async def list_inbox(request: web.Request) -> web.Response:
    items, wanted = await (await _current_inbox(request)).waiting(), owner_filter(request)
    return answer({"items": [item for item in items if not wanted or wanted(item.loop, item.loop_owner)]})


@routes.post("/v1/inbox")
@local_only
async def ask(request: web.Request) -> web.Response:
    """Adding an item again returns the stored one, with the person's answer once there is one."""
    runtime, item = runtime_of(request), await body_of(request, InboxItem)
    item.loop_owner = item.loop_owner or runtime.engine.me.name
    return answer(await Inbox(runtime.store).add(item))


@routes.post("/v1/inbox/{id}/withdraw")
@local_only
async def withdraw(request: web.Request) -> web.Response:
    await Inbox(runtime_of(request).store).withdraw(request.match_info["id"])
    return answer({})


@routes.post("/v1/inbox/{id}/{action}")
async def act(request: web.Request) -> web.Response:
    given, inbox = await _answer_in(request), await _current_inbox(request)
    return answer(await inbox.act(runtime_of(request).engine, request.match_info["id"], given))


@routes.get("/v1/answers")
async def offers(request: web.Request) -> web.Response:
    """What a person can do about a loop now, whether or not it is in the inbox."""
    inbox = await _current_inbox(request)
    return answer(await inbox.offers_for((await loop_of(request)).name))


@routes.post("/v1/answers/{action}")
async def act_on_loop(request: web.Request) -> web.Response:
    given, inbox = await _answer_in(request), await _current_inbox(request)
    # A folder's loop need not exist yet. A mistyped name would get an OK while the real loop stays stopped.
    name = (await loop_of(request)).name if "loop" in request.query else await required_name_of(request)
    source = "cli" if is_local(request) else "dashboard"
    return answer(await inbox.act_on_loop(runtime_of(request).engine, name, given, source))


async def _current_inbox(request: web.Request) -> Inbox:
    """First takes note of any run that has died since the last look."""
    runtime = runtime_of(request)
    await report_endings(runtime)
    cards = runtime.find(Cards)
    return Inbox(runtime.store, cards.status_of if cards else None)


async def _answer_in(request: web.Request) -> Answer:
    action = next((each for each in get_args(Action) if each == request.match_info["action"]), None)
    if action is None:
        raise NotFound(f"the actions are {', '.join(get_args(Action))}")
    body = await body_of(request, _AnswerBody) if request.can_read_body else _AnswerBody()
    by = body.by or (runtime_of(request).engine.me.name if is_local(request) else None)
    return Answer(action=action, reason=body.reason, max=body.max, by=by)
