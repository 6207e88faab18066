"""Working copies of stored documents. Trackers change the copies, and never what was loaded."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar, cast

import msgspec

from loopwarden.model.forge_state import (
    NAMES_PREFIX,
    REPOSITORY_PREFIX,
    RepositoryAlias,
    RepositoryNames,
    RepositoryState,
    alias_key,
)
from loopwarden.model.loop import LAYOUT, Loop
from loopwarden.model.upgrade import read_loop

LOOP_PREFIX = "loop:"
SEEN_PREFIX = "seen:"

T = TypeVar("T", bound=msgspec.Struct)
_encode = msgspec.json.Encoder().encode


@cache
def _decoder(kind: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


class Documents:
    def __init__(self, stored: Mapping[str, bytes | None]) -> None:
        """``stored`` has None for a document that was looked for and does not exist."""
        self._stored = stored
        self._open: dict[str, Any] = {}
        self._blank: dict[str, bytes] = {}
        self.read: set[str] = set()
        self.missing: set[str] = set()
        """Documents that were needed but not loaded. They are taken to be blank."""

    def get(self, key: str, kind: type[T], blank: Callable[[], T]) -> T:
        """Give the one working copy of a document. A new document is stored only if it is changed."""
        document: T | None = self._open.get(key)
        if document is not None:
            return document
        self.read.add(key)
        if body := self._stored.get(key):
            document = cast(T, read_loop(body)) if kind is Loop else _decoder(kind).decode(body)
        else:
            if key not in self._stored:
                self.missing.add(key)
            document = blank()
            self._blank[key] = _encode(document)
        self._open[key] = document
        return document

    def add(self, key: str, document: msgspec.Struct) -> None:
        """Store a document under a key that is known to be new, without the cost of looking for it."""
        self._open[key], self._blank[key] = document, b""

    def loop(self, name: str) -> Loop:
        return self.get(LOOP_PREFIX + name, Loop, lambda: Loop(name=name, layout=LAYOUT))

    def repository(self, name: str) -> RepositoryState:
        return self.get(REPOSITORY_PREFIX + name, RepositoryState, RepositoryState)

    def alias(self, name: str) -> RepositoryAlias:
        """Give the alias of a repository's name. Its ``home`` is empty if the name is new."""
        return self.get(alias_key(name), RepositoryAlias, lambda: RepositoryAlias(""))

    def repository_names(self, home: str) -> list[str]:
        return self.get(NAMES_PREFIX + home, RepositoryNames, lambda: RepositoryNames([])).names

    def changed(self) -> dict[str, bytes]:
        bodies = ((key, _encode(document)) for key, document in self._open.items())
        return {key: body for key, body in bodies if body != (self._stored.get(key) or self._blank[key])}
