"""What is broken now, in this process and in the daemons and relays that share its store."""

from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from loopwarden.engine.runtime import Runtime
from loopwarden.store.protocol import Document, NewerFormat, StoreDown

BOARD = "faults"
"""The key of the one document in which every process lists its faults."""
REFRESH_SECONDS = 60.0
_FRESH_SECONDS = 5 * REFRESH_SECONDS
GENERAL_MEND = "The daemon keeps trying; its log has more."


class Fault(Struct, kw_only=True):
    part: str
    site: str
    since: datetime
    detail: str
    mend: str


class SiteFaults(Struct, kw_only=True):
    failing: list[Fault] = []
    announced: list[Fault] = []
    """Those that people were told of, and whose recovery is still to be told."""
    guest: bool = False
    updated: float = 0.0
    """By the store's clock."""


class Board(Struct):
    sites: dict[str, SiteFaults] = {}

    @classmethod
    def read(cls, document: Document | None) -> "Board":
        return msgspec.json.decode(document.body, type=cls) if document else cls()

    def others(self, site: str, now: float) -> list[SiteFaults]:
        """The other processes that still run. A guest's faults are its owner's business alone."""
        return [
            each
            for name, each in self.sites.items()
            if name != site and not each.guest and now - each.updated < _FRESH_SECONDS
        ]


def own_faults(runtime: Runtime) -> list[Fault]:
    """One for each cause."""
    failing = {name: each for name, each in runtime.health.items() if not (each.ok or each.covered)}
    explained = {name for each in failing.values() for name in each.explains}
    return [
        Fault(
            part=name,
            site=runtime.site,
            since=datetime.fromtimestamp(each.since, UTC),
            detail=each.detail,
            mend=each.mend or GENERAL_MEND,
        )
        for name, each in failing.items()
        if name not in explained
    ]


async def all_faults(runtime: Runtime) -> list[Fault]:
    """This process's own come first, and are there also while the store is not."""
    faults = own_faults(runtime)
    if runtime.settings.redis.url and not any(fault.part == "store" for fault in faults):
        with suppress(StoreDown, NewerFormat):
            board = Board.read((await runtime.store.load([BOARD])).documents.get(BOARD))
            others = board.others(runtime.site, await runtime.store.now())
            faults += [fault for each in others for fault in each.failing]
    return faults
