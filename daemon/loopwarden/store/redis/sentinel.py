"""Asks Redis Sentinel which server is the primary, and keeps asking."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

Address = tuple[str, int]

_ASK_EVERY_SECONDS = 1.0
_ANSWER_SECONDS = 1.0


class Discovery:
    """The library's own pool asks only when a connection breaks. But a replaced primary that is still up goes
    on taking writes for some seconds, which are then thrown away, so this asks every second.
    """

    def __init__(self, service: str, sentinels: Sequence[Address], options: Mapping[str, Any]) -> None:
        """``options`` are those of a connection to a Sentinel: its credentials and TLS."""
        self.service = service
        self.password: str | None = options.get("password")
        limits = {"socket_timeout": _ANSWER_SECONDS, "socket_connect_timeout": _ANSWER_SECONDS}
        self._sentinel = Sentinel(
            sentinels, sentinel_kwargs={**options, **limits, "retry": Retry(NoBackoff(), 0), "protocol": 2}
        )
        self._addresses = sentinels
        self._clients = list(self._sentinel.sentinels)
        self._primary: Address | None = None
        self._answered = asyncio.Event()
        self._asking: asyncio.Task[None] | None = None

    async def primary(self) -> Address:
        """The last one that was named, so that Redis stays usable while no Sentinel answers."""
        self._asking = self._asking or asyncio.create_task(self._keep_asking())
        await self._answered.wait()
        if self._primary is None:
            reasons = await asyncio.gather(*map(self._why_not, self._clients))
            each = (
                f"{host}:{port}: {why}" for (host, port), why in zip(self._addresses, reasons, strict=True)
            )
            raise ConnectionError(f"no Sentinel names its primary ({'; '.join(each)})")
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

    async def _why_not(self, client: Any) -> str:
        """The library's own message runs to several hundred characters for each Sentinel."""
        try:
            watched = await client.sentinel_masters()
        except (RedisError, OSError) as error:
            return str(error)
        if self.service in watched:
            return "the primary was down"
        return f"it watches only {', '.join(sorted(watched))}" if watched else "it watches nothing"
