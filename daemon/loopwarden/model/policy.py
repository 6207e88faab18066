"""All that a decision depends on, besides the stored state and the event."""

from dataclasses import dataclass, field

from loopwarden.model.limits import Limits


@dataclass(frozen=True, slots=True)
class Policy:
    limits: Limits = field(default_factory=Limits)
    enforce: bool = True
    """False in observe mode and during a pause: verdicts stand, and nothing is denied."""
    reports: str | None = None
    """The folder for reports; a replay has none."""
    site: str = ""
    """The deciding daemon, which gets the jobs that need its folders."""
