"""Which pull requests are judged, and how: the ``[rules.forge]`` table of the settings."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

Patterns = tuple[str, ...]
"""Names in which ``*`` stands for any text. Case does not matter."""


class ForgeLimits(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    agent_authors: Patterns = ()
    """Logins whose pull requests are an agent's, besides bots. In these lists `*` stands for any text."""
    agent_labels: Patterns = ()
    """Labels that mark a pull request as an agent's."""
    agent_branches: Patterns = ("claude/*", "codex/*", "copilot/*")
    """Branches whose pull requests are an agent's."""

    repositories: Patterns = ()
    """If any are given, only these repositories are watched: `OWNER/REPO` or `HOST/OWNER/REPO`."""
    ignore_repositories: Patterns = ()
    """Repositories that are not watched."""
    authors: Patterns = ()
    """If any are given, only pull requests by these logins are watched."""
    ignore_authors: Patterns = ()
    """Logins whose pull requests are not watched."""
    labels: Patterns = ()
    """If any are given, only pull requests with one of these labels are watched."""
    ignore_labels: Patterns = ()
    """Labels that keep a pull request from being watched."""
    branches: Patterns = ()
    """If any are given, only these branches, and pull requests from or into them, are watched."""
    ignore_branches: Patterns = ()
    """Branches that are not watched, nor are the pull requests from them."""
    drafts: bool = True
    """Whether draft pull requests are watched."""
    required_checks: Patterns = ()
    """If any are given, only these jobs count, and a head is not green until each has reported."""
    ignore_checks: Patterns = ()
    """Jobs that never count."""

    reruns: Annotated[int, Field(ge=0, le=3)] = 0
    """How often, on one head, loopwarden re-runs a job whose failure is infrastructure or flaky."""

    bot_comments: PositiveInt = 8
    """Bot comments in a row, with no commit and no person, that bring an escalation."""
    respawns: Annotated[int, Field(ge=2)] = 3
    """Pull requests of one author that fail alike, or fixes for fixes, that bring an escalation."""

    log_seconds: PositiveFloat = 60
    """How long a failure waits for its log, and a green head for its diff."""
    quiet_minutes: PositiveFloat = 5
    """How long a head waits in silence for a job that the head before it had."""
    memory_days: PositiveFloat = 14
    """How long a repository remembers a flaky test, a hooked agent and a failed pull request."""
