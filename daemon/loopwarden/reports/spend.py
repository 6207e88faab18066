"""Sums up what was spent in a period, by loop and by day."""

from collections import defaultdict
from datetime import UTC, datetime

from msgspec import Struct

from loopwarden.engine.documents import LoopReader
from loopwarden.model.names import OwnerFilter
from loopwarden.model.spend import Spend, total_of


class LoopSpend(Struct):
    loop: str
    owner: str | None
    total: Spend
    days: dict[str, Spend]


class SpendReport(Struct):
    since: datetime
    total: Spend
    days: dict[str, Spend]
    """By the day in UTC, oldest first. A day on which nothing was spent is left out."""
    loops: list[LoopSpend]
    """The costliest comes first, and of equal costs the one with most tokens."""


async def spend_since(reader: LoopReader, since: float, wanted: OwnerFilter | None) -> SpendReport:
    loops: list[LoopSpend] = []
    days: dict[str, Spend] = defaultdict(Spend)
    async for loop in reader.loops():
        if (own := loop.spending.by_day(since)) and (not wanted or wanted(loop.name, loop.owner)):
            loops.append(LoopSpend(loop.name, loop.owner, total_of(own.values()), own))
            for day, spend in own.items():
                days[day] += spend
    loops.sort(key=lambda each: (-(each.total.cost or 0), -each.total.tokens, each.loop))
    start = datetime.fromtimestamp(int(since), UTC)
    return SpendReport(start, total_of(days.values()), dict(sorted(days.items())), loops)
