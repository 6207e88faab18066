"""Typed documents for a feature's own state, safe to share between daemons."""

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from loopwarden.store.protocol import ABSENT, Commit, Conflict, Store, Write

T = TypeVar("T", bound=msgspec.Struct)


class Collection(Generic[T]):
    def __init__(self, store: Store, prefix: str, kind: type[T], ttl: float | None) -> None:
        """Each document expires ``ttl`` seconds after its last change."""
        self._store = store
        self._prefix = f"{prefix}:"
        self._decode = msgspec.json.Decoder(kind).decode
        self._ttl = ttl

    async def get(self, name: str) -> T | None:
        key = self._prefix + name
        document = (await self._store.load([key])).documents.get(key)
        return self._decode(document.body) if document else None

    async def all(self, within: str = "") -> dict[str, T]:
        """Every document whose name starts with ``within``."""
        return {
            key.removeprefix(self._prefix): self._decode(document.body)
            async for key, document in self._store.scan(self._prefix + within)
        }

    async def put(self, name: str, value: T | None) -> None:
        """None deletes."""
        await self._store.commit(Commit(writes={self._prefix + name: self._write(value)}))

    async def update(self, name: str, change: Callable[[T | None], T | None]) -> T | None:
        """Store what ``change`` makes of the document; it is called again if someone else wrote meanwhile."""
        key = self._prefix + name
        while True:
            old = (await self._store.load([key])).documents.get(key)
            value = change(self._decode(old.body) if old else None)
            write = self._write(value)
            if write.body == (old.body if old else None):
                return value
            try:
                await self._store.commit(
                    Commit(versions={key: old.version if old else ABSENT}, writes={key: write})
                )
            except Conflict:
                continue
            return value

    def _write(self, value: T | None) -> Write:
        return Write(None if value is None else msgspec.json.encode(value), self._ttl)
