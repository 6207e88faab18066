"""HTTP requests to an address that may itself be a secret."""

import os
import ssl
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from urllib.parse import urlsplit

import aiohttp
from pydantic import SecretStr
from yarl import URL

from loopwarden.forges.proxies import BadProxy, proxy_for
from loopwarden.sinks.protocol import NotDelivered

_UNAVAILABLE = {429, 502, 503, 504}
_REFUSED_FOR_GOOD = {400, 410, 413, 415, 422}


class Address:
    def __init__(self, url: SecretStr) -> None:
        self._url = url.get_secret_value()
        self._host = urlsplit(self._url).hostname
        self._session: aiohttp.ClientSession | None = None

    async def call(self, method: str, body: bytes | None = None, headers: Mapping[str, str] = {}) -> None:
        """Raises NotDelivered unless the answer is 2xx. The caller sets the time limit."""
        self._session = self._session or aiohttp.ClientSession(
            headers={"User-Agent": "loopwarden"},
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        try:
            proxy = proxy_for(URL(self._url))
            # A redirect would turn the POST into a GET that seems to succeed.
            async with self._session.request(
                method, self._url, data=body, headers=headers, allow_redirects=False, proxy=proxy
            ) as response:
                status, asked = (
                    response.status,
                    seconds_asked(response.headers.get("Retry-After"), time.time()),
                )
        except (aiohttp.ClientError, OSError, ValueError, BadProxy) as error:
            raise NotDelivered(f"cannot reach {self._host}: {_cause(error)}", retry_after=0) from None
        if not 200 <= status < 300:
            hint = ", a redirect; set the address that it leads to" if 300 <= status < 400 else ""
            if asked is None and status in _UNAVAILABLE:
                asked = 0
            final = asked is None and status in _REFUSED_FOR_GOOD
            raise NotDelivered(f"{self._host} answered {status}{hint}", asked, final)

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()
            self._session = None


def seconds_asked(retry_after: str | None, now: float) -> float | None:
    """The header is a number of seconds or a date."""
    try:
        if date := parsedate_tz(retry_after):
            return max(mktime_tz(date) - now, 0)
        return float(max(int(retry_after or ""), 0))
    except (ValueError, OverflowError):
        return None


def _cause(error: Exception) -> str:
    """aiohttp's own messages can quote the address."""
    if isinstance(error, BadProxy):
        return str(error)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return "the proxy cannot be reached"
    if isinstance(error, ssl.SSLError):
        return "its TLS certificate or handshake is not valid"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the name is not found"
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return "it closed the connection"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return type(error).__name__
