"""POSTs each message as JSON, signed as Standard Webhooks describes."""

import os
import ssl
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from urllib.parse import urlsplit

import aiohttp
from pydantic import SecretStr
from yarl import URL

from loopwarden.forges.transport import BadProxy, open_session, proxy_for
from loopwarden.settings.sinks import WebhookSinkSettings, signing_key
from loopwarden.sinks import Message, NotDelivered, Sink, as_json, id_of

_UNAVAILABLE = {429, 502, 503, 504}
_REFUSED_FOR_GOOD = {400, 410, 413, 415, 422}


class WebhookSink(Sink[WebhookSinkSettings]):
    @cached_property
    def _endpoint(self) -> "HttpEndpoint":
        return HttpEndpoint(self.settings.url)

    async def send(self, message: Message) -> None:
        body, message_id, now = as_json(message), id_of(message), datetime.now(UTC)
        headers = {
            "Content-Type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
        }
        if self.settings.secret is not None:
            from standardwebhooks import Webhook

            signer = Webhook(signing_key(self.settings.secret))
            headers["webhook-signature"] = signer.sign(message_id, now, body.decode())
        await self._endpoint.call("POST", body, headers)

    async def close(self) -> None:
        await self._endpoint.close()


class HttpEndpoint:
    """A URL to call. The URL may itself be a secret, so an error names only its host."""

    def __init__(self, url: SecretStr) -> None:
        self._url = url.get_secret_value()
        self._host = urlsplit(self._url).hostname
        self._session: aiohttp.ClientSession | None = None

    async def call(self, method: str, body: bytes | None = None, headers: Mapping[str, str] = {}) -> None:
        """Raises NotDelivered unless the answer is 2xx. The caller sets the time limit."""
        self._session = self._session or open_session(aiohttp.ClientTimeout(), {"User-Agent": "loopwarden"})
        try:
            proxy = proxy_for(URL(self._url))
            # A redirect would turn the POST into a GET that seems to succeed.
            async with self._session.request(
                method, self._url, data=body, headers=headers, allow_redirects=False, proxy=proxy
            ) as response:
                status = response.status
                retry_after = parse_retry_after(response.headers.get("Retry-After"), time.time())
        except (aiohttp.ClientError, OSError, ValueError, BadProxy) as error:
            raise NotDelivered(f"cannot reach {self._host}: {_cause(error)}", retry_after=0) from None
        if not 200 <= status < 300:
            hint = ", a redirect; set the address that it leads to" if 300 <= status < 400 else ""
            if retry_after is None and status in _UNAVAILABLE:
                retry_after = 0
            final = retry_after is None and status in _REFUSED_FOR_GOOD
            raise NotDelivered(f"{self._host} answered {status}{hint}", retry_after, final)

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()
            self._session = None


def parse_retry_after(header: str | None, now: float) -> float | None:
    """The seconds to wait. The header holds either a number of seconds or a date."""
    try:
        if date := parsedate_tz(header):
            return max(mktime_tz(date) - now, 0)
        return float(max(int(header or ""), 0))
    except (ValueError, OverflowError):
        return None


def _cause(error: Exception) -> str:
    """Describes the error in our own words, because aiohttp's messages can quote the URL."""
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
