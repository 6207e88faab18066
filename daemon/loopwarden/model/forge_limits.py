"""Which pull requests are judged, and how: the ``[rules.forge]`` table of the settings."""

from pydantic import BaseModel, ConfigDict


class ForgeLimits(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)
