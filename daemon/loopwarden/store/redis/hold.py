"""Keeping commits waiting while an export or an import works. A hold whose holder dies runs out."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any
from uuid import uuid4

from loopwarden.store.protocol import StoreDown
from loopwarden.store.redis.keys import Keys, starting_with
from loopwarden.store.redis.link import Argument, Command, RedisConnection

_MILLISECONDS = 4000


class Hold:
    """Renewed after every command, so a reply that is returned was made while no commit could run."""

    def __init__(self, link: RedisConnection, keys: Keys) -> None:
        self._link = link
        self._keys = keys
        self.holder = uuid4().hex
        self.number = 0

    async def take(self) -> None:
        if (number := await self._ask(renewing=False)) is None:
            raise StoreDown(f"{self._link.name} is held by another export or import. Try again shortly.")
        self.number = number

    async def call(self, *command: Argument) -> Any:
        return (await self.pipeline([command]))[0]

    async def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        replies = await self._link.pipeline(commands) if commands else []
        if await self._ask(renewing=True) is None:
            raise self.lost()
        return replies

    def lost(self) -> StoreDown:
        return StoreDown(f"The hold on {self._link.name} ran out before the work was done. Try again.")

    async def _ask(self, *, renewing: bool) -> Any:
        keys = [self._keys.hold, self._keys.store]
        return await self._link.script("hold", keys, [self.holder, _MILLISECONDS, int(renewing)])


@asynccontextmanager
async def holding(link: RedisConnection, keys: Keys) -> AsyncIterator[Hold]:
    hold = Hold(link, keys)
    await hold.take()
    try:
        yield hold
    finally:
        with suppress(StoreDown):
            await link.script("lease", [keys.hold], [hold.holder])


async def key_pages(via: RedisConnection | Hold, start: str, glob: str = "") -> AsyncIterator[list[str]]:
    """The keys that begin with ``start`` and then match ``glob``. A key may come twice."""
    cursor = None
    while cursor != b"0":
        cursor, names = await via.call(
            "SCAN", cursor or 0, "MATCH", starting_with(start, glob), "COUNT", 2000
        )
        if names:
            yield [name.decode() for name in names]
