"""The ``[[watch]]`` settings."""

from loopwarden.settings.section import Section


class WatchSettings(Section):
    pass
