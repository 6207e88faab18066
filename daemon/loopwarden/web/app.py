"""The HTTP application: the routes, behind authentication, a rate limit and uniform errors.

The unix socket needs no credentials. TCP needs the token, or the agent token, which opens less. A browser
never holds either: a link carries a short-lived *ticket*, which the page trades for a *session*. Each is an
expiry time signed with the token.
The page sends its session in the ``Authorization`` header. A cookie is avoided because browsers send it to
every port of the host, and with requests that other sites make.

A port that was opened on request may belong to another program while the daemon is away, and that program
can learn whatever a browser sends or stores. So a session for such a port ends with the process. An open tab
holds a *key* in memory only, and signs the next process's *nonce* with it to get its session back.
"""

import hmac
import logging
import time
from collections import Counter
from importlib import import_module
from typing import Literal

from aiohttp import web
from aiohttp.typedefs import Handler

from loopwarden.errors import BadInput, LoopwardenError, Unreachable
from loopwarden.store.protocol import NewerFormat
from loopwarden.web import agent_token
from loopwarden.web.routes import HOST, Forbidden, Host, NotFound, answer, is_local

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 25 * 1024 * 1024
Purpose = Literal["ticket", "session"]
LIFETIMES: dict[Purpose, int] = {"ticket": 15 * 60, "session": 30 * 86400}
SIGN_IN_PATH = "/v1/dashboard/session"

# The dashboard's files are public because they hold no data, only the sign-in form and the page's code.
_OPEN_PATHS = ("/healthz", "/readyz", "/")
_OPEN_PREFIXES = ("/webhooks/", "/dashboard/")
_HOW_TO_AUTHORIZE = (
    "send `Authorization: Bearer TOKEN`, with `http.token`, the state folder's `token`, or `http.agent_token`"
)


class Unauthorized(BadInput):
    pass


class TooFast(Unreachable):
    pass


def token_of(host: Host) -> str:
    configured = host.runtime.settings.http.token
    return configured.get_secret_value() if configured else host.token


def issue(host: Host, purpose: Purpose, now: float) -> str:
    return _signed(host, purpose, str(int(now) + LIFETIMES[purpose]))


def is_authorized(request: web.Request) -> bool:
    return _is_open(request) or is_signed_in(request)


def _is_open(request: web.Request) -> bool:
    return request.path in _OPEN_PATHS or request.path.startswith(_OPEN_PREFIXES)


def has_agent_token(request: web.Request) -> bool:
    token = request.app[HOST].runtime.settings.http.agent_token
    return token is not None and _same(_bearer_of(request), token.get_secret_value())


def _bearer_of(request: web.Request) -> str:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return given if scheme.lower() == "bearer" else ""


def is_signed_in(request: web.Request) -> bool:
    host, given = request.app[HOST], _bearer_of(request)
    if not (given and (token := token_of(host))):
        return False
    # A ticket is valid only for signing in. A session is not, so it cannot renew itself.
    purpose: Purpose = "ticket" if request.path == SIGN_IN_PATH else "session"
    return _same(given, token) or _is_valid(host, purpose, given)


def _is_valid(host: Host, purpose: Purpose, given: str) -> bool:
    expiry = given.partition(".")[0]
    return _same(given, _signed(host, purpose, expiry)) and time.time() < int(expiry)


def _signed(host: Host, purpose: Purpose, expiry: str) -> str:
    if host.runtime.settings.http.listen:
        signature = _sign(token_of(host), f"{purpose}  {expiry}")
    else:
        signature = _sign(_key(host, purpose, expiry), _nonce(host))
    return f"{expiry}.{signature}"


def session_key(request: web.Request) -> dict[str, str]:
    """What a tab needs to make its session anew after a restart. Only a session gets it."""
    host, given = request.app[HOST], _bearer_of(request)
    if host.runtime.settings.http.listen or not _is_valid(host, "session", given):
        return {}
    expiry = given.partition(".")[0]
    return {"expiry": expiry, "key": _key(host, "session", expiry)}


def _key(host: Host, purpose: Purpose, expiry: str) -> str:
    return _sign(token_of(host), f"key {purpose} {host.port_secret} {expiry}")


def _nonce(host: Host) -> str:
    """Public, but unknown until this process runs."""
    return _sign(host.process_secret, "nonce")


def _sign(key: str, message: str) -> str:
    return hmac.digest(key.encode(), message.encode(errors="replace"), "sha256")[:20].hex()


def _same(given: str, right: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), right.encode(errors="replace"))


class RateLimit:
    def __init__(self) -> None:
        self._second = 0
        self._requests: Counter[str] = Counter()

    def spend(self, address: str, allowed: int) -> None:
        if (second := int(time.monotonic())) != self._second:
            self._second = second
            self._requests.clear()
        self._requests[address] += 1
        if self._requests[address] > allowed:
            raise TooFast(f"more than {allowed} requests a second (http.max_rate)")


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
            if has_agent_token(request) and not _is_open(request):
                agent_token.admit_request(request)
            elif not (is_local(request) or is_authorized(request)):
                raise Unauthorized(_HOW_TO_AUTHORIZE)
            if (request.content_length or 0) > MAX_BODY_BYTES:
                raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, request.content_length or 0)
            return await handler(request)
        except ConnectionError:
            return web.Response(status=499)  # The client has left, so nobody reads this.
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
    elif status == 401:
        response.headers["WWW-Authenticate"] = f'Bearer nonce="{_nonce(request.app[HOST])}"'
    return response


def _error(message: str, exit_code: int, status: int) -> web.Response:
    return answer({"error": message.encode(errors="replace").decode(), "exit_code": exit_code}, status)
