"""Commands to Redis, each sent once, with every failure turned into StoreDown.

This uses redis-py's connections but not its client, which packs arguments in Python (several times the
cost of everything else in a large commit), and whose replies and retries vary with its version.
Nor does its pool lend them out: that costs nearly as much as a small command.
"""

import asyncio
import hashlib
import os
import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import hiredis
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError, RedisError, ResponseError

from loopwarden.errors import BadSettings
from loopwarden.store.protocol import StoreDown

Argument = str | bytes | int | float
Command = tuple[Argument, ...]

_CONNECT_SECONDS = 2.0
_ANSWER_SECONDS = 5.0
_CONNECTIONS = 128
_SLOWEST_BYTES_A_SECOND = 1_000_000


class Refused(StoreDown):
    """Redis answered with an error."""

    def __init__(self, message: str, error: ResponseError) -> None:
        super().__init__(message)
        self.code = "NOSCRIPT" if isinstance(error, NoScriptError) else str(error).partition(" ")[0]


class Link:
    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self._connections: list[AbstractConnection] = []
        self._idle: list[AbstractConnection] = []
        self._room = asyncio.Semaphore(_CONNECTIONS)
        options = pool.connection_kwargs
        self._secrets = [options[name] for name in ("password", "ssl_password") if options.get(name)]
        address = options.get("path") or f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"
        self.name = f"Redis at {address}"

    async def close(self) -> None:
        # One that fails to close is as closed as it can be.
        await asyncio.gather(*(each.disconnect() for each in self._connections), return_exceptions=True)

    async def call(self, *command: Argument, block: float = 0) -> Any:
        """``block`` is how long the command may keep the server silent on purpose."""
        return (await self.pipeline([command], block))[0]

    async def script(
        self, name: str, keys: Sequence[str], arguments: Sequence[Argument] = (), block: float = 0
    ) -> Any:
        source, digest = _script(name)
        try:
            return await self.call("EVALSHA", digest, len(keys), *keys, *arguments, block=block)
        except Refused as refusal:
            if refusal.code != "NOSCRIPT":
                raise
        return await self.call("EVAL", source, len(keys), *keys, *arguments, block=block)

    async def pipeline(self, commands: Sequence[Command], block: float = 0) -> list[Any]:
        request = b"".join(map(hiredis.pack_command, commands))  # type: ignore[arg-type]
        limit = _ANSWER_SECONDS + block + len(request) / _SLOWEST_BYTES_A_SECOND
        # The library's errors are not chained: a server can quote the password in one.
        try:
            async with asyncio.timeout(limit), self._room:
                return await self._exchange(request, len(commands))
        except TimeoutError:
            raise StoreDown(f"{self.name} did not answer in {limit:.0f} s") from None
        except ResponseError as error:
            raise Refused(f"{self.name} refused: {self._cause(error)}", error) from None
        except (RedisError, OSError) as error:
            raise StoreDown(f"{self.name} cannot be used: {self._cause(error)}") from None

    async def _exchange(self, request: bytes, replies: int) -> list[Any]:
        connection = self._idle.pop() if self._idle else self._new_connection()
        try:
            await self._pool.ensure_connection(connection)
            await connection.send_packed_command(request)
            return [await connection.read_response() for _ in range(replies)]
        except BaseException:
            # Replies may be left unread; and after a failover, only a new connection finds the primary.
            await connection.disconnect(nowait=True)
            raise
        finally:
            self._idle.append(connection)

    def _new_connection(self) -> AbstractConnection:
        self._connections.append(self._pool.make_connection())  # type: ignore[no-untyped-call]
        return self._connections[-1]

    def _cause(self, error: Exception) -> str:
        cause = re.sub(r" script: [0-9a-f]{40}.*", "", str(error)) or type(error).__name__
        for secret in self._secrets:
            cause = cause.replace(secret, "***")
        return cause


def connect(url: str) -> Link:
    """Checks the URL. The first connection is made by the first command."""
    options: dict[str, Any] = {"socket_connect_timeout": _CONNECT_SECONDS, **_parse(url)}
    # Whatever the URL asks for: a command that the library sent again could be applied twice.
    options.update(
        retry=Retry(NoBackoff(), 0),
        protocol=2,
        decode_responses=False,
        socket_timeout=None,
    )
    for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        if name in options and not os.access(options[name], os.R_OK):
            raise BadSettings(f"redis.url: the file that `{name}` names is missing, or may not be read")
    if "path" not in options:
        options.setdefault("socket_keepalive", True)
    try:
        pool = ConnectionPool(**options)
        pool.make_connection()  # type: ignore[no-untyped-call]
    except (TypeError, ValueError, RedisError):
        raise BadSettings(
            "redis.url has an option, after the '?', that is unknown or has a bad value"
        ) from None
    return Link(pool)


def _parse(url: str) -> dict[str, Any]:
    """No message quotes the URL: in a malformed one, any part may be a piece of the password."""
    try:
        parts = urlsplit(url)
        if parts.path if parts.scheme == "unix" else _is_tcp_address(url):
            return dict(parse_url(url))
    except ValueError:
        pass
    raise BadSettings(
        "redis.url must look like redis://[USER:PASSWORD@]HOST[:PORT][/DB], rediss://... for TLS, or"
        " unix://PATH. Percent-encode any / ? # or @ in the password."
    )


def _is_tcp_address(url: str) -> bool:
    """The library would take the start of a password with a / ? or # in it for the host and port."""
    parts = urlsplit(url)
    whole = not parts.fragment and ("@" in parts.netloc or "@" not in url)
    return bool(whole and parts.hostname and re.fullmatch(r"/?|/\d+/?", parts.path))


@cache
def _script(name: str) -> tuple[bytes, str]:
    source = files(__package__).joinpath("lua", f"{name}.lua").read_bytes()
    return source, hashlib.sha1(source, usedforsecurity=False).hexdigest()
