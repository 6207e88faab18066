"""The ``[notify]`` settings."""

from loopwarden.settings.section import Section


class NotifySettings(Section):
    pass
