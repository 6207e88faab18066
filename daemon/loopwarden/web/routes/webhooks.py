"""The webhook receiver, which verifies and stores each delivery. ``relay`` runs it with no engine."""

import asyncio
import time
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from aiohttp import web

from loopwarden.engine.consumers import GROUP
from loopwarden.engine.runtime import Runtime
from loopwarden.forges.delivery import LARGE_BYTES, MAX_BYTES, Delivery
from loopwarden.forges.verification import is_genuine, note_signature, seal_entry
from loopwarden.settings.webhooks import WebhookSettings
from loopwarden.store.protocol import WEBHOOKS, NewerFormat, StoreDown
from loopwarden.web.routes import answer, runtime_of

routes = web.RouteTableDef()

_COUNT_SECONDS = 1.0


@dataclass
class _Backlog:
    """The number of waiting deliveries: counted in the store now and then, and estimated in between."""

    size: int = 0
    counted: float = float("-inf")


_backlogs: WeakKeyDictionary[Runtime, _Backlog] = WeakKeyDictionary()


@routes.post("/webhooks/{name}")
async def receive(request: web.Request) -> web.Response:
    runtime, name = runtime_of(request), request.match_info["name"]
    source = runtime.settings.webhooks.get(name)
    if source is None or not source.receives:
        return _refusal(404, "no webhook has this name")
    if (body := await _body(request)) is None:
        return _refusal(413, f"a delivery may be at most {MAX_BYTES // 2**20} MB")
    delivery = Delivery(request.headers, body)
    if len(body) > LARGE_BYTES:
        fields = await asyncio.to_thread(_entry, name, source, delivery)
    else:
        fields = _entry(name, source, delivery)
    note_signature(runtime, name, genuine=fields is not None)
    if fields is None:
        return _refusal(401, "the signature is missing, or was not made with this webhook's secret")
    try:
        if not await _has_room(runtime):
            return _refusal(503, "too many deliveries are waiting to be judged; send it again later")
        return answer({"accepted": await runtime.store.append(WEBHOOKS, fields)}, 202)
    except (StoreDown, NewerFormat):
        runtime.doubt_store()
        return _refusal(503, "the delivery cannot be stored now; send it again later")


async def _body(request: web.Request) -> bytes | None:
    """Return None if the body is too large. A chunked body must be read to find that out."""
    if (request.content_length or 0) > MAX_BYTES:
        return None
    chunks, size = [], 0
    while chunk := await request.content.readany():
        if (size := size + len(chunk)) > MAX_BYTES:
            return None
        chunks.append(chunk)
    return b"".join(chunks)


def _entry(name: str, source: WebhookSettings, delivery: Delivery) -> dict[str, bytes] | None:
    return seal_entry(name, source, delivery) if is_genuine(delivery, source, time.time()) else None


async def _has_room(runtime: Runtime) -> bool:
    backlog = _backlogs.get(runtime) or _backlogs.setdefault(runtime, _Backlog())
    limit = runtime.settings.http.max_backlog
    # The estimate misses what has been judged meanwhile, so count again before refusing.
    if backlog.size == limit or time.monotonic() - backlog.counted >= _COUNT_SECONDS:
        backlog.counted = time.monotonic()
        backlog.size = await runtime.store.backlog(WEBHOOKS, GROUP)
        full = backlog.size >= limit
        runtime.report(
            "receiver", not full, f"{backlog.size} deliveries wait to be judged" if full else "", False
        )
    backlog.size += 1
    return backlog.size <= limit


def _refusal(status: int, error: str) -> web.Response:
    response = answer({"error": error}, status)
    if status == 503:
        response.headers["Retry-After"] = "5"
    return response
