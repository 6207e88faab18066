"""The ``[escalation]`` settings."""

from loopwarden.settings.section import Section


class EscalationSettings(Section):
    pass
