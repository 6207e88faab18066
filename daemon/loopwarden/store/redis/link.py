"""Sends commands to the primary Redis, each at most once, and turns every failure into StoreDown.

This uses redis-py's connections, but not its client or its pool. The client packs arguments in Python, which
dominates the cost of a large commit, and its replies and retries vary with its version. Borrowing from the
pool costs nearly as much as a small command.
"""

import asyncio
import hashlib
import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import unquote, urlsplit

import hiredis
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection, Connection, parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError, Sentinel
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError, OutOfMemoryError, ReadOnlyError, RedisError, ResponseError

from loopwarden.errors import BadSettings
from loopwarden.store.opening import Failover
from loopwarden.store.protocol import StoreDown

Address = tuple[str, int]
Argument = str | bytes | int | float
Command = tuple[Argument, ...]

_ASK_EVERY_SECONDS = 1.0
_SENTINEL_SECONDS = 1.0
_CONNECT_SECONDS = 2.0
_ANSWER_SECONDS = 5.0
_REPLICA_SECONDS = 2.0
# A NAT or a firewall forgets a connection that has been idle for some minutes, and tells neither end.
_LONGEST_IDLE_SECONDS = 60.0
_CONNECTIONS = 128
_SLOWEST_BYTES_A_SECOND = 1_000_000
_MENDS: dict[type[Exception], str] = {
    OutOfMemoryError: "Raise Redis's `maxmemory`, or lower `[retention]`.",
    ReadOnlyError: "Point `redis.url` at the primary, or set `redis.sentinels`.",
    MasterNotFoundError: "Start the Sentinels, or correct `redis.sentinels` and the name in `redis.url`.",
}


class PrimaryFinder:
    """Asks the Sentinels every second which server is the primary.

    redis-py's own pool asks only when a connection breaks. But a replaced primary that is still up accepts
    writes for some more seconds, and those are then thrown away.
    """

    def __init__(self, service: str, sentinels: Sequence[Address], options: Mapping[str, Any]) -> None:
        """``options`` holds the credentials and the TLS settings for the Sentinels."""
        self.service = service
        self.password: str | None = options.get("password")
        limits = {"socket_timeout": _SENTINEL_SECONDS, "socket_connect_timeout": _SENTINEL_SECONDS}
        self._sentinel = Sentinel(
            sentinels, sentinel_kwargs={**options, **limits, "retry": Retry(NoBackoff(), 0), "protocol": 2}
        )
        self._addresses = sentinels
        self._clients = list(self._sentinel.sentinels)
        self._primary: Address | None = None
        self._answered = asyncio.Event()
        self._asking: asyncio.Task[None] | None = None

    async def primary(self) -> Address:
        """Returns the primary that was last named, so that Redis stays usable while no Sentinel answers."""
        self._asking = self._asking or asyncio.create_task(self._keep_asking())
        await self._answered.wait()
        if self._primary is None:
            reasons = await asyncio.gather(*map(self._why_no_primary, self._clients))
            each = (
                f"{host}:{port}: {why}" for (host, port), why in zip(self._addresses, reasons, strict=True)
            )
            raise MasterNotFoundError(f"no Sentinel names its primary ({'; '.join(each)})")
        return self._primary

    async def close(self) -> None:
        if self._asking is not None:
            self._asking.cancel()
            await asyncio.wait([self._asking])
        await asyncio.gather(*(client.aclose() for client in self._clients), return_exceptions=True)

    async def _keep_asking(self) -> None:
        while True:
            with suppress(RedisError, OSError):
                self._primary = await self._sentinel.discover_master(self.service)
            self._answered.set()
            await asyncio.sleep(_ASK_EVERY_SECONDS)

    async def _why_no_primary(self, client: Any) -> str:
        """Explains in a few words. redis-py's own message has several hundred characters a Sentinel."""
        try:
            watched = await client.sentinel_masters()
        except (RedisError, OSError) as error:
            return str(error)
        if self.service in watched:
            return "the primary was down"
        return f"it watches only {', '.join(sorted(watched))}" if watched else "it watches nothing"


