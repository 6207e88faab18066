"""The inbox, and the daemon's side of Loop Cards."""

from typing import get_args

from aiohttp import web
from msgspec import Struct

from loopwarden.cards.component import Cards
from loopwarden.engine.inbox import Action, Answer, Inbox, InboxItem
from loopwarden.model.events import Label, Positive
from loopwarden.web.context import NotFound, answer, body_of, local_only, loop_name_of, runtime_of

routes = web.RouteTableDef()


class _Grounds(Struct):
    reason: Label = ""
    max: Positive | None = None


@routes.get("/v1/inbox")
async def list_inbox(request: web.Request) -> web.Response:
    return answer({"items": await Inbox(runtime_of(request).store).waiting()})


@routes.post("/v1/inbox")
@local_only
async def ask(request: web.Request) -> web.Response:
    """Asking again gives the answer, once there is one."""
    return answer(await Inbox(runtime_of(request).store).add(await body_of(request, InboxItem)))


@routes.post("/v1/inbox/{id}/withdraw")
@local_only
async def withdraw(request: web.Request) -> web.Response:
    await Inbox(runtime_of(request).store).withdraw(request.match_info["id"])
    return answer({})


@routes.post("/v1/inbox/{id}/{action}")
async def act(request: web.Request) -> web.Response:
    runtime = runtime_of(request)
    action = next((each for each in get_args(Action) if each == request.match_info["action"]), None)
    if action is None:
        raise NotFound(f"the actions are {', '.join(get_args(Action))}")
    grounds = await body_of(request, _Grounds) if request.can_read_body else _Grounds()
    given = Answer(action=action, reason=grounds.reason, max=grounds.max)
    return answer(await Inbox(runtime.store).act(runtime.engine, request.match_info["id"], given))


@routes.get("/v1/spent")
async def spent(request: web.Request) -> web.Response:
    """What a declared loop has used of its budget."""
    loop = await runtime_of(request).archive.loop(await loop_name_of(request) or "")
    course = loop.course if loop else None
    return answer({"tokens": course.tokens, "cost": course.cost} if course else {})


@routes.post("/v1/cards/refresh")
@local_only
async def refresh(request: web.Request) -> web.Response:
    """A card was approved or revoked."""
    await runtime_of(request).part(Cards).refresh()
    return answer({})
