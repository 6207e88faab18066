"""Who may use the routes over TCP, and how fast.

A browser never holds the token. A link carries a short-lived *ticket*, which the page trades for a
*session*; both are a time of expiry, signed with the token. The page sends its session in the same header
as any program, and there is no cookie: a browser would send one to every port of the host, and along
with requests that other sites' pages make.
"""

import hmac
import time
from collections import Counter
from typing import Literal

from aiohttp import web

from loopwarden.errors import BadInput, Unreachable
from loopwarden.web.context import HOST, Host

Purpose = Literal["ticket", "session"]
LIFETIMES: dict[Purpose, int] = {"ticket": 15 * 60, "session": 30 * 86400}
SIGN_IN_PATH = "/v1/dashboard/session"

# The dashboard's own files hold no data: they are the form that asks for the token.
_OPEN_PATHS = ("/healthz", "/readyz", "/")
_OPEN_PREFIXES = ("/webhooks/", "/dashboard/")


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
    return request.path in _OPEN_PATHS or request.path.startswith(_OPEN_PREFIXES) or is_signed_in(request)


def is_signed_in(request: web.Request) -> bool:
    host = request.app[HOST]
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not (token := token_of(host)):
        return False
    # A ticket opens nothing but a session, and a session cannot prolong itself.
    purpose: Purpose = "ticket" if request.path == SIGN_IN_PATH else "session"
    return _same(given, token) or _is_valid(host, purpose, given)


def authorize(request: web.Request) -> None:
    if not is_authorized(request):
        raise Unauthorized(
            "send `Authorization: Bearer TOKEN`, with `http.token` or the state folder's `token`"
        )


def _is_valid(host: Host, purpose: Purpose, given: str) -> bool:
    expiry = given.partition(".")[0]
    return _same(given, _signed(host, purpose, expiry)) and time.time() < int(expiry)


def _signed(host: Host, purpose: Purpose, expiry: str) -> str:
    # A port opened on request may be another program's after a restart, and so may what was sent to it.
    life = "" if host.runtime.settings.http.listen else host.life
    message = f"{purpose} {life} {expiry}".encode(errors="replace")
    return f"{expiry}.{hmac.digest(token_of(host).encode(), message, 'sha256')[:20].hex()}"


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
