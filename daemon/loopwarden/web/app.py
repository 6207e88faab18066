"""The HTTP application: the same routes on the unix socket and on TCP."""

import logging
from importlib import import_module

from aiohttp import web
from aiohttp.typedefs import Handler

from loopwarden.errors import BadInput, LoopwardenError, Unreachable
from loopwarden.store.protocol import NewerFormat
from loopwarden.web.access import RateLimit, TooFast, Unauthorized, authorize
from loopwarden.web.context import HOST, Forbidden, Host, NotFound, answer, is_local

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 25 * 1024 * 1024
_STATUSES = {
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    TooFast: 429,
    Unreachable: 503,
    NewerFormat: 503,
}


def make_app(host: Host, routes: tuple[str, ...]) -> web.Application:
    rate_limit = RateLimit()

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if not is_local(request):
                rate_limit.spend(request.remote or "", host.runtime.settings.http.max_rate)
                authorize(request)
            if (request.content_length or 0) > MAX_BODY_BYTES:
                raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, request.content_length or 0)
            return await handler(request)
        except ConnectionError:
            return web.Response(status=499)  # the client has left, so nobody reads this
        except Exception as error:
            return _refusal(request, error)

    app = web.Application(middlewares=[guard], client_max_size=MAX_BODY_BYTES)
    app[HOST] = host
    for name in routes:
        app.add_routes(import_module(f"loopwarden.web.routes.{name}").routes)
    return app


def _refusal(request: web.Request, error: Exception) -> web.StreamResponse:
    if isinstance(error, web.HTTPRequestEntityTooLarge):
        return _error(f"the body is larger than {MAX_BODY_BYTES // 2**20} MB", BadInput.exit_code, 413)
    if isinstance(error, web.HTTPClientError):
        return _error(f"{request.method} {request.path}: {error.reason}", BadInput.exit_code, error.status)
    if isinstance(error, web.HTTPException):
        raise error
    if not isinstance(error, LoopwardenError):
        log.error("%s %s crashed", request.method, request.path, exc_info=error)
        return _error("a bug in the daemon; its log has the details", LoopwardenError.exit_code, 500)
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)
    response = _error(str(error), error.exit_code, status)
    if status in (429, 503):
        response.headers["Retry-After"] = "1"
    return response


def _error(message: str, exit_code: int, status: int) -> web.Response:
    return answer({"error": message.encode(errors="replace").decode(), "exit_code": exit_code}, status)