class RedisRefused(StoreDown):
    """Redis answered with an error."""

    def __init__(self, message: str, error: ResponseError) -> None:
        super().__init__(message, mend=_MENDS.get(type(error), ""))
        self.code = "NOSCRIPT" if isinstance(error, NoScriptError) else str(error).partition(" ")[0]


class RedisConnection:
    def __init__(self, pool: ConnectionPool, finder: PrimaryFinder | None = None, replicas: int = 0) -> None:
        """``replicas`` is how many must confirm a ``replicated`` write."""
        self._pool = pool
        self._finder = finder
        self._replicas = replicas
        self._connections: list[AbstractConnection] = []
        self._idle: list[tuple[AbstractConnection, float]] = []
        """The idle connections, each with the time of its last use."""
        self._last_failure = float("-inf")
        self._free_connections = asyncio.Semaphore(_CONNECTIONS)
        options = pool.connection_kwargs
        secrets = [options.get("password"), options.get("ssl_password"), finder and finder.password]
        self._secrets = [secret for secret in secrets if secret]
        address = options.get("path") or f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"
        self.name = f"The Redis service {finder.service!r}" if finder else f"Redis at {address}"

    async def close(self) -> None:
        if self._finder:
            await self._finder.close()
        await asyncio.gather(*(each.disconnect() for each in self._connections), return_exceptions=True)

    async def call(self, *command: Argument, block: float = 0, replicated: bool = False) -> Any:
        """``block`` is how long the command may keep the server silent on purpose.

        A ``replicated`` write fails unless enough replicas confirm it, although the primary has applied it.
        """
        if not (replicated and self._replicas):
            return (await self.pipeline([command], block))[0]
        wait = ("WAIT", self._replicas, round(_REPLICA_SECONDS * 1000))
        reply, confirmed = await self.pipeline([command, wait], block + _REPLICA_SECONDS)
        if confirmed < self._replicas:
            raise StoreDown(
                f"{self.name} is short of replicas: {confirmed} confirmed a write in {_REPLICA_SECONDS:g} s,"
                f" and `redis.wait_replicas` asks for {self._replicas}",
                mend="Bring the replicas back, or lower `redis.wait_replicas`.",
            )
        return reply

    async def script(
        self,
        name: str,
        keys: Sequence[str],
        arguments: Sequence[Argument] = (),
        block: float = 0,
        replicated: bool = False,
    ) -> Any:
        source, digest = _script(name)
        rest = (len(keys), *keys, *arguments)
        try:
            return await self.call("EVALSHA", digest, *rest, block=block, replicated=replicated)
        except RedisRefused as refusal:
            if refusal.code != "NOSCRIPT":
                raise
        return await self.call("EVAL", source, *rest, block=block, replicated=replicated)

    async def pipeline(self, commands: Sequence[Command], block: float = 0) -> list[Any]:
        request = b"".join(map(hiredis.pack_command, commands))  # type: ignore[arg-type]
        limit = _ANSWER_SECONDS + block + len(request) / _SLOWEST_BYTES_A_SECOND
        # redis-py's errors are not chained, because a server can quote the password in them.
        try:
            async with asyncio.timeout(limit), self._free_connections:
                return await self._exchange(request, len(commands))
        except TimeoutError:
            self._last_failure = time.monotonic()
            raise StoreDown(f"{self.name} did not answer in {limit:.0f} s") from None
        except ResponseError as error:
            if isinstance(error, ReadOnlyError):
                self._last_failure = time.monotonic()
            raise RedisRefused(f"{self.name} refused: {self._cause(error)}", error) from None
        except (RedisError, OSError) as error:
            self._last_failure = time.monotonic()
            mend = _MENDS.get(type(error), "")
            raise StoreDown(f"{self.name} cannot be used: {self._cause(error)}", mend=mend) from None

    async def _exchange(self, request: bytes, replies: int) -> list[Any]:
        primary = await self._finder.primary() if self._finder else None
        connection, used = self._idle.pop() if self._idle else (self._new_connection(), 0.0)
        try:
            # Whatever broke one connection has probably broken all that were idle at the time.
            if used <= max(self._last_failure, time.monotonic() - _LONGEST_IDLE_SECONDS):
                await connection.disconnect(nowait=True)
            if (
                primary
                and isinstance(connection, Connection)
                and (connection.host, connection.port) != primary
            ):
                await connection.disconnect(nowait=True)
                connection.host, connection.port = primary
            await self._pool.ensure_connection(connection)
            await connection.send_packed_command(request)
            return [await connection.read_response() for _ in range(replies)]
        except BaseException:
            # Replies may be left unread; and after a failover, only a new connection finds the primary.
            await connection.disconnect(nowait=True)
            raise
        finally:
            self._idle.append((connection, time.monotonic()))

    def _new_connection(self) -> AbstractConnection:
        self._connections.append(self._pool.make_connection())  # type: ignore[no-untyped-call]
        return self._connections[-1]

    def _cause(self, error: Exception) -> str:
        cause = re.sub(r" script: [0-9a-f]{40}.*", "", str(error)) or type(error).__name__
        for secret in self._secrets:
            cause = cause.replace(secret, "***")
        return cause


