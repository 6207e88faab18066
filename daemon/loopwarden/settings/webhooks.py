"""The ``[webhooks.NAME]`` settings."""

from loopwarden.settings.section import Section


class WebhookSettings(Section):
    pass
