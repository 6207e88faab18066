"""Who may use the routes over TCP, and how fast."""

import hmac
import time
from collections import Counter

from aiohttp import web

from loopwarden.errors import BadInput, Unreachable
from loopwarden.web.context import HOST, Host

_OPEN_PATHS = ("/healthz", "/readyz")
_OPEN_PREFIXES = ("/webhooks/",)


class Unauthorized(BadInput):
    pass


class TooFast(Unreachable):
    pass


def token_of(host: Host) -> str:
    configured = host.runtime.settings.http.token
    return configured.get_secret_value() if configured else host.token


def authorize(request: web.Request) -> None:
    if request.path in _OPEN_PATHS or request.path.startswith(_OPEN_PREFIXES):
        return
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    token = token_of(request.app[HOST])
    matches = hmac.compare_digest(given.encode(errors="replace"), token.encode())
    if not (token and matches and scheme.lower() == "bearer"):
        raise Unauthorized(
            "send `Authorization: Bearer TOKEN`, with `http.token` or the state folder's `token`"
        )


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
