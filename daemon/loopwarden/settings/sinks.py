"""The ``[sinks.NAME]`` settings."""

from loopwarden.settings.section import Section


class SinkSettings(Section):
    pass
