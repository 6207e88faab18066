"""What a loop has spent, in tokens and in money, and the prices that turn one into the other."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct

from loopwarden.model.events import Turn

CAP = "cap"
"""The subject of a `budget` finding about `rules.max_tokens` or `rules.max_cost`."""

_MOST = 2**60
_HOUR, _DAY = 3600, 86400
_MOST_HOURS = 36
_MOST_DAYS = 62


class Spend(Struct, frozen=True):
    tokens: int = 0
    cost: float | None = None
    """None if no cost is known, which is not the same as 0."""
    unpriced_tokens: int = 0
    """The tokens whose cost is unknown, and so is missing from ``cost``."""

    def __add__(self, other: "Spend") -> "Spend":
        costs = [each for each in (self.cost, other.cost) if each is not None]
        return Spend(
            min(self.tokens + other.tokens, _MOST),
            # Rounding keeps ten turns of 0.1 from falling just short of a cap of 1.
            round(min(sum(costs), float(_MOST)), 9) if costs else None,
            max(0, min(self.unpriced_tokens + other.unpriced_tokens, _MOST)),
        )


def total_of(spends: Iterable[Spend]) -> Spend:
    return sum(spends, Spend())


class Period(Struct, array_like=True):
    """The spend of one hour, or of one day in UTC."""

    last: int
    """The time of its last turn."""
    tokens: int
    cost: float | None
    unpriced_tokens: int

    @property
    def spend(self) -> Spend:
        return Spend(self.tokens, self.cost, self.unpriced_tokens)


class Spending(Struct, kw_only=True, omit_defaults=True):
    total: Spend = Spend()
    """Over the loop's whole life."""
    capped: Spend = Spend()
    """What counts against the caps: all since a person last let the loop go past them."""
    hours: list[Period] = []
    """The latest hours are kept apart, because a night's digest begins in the middle of a day."""
    days: list[Period] = []
    """All that is older than those hours. Both lists have their oldest period first."""

    def add(self, spend: Spend, now: float, keep_seconds: float) -> None:
        if spend.cost is not None and not spend.tokens and self.hours:
            # A cost that comes by itself is the price of the tokens that were reported just before it.
            latest = self.hours[-1]
            settled, latest.unpriced_tokens = Spend(unpriced_tokens=-latest.unpriced_tokens), 0
            self.total, self.capped = self.total + settled, self.capped + settled
        self.total, self.capped = self.total + spend, self.capped + spend
        _enter(self.hours, spend, int(now), _HOUR)
        while len(self.hours) > _MOST_HOURS:
            oldest = self.hours.pop(0)
            _enter(self.days, oldest.spend, oldest.last, _DAY)
        self.hours = [each for each in self.hours if each.last >= int(now) - keep_seconds]
        self.days = [each for each in self.days[-_MOST_DAYS:] if each.last >= now - keep_seconds]

    def since(self, moment: float) -> Spend:
        """The hour or day in which the moment lies counts whole, unless its last turn came earlier."""
        return total_of(each.spend for each in (*self.days, *self.hours) if each.last >= int(moment))

    def by_day(self, since: float = 0.0) -> dict[str, Spend]:
        days: dict[str, Spend] = defaultdict(Spend)
        for each in (*self.days, *self.hours):
            if each.last >= int(since):
                days[datetime.fromtimestamp(each.last, UTC).date().isoformat()] += each.spend
        return dict(days)


def _enter(periods: list[Period], spend: Spend, time: int, length: int) -> None:
    """Add the spend to the period in which the time lies. An event can come late, so it may be any."""
    if same := next((each for each in periods if each.last // length == time // length), None):
        periods.remove(same)
        spend, time = spend + same.spend, max(time, same.last)
    periods.append(Period(time, spend.tokens, spend.cost, spend.unpriced_tokens))
    periods.sort(key=lambda each: each.last)


class Price(NamedTuple):
    """Each is the price of a million tokens."""

    input: float
    output: float
    cached: float


def spend_of(turn: Turn, prices: Mapping[str, Price]) -> Spend:
    """A cost that the turn gives wins over a price. Of the patterns that fit its model, the longest wins."""
    if turn.cost:
        return Spend(turn.tokens, turn.cost)
    fitting = (each for each in prices if fnmatchcase(turn.model.lower(), each.lower().replace("[", "[[]")))
    if (pattern := max(fitting, key=len, default=None)) is None:
        return Spend(turn.tokens, None, turn.tokens)
    price, output = prices[pattern], min(turn.output_tokens, turn.tokens)
    cost = (turn.tokens - output) * price.input + output * price.output + turn.cached_tokens * price.cached
    return Spend(turn.tokens, cost / 1e6)
