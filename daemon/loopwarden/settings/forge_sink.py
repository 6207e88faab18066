"""The settings of a sink of kind ``forge``."""

from typing import Literal

from loopwarden.settings.sink_section import SinkSection


class ForgeSinkSettings(SinkSection):
    kind: Literal["forge"]
    """Writes to the pull request."""
