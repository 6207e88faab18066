"""The ``[[watch]]`` settings."""

from pydantic import Field

from loopwarden.settings.section import Duration, Place, Section


class WatchSettings(Section):
    path: Place
    """A git worktree or a plain folder. `.gitignore` is honoured."""
    check: str | None = Field(None, min_length=1)
    """A shell command that is run in `path` when edits settle. A pass starts a new episode."""
    settle: Duration = 1.0
    """How long no file must change before the check runs."""
    timeout: Duration = 600.0
    """How long the check may take."""
    ignore: list[str] = []
    """More patterns to leave out, written as in `.gitignore`."""
    poll: bool = False
    """Look for changes every second, for a network or container mount that reports none."""
