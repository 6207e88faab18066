"""The providers. Each module that ``settings/webhooks.py`` lists has a ``PROVIDER``, loaded on first use."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from loopwarden.forges.api import ForgeApi
from loopwarden.forges.delivery import Delivery
from loopwarden.forges.translation import SourceContext, Translated
from loopwarden.settings.webhooks import PROVIDERS, WebhookSettings


class Provider(NamedTuple):
    """How to read one kind of forge. Only ``api`` does I/O."""

    headers: tuple[str, ...]
    """The headers that are stored with a delivery. All others are dropped."""
    verify: Callable[[Delivery, bytes, float], bool]
    """Given a delivery, a key and the time of arrival, says whether the key signed the delivery."""
    scrub: Callable[[Delivery], bytes]
    """Returns the body without the secrets that this forge puts in it."""
    translate: Callable[[Delivery, SourceContext], list[Translated]]
    """Raises BadInput for a malformed delivery."""
    api: Callable[[str, str | None], ForgeApi] | None = None
    """Makes the API client from the API's root and the token."""
    owner_is_login: bool = False
    """True if a user named like a repository's OWNER is that owner. On GitLab, OWNER may be a subgroup."""


def provider_of(name: str) -> Provider:
    provider: Provider = import_module(PROVIDERS[name].module).PROVIDER
    return provider


def open_api(source: WebhookSettings) -> ForgeApi | None:
    """Returns None for a source that does not use the API. Nothing connects until the first call."""
    make = provider_of(source.provider).api
    if make is None or source.api_root is None or not (source.token or source.poll):
        return None
    return make(source.api_root, source.token.get_secret_value() if source.token else None)
