"""HTTP to one forge's API. The token goes to that origin and to no other."""

import time
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from loopwarden.errors import BadInput, LoopwardenError, Unreachable
from loopwarden.forges.proxies import BadProxy, proxy_for

T = TypeVar("T")
Query = Mapping[str, str | int]

MOST_BYTES = 16 * 1024 * 1024
_MOST_PAGES = 100
_MOST_REDIRECTS = 5
_MOST_REMEMBERED = 2000
_LONGEST_WAIT = 3600.0
_TIMEOUT = aiohttp.ClientTimeout(total=120, sock_connect=10, sock_read=20)


class ForgeBusy(Unreachable):
    """The forge is down, slow or rate-limiting."""

    def __init__(self, cause: str, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class ForgeRefused(LoopwardenError):
    """The forge answered, and asking again will not change its answer."""

    exit_code = 69

    def __init__(self, cause: str, status: int = 0) -> None:
        super().__init__(cause)
        self.status = status


class _Answer(NamedTuple):
    status: int
    body: bytes
    etag: str | None
    following: Query | None


class _Page(NamedTuple):
    value: Any
    etag: str | None
    following: Query | None


def segment(name: str | int) -> str:
    """A name from a delivery as one piece of a path, from which it cannot break out."""
    if not str(name).strip("."):
        raise BadInput(f"{name!r} names nothing on a forge")
    return quote(str(name), safe="", errors="replace")


class Transport:
    def __init__(
        self, root: str, authorization: str | None, headers: Mapping[str, str] | None = None
    ) -> None:
        self.root = URL(root)
        self._authorization = authorization
        self._headers = {"User-Agent": "loopwarden", "Accept": "application/json", **(headers or {})}
        self._session: aiohttp.ClientSession | None = None
        self._remembered: OrderedDict[tuple[URL, object], _Page] = OrderedDict()
        self._limited_until = 0.0

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()

    async def get(self, path: str, kind: type[T], query: Query | None = None) -> T:
        value: T = (await self._page(self._url(path, query), kind)).value
        return value

    async def pages(self, path: str, kind: type[T], query: Query | None = None) -> AsyncIterator[T]:
        """Only the query of a ``Link`` is used, so that it can lead nowhere else."""
        for _ in range(_MOST_PAGES):
            page = await self._page(self._url(path, query), kind)
            yield page.value
            if page.following is None or page.following == query:
                return
            query = page.following

    async def all(self, path: str, kind: type[list[T]], query: Query | None = None) -> list[T]:
        return [item async for page in self.pages(path, kind, query) for item in page]

    async def send(self, method: str, path: str, body: object = None) -> bytes:
        content = None if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": "application/json"} if content else {}
        return (await self._exchange(method, self._url(path), headers, content)).body

    async def download(self, path: str, accept: str = "*/*", tail: bool = False) -> bytes:
        """A file, which may lie on another host. With ``tail``, the end of one that is too large."""
        return (await self._exchange("GET", self._url(path), {"Accept": accept}, abroad=True, tail=tail)).body

    def _url(self, path: str, query: Query | None = None) -> URL:
        return URL(str(self.root).rstrip("/") + path, encoded=True).with_query(query)

    async def _page(self, url: URL, kind: type[T]) -> _Page:
        known = self._remembered.get((url, kind))
        answer = await self._exchange(
            "GET", url, {"If-None-Match": known.etag} if known and known.etag else {}
        )
        if answer.status == 304 and known:
            # A full last page is unchanged when a page is added after it.
            page = known._replace(following=answer.following or known.following)
        else:
            page = _Page(parse(answer.body, kind), answer.etag, answer.following)
        self._remembered.pop((url, kind), None)
        if page.etag:
            self._remembered[url, kind] = page
            if len(self._remembered) > _MOST_REMEMBERED:
                self._remembered.popitem(last=False)
        return page

    async def _exchange(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        content: bytes | None = None,
        abroad: bool = False,
        tail: bool = False,
    ) -> _Answer:
        if (left := self._limited_until - time.time()) > 0:
            raise self._rate_limited(left)
        self._session = self._session or aiohttp.ClientSession(
            timeout=_TIMEOUT, cookie_jar=aiohttp.DummyCookieJar()
        )
        try:
            for _ in range(_MOST_REDIRECTS):
                sent = {**self._headers, **headers}
                if self._authorization and self._is_home(url):
                    sent["Authorization"] = self._authorization
                async with self._session.request(
                    method, url, headers=sent, data=content, allow_redirects=False, proxy=proxy_for(url)
                ) as response:
                    if response.status not in (301, 302, 303, 307, 308):
                        return await self._read(response, tail)
                    url = self._redirected(url, response.headers.get("Location", ""), abroad)
        except BadProxy as error:
            raise ForgeBusy(f"{url.host} cannot be reached: {error}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            # The error's own text can hold a signed address.
            cause = "did not answer in time" if isinstance(error, TimeoutError) else "cannot be reached"
            raise ForgeBusy(f"{url.host} {cause} ({type(error).__name__})") from None
        raise ForgeRefused(f"{self.root.host} redirects without end")

    def _is_home(self, url: URL) -> bool:
        return (url.scheme, url.host, url.port) == (self.root.scheme, self.root.host, self.root.port)

    def _redirected(self, url: URL, location: str, abroad: bool) -> URL:
        try:
            # As it was sent: a signed address is void once it is quoted anew.
            target = url.join(URL(location, encoded=True))
            if self._is_home(target) or (abroad and target.scheme in ("https", self.root.scheme)):
                return target.with_user(None)
        except ValueError:
            pass
        raise ForgeRefused(f"{url.host} redirects to another origin; is `api_url` right?")

    async def _read(self, response: aiohttp.ClientResponse, tail: bool) -> _Answer:
        if response.status >= 400:
            raise self._failure(response, await response.content.read(4096))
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
        following = dict(URL(link["url"]).query) if link else None
        return _Answer(response.status, b"".join(chunks), response.headers.get("ETag"), following)

    def _failure(self, response: aiohttp.ClientResponse, body: bytes) -> LoopwardenError:
        status, said = response.status, _message_in(body)
        if self._authorization:
            said = said.replace(self._authorization.partition(" ")[2], "[token]")
        asked = _asked_wait(response.headers)
        if status == 429 or (status == 403 and (asked is not None or "rate limit" in said.lower())):
            wait = min(60.0 if asked is None else asked, _LONGEST_WAIT)
            self._limited_until = time.time() + wait
            return self._rate_limited(wait)
        cause = f"{response.url.host} answered {status}{f': {said[:200]}' if said else ''}"
        if status >= 500 or status == 408:
            return ForgeBusy(cause, min(asked or 0, _LONGEST_WAIT))
        return ForgeRefused(cause, status)

    def _rate_limited(self, seconds: float) -> ForgeBusy:
        return ForgeBusy(f"the rate limit of {self.root.host} lasts another {seconds:.0f} s", seconds)


def parse(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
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


def _asked_wait(headers: Mapping[str, str]) -> float | None:
    if (seconds := headers.get("Retry-After", "")).isdecimal():
        return float(seconds)
    for prefix in ("X-RateLimit", "RateLimit"):
        reset = headers.get(f"{prefix}-Reset", "")
        if headers.get(f"{prefix}-Remaining") == "0" and reset.isdecimal():
            return max(1.0, float(reset) - time.time())
    return None
