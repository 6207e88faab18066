"""All that a decision depends on, besides the stored state and the event."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from loopwarden.model.limits import Limits
from loopwarden.model.names import Identity
from loopwarden.model.spend import Price

__all__ = ["Policy"]

LimitsByPath = Callable[[str | None], Limits]
"""Gives the limits for a path from the top of a worktree, or with None for the worktree as a whole. Pure."""
Overrides = Callable[[Iterable[str]], Mapping[str, LimitsByPath]]
"""Looks up ``Policy.overrides`` for these loops. It may read files, so it is called before deciding."""


@dataclass(frozen=True, slots=True)
class Policy:
    limits: Limits = field(default_factory=Limits)
    enforce: bool = True
    """False in observe mode and during a pause: verdicts stand, and nothing is denied."""
    reports: str | None = None
    """The folder for reports; a replay has none."""
    site: str = ""
    """The deciding daemon, which gets the jobs that need its folders."""
    overrides: Mapping[str, LimitsByPath] = field(default_factory=dict)
    """By loop: the limits as its repository's ``.loopwarden.toml`` changes them."""
    me: Identity | None = None
    """The deciding daemon's person; a replay has none."""
    queues_without_api: frozenset[str | None] = frozenset()
    """The queues of the sources that cannot call a forge's API."""
    prices: Mapping[str, Price] = field(default_factory=dict)
    """By a pattern for the model's name."""
    retention: float = 30 * 86400.0
    """For how many seconds a day's spend is kept."""

    def limits_for(self, loop: str, path: str | None = None) -> Limits:
        by_path = self.overrides.get(loop)
        return by_path(path) if by_path else self.limits