def connect(url: str, failover: Failover | None = None) -> RedisConnection:
    """Checks the URL. The first connection is made by the first command."""
    failover = failover or Failover()
    options: dict[str, Any] = {"socket_connect_timeout": _CONNECT_SECONDS, **_parse(url)}
    # These override the URL. In particular, a command that redis-py sent again could be applied twice.
    options.update(retry=Retry(NoBackoff(), 0), protocol=2, decode_responses=False, socket_timeout=None)
    for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        if name in options and not os.access(options[name], os.R_OK):
            raise BadSettings(f"redis.url: the file that `{name}` names is missing, or may not be read")
    if "path" not in options:
        options.setdefault("socket_keepalive", True)
    try:
        pool = ConnectionPool(**options)
        pool.make_connection()  # type: ignore[no-untyped-call]
        finder = _primary_finder(url, options, failover) if failover.sentinels else None
    except (TypeError, ValueError, RedisError):
        raise BadSettings(
            "redis.url has an option, after the '?', that is unknown or has a bad value"
        ) from None
    return RedisConnection(pool, finder, failover.wait_replicas)


def _primary_finder(url: str, options: dict[str, Any], failover: Failover) -> PrimaryFinder:
    """The URL's host is the case-sensitive name of the service. Its TLS options apply to Sentinels too."""
    service = unquote(re.sub(r":\d*$", "", urlsplit(url).netloc.rpartition("@")[2]))
    tls = {name: value for name, value in options.items() if name.startswith("ssl_")}
    credentials = {"username": failover.sentinel_username, "password": failover.sentinel_password}
    return PrimaryFinder(service, failover.sentinels, {"ssl": url.startswith("rediss:")} | tls | credentials)


def _parse(url: str) -> dict[str, Any]:
    """No message quotes the URL: in a malformed one, any part may be a piece of the password."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.path if parts.scheme == "unix" else _is_tcp_address(url):
            return dict(parse_url(url))
    raise BadSettings(
        "redis.url must look like redis://[USER:PASSWORD@]HOST[:PORT][/DB], rediss://... for TLS, or"
        " unix://PATH. Percent-encode any / ? # or @ in the password."
    )


def _is_tcp_address(url: str) -> bool:
    """redis-py would take the start of a password with a / ? or # in it for the host and port."""
    parts = urlsplit(url)
    whole = not parts.fragment and ("@" in parts.netloc or "@" not in url)
    return bool(whole and parts.hostname and re.fullmatch(r"/?|/\d+/?", parts.path))


@cache
def _script(name: str) -> tuple[bytes, str]:
    source = files(__package__).joinpath("lua", f"{name}.lua").read_bytes()
    return source, hashlib.sha1(source, usedforsecurity=False).hexdigest()
