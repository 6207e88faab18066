"""Every provider. To add one, write its package and enter it here and in ``ProviderName``."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from loopwarden.forges import generic
from loopwarden.forges.api import Api
from loopwarden.forges.delivery import Context, Delivery, Found
from loopwarden.forges.gitea import webhook as gitea
from loopwarden.forges.gitea.api import GiteaApi
from loopwarden.forges.github import webhook as github
from loopwarden.forges.github.api import GitHubApi
from loopwarden.forges.gitlab import webhook as gitlab
from loopwarden.forges.gitlab.api import GitLabApi
from loopwarden.settings.webhooks import ProviderName, WebhookSettings


class Webhook(Protocol):
    """A module. None of its functions does I/O."""

    @property
    def HEADERS(self) -> tuple[str, ...]:  # noqa: N802
        """The only headers that are stored."""

    def verify(self, delivery: Delivery, key: bytes, arrived: float, /) -> bool: ...

    def scrub(self, delivery: Delivery, /) -> bytes:
        """The body, without the secrets that this provider puts in it."""

    def translate(self, delivery: Delivery, context: Context, /) -> list[Found]:
        """Raises BadInput."""


class Provider(NamedTuple):
    webhook: Webhook
    api: Callable[[str, str | None], Api] | None = None
    """Made from the API's root and the token."""


PROVIDERS: dict[ProviderName, Provider] = {
    "github": Provider(github, GitHubApi),
    "gitlab": Provider(gitlab, GitLabApi),
    "gitea": Provider(gitea, GiteaApi),
    "forgejo": Provider(gitea, GiteaApi),
    "generic": Provider(generic),
}


def open_api(source: WebhookSettings) -> Api | None:
    """None for a source that has no use for one. Nothing connects until the first call."""
    make = PROVIDERS[source.provider].api
    if make is None or source.api_root is None or not (source.token or source.poll):
        return None
    return make(source.api_root, source.token.get_secret_value() if source.token else None)
