"""The ``[agents]`` settings."""

from loopwarden.settings.section import Section


class AgentSettings(Section):
    pass
