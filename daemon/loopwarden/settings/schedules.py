"""The ``[schedules.NAME]`` settings."""

from loopwarden.settings.section import Section


class ScheduleSettings(Section):
    pass
