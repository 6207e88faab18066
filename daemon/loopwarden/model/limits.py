"""Every number that the rules use: the ``[rules]`` table of the settings."""

from pydantic import BaseModel, ConfigDict, PositiveInt

from loopwarden.model.forge_limits import ForgeLimits


class Limits(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    warn_edits: PositiveInt = 5
    """Counted edits of one file that bring a warning."""
    stop_edits: PositiveInt = 8
    """Counted edits of one file that bring a stop."""
    forge: ForgeLimits = ForgeLimits()
