"""The HTTP client for one forge's API. It sends the token to that origin and to no other."""

import ssl
import time
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from ipaddress import ip_address, ip_network
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote
from urllib.request import getproxies_environment

import aiohttp
import msgspec
from yarl import URL

from loopwarden.errors import BadInput, LoopwardenError, Unreachable
from loopwarden.forges.delivery import decode_json

T = TypeVar("T")
Item = TypeVar("Item")
Query = Mapping[str, str | int]

MOST_BYTES = 16 * 1024 * 1024
_MOST_PAGES = 100
_MOST_REDIRECTS = 5
_MOST_CACHED_PAGES = 2000
_LONGEST_WAIT = 3600.0
_TIMEOUT = aiohttp.ClientTimeout(total=120, sock_connect=10, sock_read=20)


class ForgeBusy(Unreachable):
    """The forge is down, slow or rate-limiting."""

    def __init__(self, cause: str, retry_after: float = 0.0, whole_source: bool = True) -> None:
        super().__init__(cause)
        self.retry_after = retry_after
        self.whole_source = whole_source
        """False if only one installation of an App must wait."""


class ForgeRefused(LoopwardenError):
    """The forge answered, and asking again will not change its answer."""

    exit_code = 69

    def __init__(self, cause: str, status: int = 0, forge_message: str = "") -> None:
        super().__init__(cause)
        self.status = status
        self.forge_message = forge_message


class NoAccess(ForgeRefused):
    """An App's key or installation does not work. Its status is 401, as for a dead token."""

    def __init__(self, cause: str, mend: str) -> None:
        super().__init__(cause, 401)
        self.mend = mend


@dataclass
class Credential:
    """What a request is authorized with. Each credential has its own rate limit."""

    authorization: str | None = field(default=None, repr=False)
    owner: str = ""
    """Who it belongs to, where a source has several credentials."""
    limited_until: float = 0.0


@contextmanager
def suppress_status(*statuses: int) -> Iterator[None]:
    """Suppresses a ``ForgeRefused`` that has one of these HTTP statuses."""
    try:
        yield
    except ForgeRefused as refusal:
        if refusal.status not in statuses:
            raise


class ForgeResponse(NamedTuple):
    status: int
    body: bytes
    etag: str | None
    next_query: Query | None
    headers: Mapping[str, str]


Call = Callable[[Credential], Awaitable[ForgeResponse]]


class _Page(NamedTuple):
    value: Any
    etag: str | None
    next_query: Query | None
    total: int


def segment(name: str | int) -> str:
    """Quotes a name from a delivery as one segment of a path, so that it cannot reach another path."""
    if not str(name).strip("."):
        raise BadInput(f"{name!r} names nothing on a forge")
    return quote(str(name), safe="", errors="replace")


