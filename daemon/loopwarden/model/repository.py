"""What the loops of one repository share. Each table is bounded, and forgets its oldest entry first."""

from msgspec import Struct

from loopwarden.model.forge_state import Head

REPOSITORY_PREFIX = "repository:"


class KnownPull(Struct, kw_only=True, omit_defaults=True):
    branch: str | None = None
    base: str | None = None
    author: str | None = None
    closed: bool = False
    unwatched: str | None = None
    """Why the settings leave the pull request out."""
    failed: float | None = None
    """Since when its head has been red by its own fault."""
    signature: str | None = None
    chain: int = 0
    """The position of an agent's pull request in a chain of fixes for fixes, counted from 1."""


class BaseFailure(Struct, kw_only=True, omit_defaults=True):
    marks: list[str] = []
    """The keys of what fails: tests, or a job of which nothing more is known."""
    count: int = 0
    """The largest number of failures in one job, whether they are named here or not."""


class RepositoryState(Struct, kw_only=True, omit_defaults=True):
    pulls: dict[int, KnownPull] = {}
    commits: dict[str, int | str] = {}
    """The pull request or the branch that each recent head belongs to."""
    early: dict[str, Head] = {}
    """Results that came before their commit."""
    failing: dict[str, BaseFailure] = {}
    """What fails on each branch."""
    flaky: dict[str, float] = {}
    """When each test last failed and then passed on one commit."""
    hooked: dict[str, float] = {}
    """When an agent's hook last spoke from each branch."""

    def pull_from(self, branch: str) -> int | None:
        """The newest open pull request from this branch."""
        found = (
            number
            for number, pull in self.pulls.items()
            if pull.branch == branch and pull.base != branch and not pull.closed
        )
        return max(found, default=None)
