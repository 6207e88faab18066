"""The settings of a sink of kind ``forge``."""

from typing import Literal

from pydantic import Field

from loopwarden.settings.section import Duration
from loopwarden.settings.sink_section import SinkSection


class ForgeSinkSettings(SinkSection):
    kind: Literal["forge"]
    """Writes to the pull request, with the `token` of the `[webhooks.NAME]` that reported it."""
    comment: bool = True
    """Keep one comment on the pull request up to date, from its first notice on."""
    status: bool = True
    """Set the `loopwarden` commit status, which fails while the pull request is stopped or escalated."""
    label: str | None = Field(None, pattern=r"^[^,\s]([^,\n]{0,48}[^,\s])?$")
    """A label that the pull request carries while it is stopped or escalated."""
    timeout: Duration = 60
    """How long one attempt may take."""