class Transport:
    def __init__(
        self, root: str, authorization: str | None, headers: Mapping[str, str] | None = None
    ) -> None:
        self.root = URL(root)
        self._credential = Credential(authorization)
        self._headers = {"User-Agent": "loopwarden", "Accept": "application/json", **(headers or {})}
        self._session: aiohttp.ClientSession | None = None
        self._cache: OrderedDict[tuple[URL, object], _Page] = OrderedDict()

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()

    async def get(self, path: str, kind: type[T], query: Query | None = None) -> T:
        value: T = (await self._page(self._url(path, query), kind)).value
        return value

    async def pages(self, path: str, kind: type[T], query: Query | None = None) -> AsyncIterator[T]:
        """Only the query of a ``Link`` header is used, so the header cannot lead to another host or path."""
        for _ in range(_MOST_PAGES):
            page = await self._page(self._url(path, query), kind)
            yield page.value
            if page.next_query is None or page.next_query == query:
                return
            query = page.next_query

    async def all(self, path: str, kind: type[list[T]], query: Query | None = None) -> list[T]:
        return [item async for page in self.pages(path, kind, query) for item in page]

    async def all_by_count(
        self, path: str, kind: type[T], items_in: Callable[[T], list[Item]], query: Query
    ) -> list[Item]:
        """Reads a list whose pages have no ``Link``. ``X-Total-Count`` says how many items there are."""
        found: list[Item] = []
        for number in range(1, _MOST_PAGES + 1):
            page = await self._page(self._url(path, {**query, "page": number}), kind)
            found += (items := items_in(page.value))
            if not items or len(found) >= page.total:
                break
        return found

    async def send(self, method: str, path: str, body: object = None) -> bytes:
        content = None if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": "application/json"} if content else {}
        return (await self._request(method, self._url(path), headers, content)).body

    async def download(self, path: str, accept: str = "*/*", tail: bool = False) -> bytes:
        """Fetches a file, which may be on another host. With ``tail``, a file too large is cut to its end."""
        answer = await self._request("GET", self._url(path), {"Accept": accept}, any_origin=True, tail=tail)
        return answer.body

    async def header(self, path: str, name: str) -> str | None:
        return (await self._request("GET", self._url(path), {})).headers.get(name)

    def _url(self, path: str, query: Query | None = None) -> URL:
        return URL(str(self.root).rstrip("/") + path, encoded=True).with_query(query)

    async def _page(self, url: URL, kind: type[T]) -> _Page:
        cached = self._cache.get((url, kind))
        headers = {"If-None-Match": cached.etag} if cached and cached.etag else {}
        answer = await self._request("GET", url, headers)
        if answer.status == 304 and cached:
            # A full last page keeps its ETag when a page is added after it, so the new link wins.
            page = cached._replace(next_query=answer.next_query or cached.next_query)
        else:
            count = answer.headers.get("X-Total-Count", "")
            total = int(count[:9]) if count.isdecimal() else 0
            page = _Page(parse(answer.body, kind), answer.etag, answer.next_query, total)
        self._cache.pop((url, kind), None)
        if page.etag:
            self._cache[url, kind] = page
            if len(self._cache) > _MOST_CACHED_PAGES:
                self._cache.popitem(last=False)
        return page

    async def _request(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        content: bytes | None = None,
        any_origin: bool = False,
        tail: bool = False,
    ) -> ForgeResponse:
        return await self._authorized(
            url,
            lambda credential: self._exchange(credential, method, url, headers, content, any_origin, tail),
        )

    async def _authorized(self, url: URL, call: Call) -> ForgeResponse:
        """Makes the call with the credential that suits the URL. A GitHub App has several."""
        return await call(self._credential)

    async def _exchange(
        self,
        credential: Credential,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        content: bytes | None,
        any_origin: bool,
        tail: bool,
    ) -> ForgeResponse:
        if (left := credential.limited_until - time.time()) > 0:
            raise self._rate_limited(credential, left)
        self._session = self._session or open_session(_TIMEOUT)
        try:
            for _ in range(_MOST_REDIRECTS):
                sent = {**self._headers, **headers}
                if credential.authorization and self._is_own_origin(url):
                    sent["Authorization"] = credential.authorization
                async with self._session.request(
                    method, url, headers=sent, data=content, allow_redirects=False, proxy=proxy_for(url)
                ) as response:
                    if response.status >= 400:
                        raise self._failure(credential, response, await response.content.read(4096))
                    if response.status not in (301, 302, 303, 307, 308):
                        return await self._read(response, tail)
                    url = self._redirected(url, response.headers.get("Location", ""), any_origin)
        except BadProxy as error:
            raise ForgeBusy(f"{url.host} cannot be reached: {error}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            # The error's own text can hold a signed URL, so it is left out.
            cause = "did not answer in time" if isinstance(error, TimeoutError) else "cannot be reached"
            raise ForgeBusy(f"{url.host} {cause} ({type(error).__name__})") from None
        raise ForgeRefused(f"{self.root.host} redirects without end")

    def _is_own_origin(self, url: URL) -> bool:
        return (url.scheme, url.host, url.port) == (self.root.scheme, self.root.host, self.root.port)

    def _redirected(self, url: URL, location: str, any_origin: bool) -> URL:
        try:
            # The URL is used exactly as sent, since quoting it again would break its signature.
            target = url.join(URL(location, encoded=True))
            if self._is_own_origin(target) or (any_origin and target.scheme in ("https", self.root.scheme)):
                return target.with_user(None)
        except ValueError:
            pass
        raise ForgeRefused(f"{url.host} redirects to another origin; is `api_url` right?")

    async def _read(self, response: aiohttp.ClientResponse, tail: bool) -> ForgeResponse:
        chunks: deque[bytes] = deque()
        size = 0
        while chunk := await response.content.readany():
            chunks.append(chunk)
            size += len(chunk)
            while size > MOST_BYTES:
                if not tail:
                    raise ForgeRefused(f"the answer is larger than {MOST_BYTES // 2**20} MB")
                size -= len(chunks.popleft())
        link = response.links.get("next")
        next_query = dict(URL(link["url"]).query) if link else None
        headers = response.headers
        return ForgeResponse(response.status, b"".join(chunks), headers.get("ETag"), next_query, headers)

    def _failure(
        self, credential: Credential, response: aiohttp.ClientResponse, body: bytes
    ) -> LoopwardenError:
        status, message = response.status, _message_in(body)
        if sent := response.request_info.headers.get("Authorization", credential.authorization):
            message = message.replace(sent.partition(" ")[2], "[token]")
        retry_after = _retry_after(response.headers)
        if status == 429 or (status == 403 and (retry_after is not None or "rate limit" in message.lower())):
            wait = min(60.0 if retry_after is None else retry_after, _LONGEST_WAIT)
            credential.limited_until = time.time() + wait
            return self._rate_limited(credential, wait)
        cause = f"{response.url.host} answered {status}{f': {message[:200]}' if message else ''}"
        if status >= 500 or status == 408:
            return ForgeBusy(cause, min(retry_after or 0, _LONGEST_WAIT))
        if status == 403 and (permissions := response.headers.get("X-Accepted-GitHub-Permissions")):
            cause += f" (the call needs the permission {permissions[:200]})"
        elif status in (401, 403, 404) and not sent:
            # A forge answers 404 for a private repository, as if the address were wrong.
            cause += " (no token was given, and a private repository or a log needs one)"
        return ForgeRefused(cause, status, message)

    def _rate_limited(self, credential: Credential, seconds: float) -> ForgeBusy:
        limit = f"the rate limit of {self.root.host}{credential.owner and f' for {credential.owner}'}"
        return ForgeBusy(f"{limit} lasts another {seconds:.0f} s", seconds, whole_source=not credential.owner)


def parse(body: bytes, kind: type[T]) -> T:
    try:
        return decode_json(body, kind)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise ForgeRefused(
            f"the answer is not what the provider documents ({error}); is `api_url` right?"
        ) from None


def _message_in(body: bytes) -> str:
    try:
        fields = parse(body, dict[str, object])
    except ForgeRefused:
        return ""
    return " ".join(str(fields.get("message") or fields.get("error") or "").split())


def _retry_after(headers: Mapping[str, str]) -> float | None:
    if (seconds := headers.get("Retry-After", "")).isdecimal():
        return float(seconds)
    for prefix in ("X-RateLimit", "RateLimit"):
        reset = headers.get(f"{prefix}-Reset", "")
        if headers.get(f"{prefix}-Remaining") == "0" and reset.isdecimal():
            return max(1.0, float(reset) - time.time())
    return None


class BadProxy(Exception):
    """The proxy variable is malformed. The message never quotes it, since it can hold a password."""


@cache
def _trusted_certificates() -> ssl.SSLContext:
    return ssl.create_default_context()


def open_session(
    timeout: aiohttp.ClientTimeout, headers: Mapping[str, str] | None = None
) -> aiohttp.ClientSession:
    """Every call out needs a session from here: in a daemon, aiohttp's own default trusts nobody."""
    connector, jar = aiohttp.TCPConnector(ssl=_trusted_certificates()), aiohttp.DummyCookieJar()
    return aiohttp.ClientSession(connector=connector, cookie_jar=jar, timeout=timeout, headers=headers)


def proxy_for(url: URL) -> URL | None:
    """Returns the proxy that the environment names for a URL.

    aiohttp's ``trust_env`` would also send a password from ``~/.netrc``, or refuse our ``Authorization``.
    """
    proxies = getproxies_environment()
    host = (url.host or "").rstrip(".")
    exempt = proxies.get("no", "").lower().replace(",", " ").split()
    if url.scheme not in proxies or _is_local(host) or any(_covers(each, host, url.port) for each in exempt):
        return None
    address = proxies[url.scheme].strip()
    with suppress(ValueError):
        proxy = URL(address if "://" in address else f"http://{address}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    raise BadProxy(f"{url.scheme.upper()}_PROXY is not an http:// or https:// address")


def _is_local(host: str) -> bool:
    """A local host is never proxied, since the proxy would take it for its own machine."""
    with suppress(ValueError):
        address = ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host.rpartition(".")[2] == "localhost"


def _covers(entry: str, host: str, port: int | None) -> bool:
    """An entry of ``NO_PROXY`` is ``*``, a domain, an address or a network."""
    name = entry.removesuffix(f":{port}").strip("[]").lstrip("*.")
    with suppress(ValueError):
        return ip_address(host) in ip_network(name, strict=False)
    return entry == "*" or f".{host}".endswith(f".{name}")
