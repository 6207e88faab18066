"""Loads the providers that ``settings/webhooks.py`` lists, each on first use."""

from importlib import import_module

from loopwarden.forges.api import Api
from loopwarden.forges.provider import Provider
from loopwarden.settings.webhooks import PROVIDERS, WebhookSettings


def provider_of(name: str) -> Provider:
    provider: Provider = import_module(PROVIDERS[name].module).PROVIDER
    return provider


def open_api(source: WebhookSettings) -> Api | None:
    """None for a source that has no use for one. Nothing connects until the first call."""
    make = provider_of(source.provider).api
    if make is None or source.api_root is None or not (source.token or source.poll):
        return None
    return make(source.api_root, source.token.get_secret_value() if source.token else None)
