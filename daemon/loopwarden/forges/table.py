"""Every provider. To add one, write its package and enter it here and in ``ProviderName``."""

from typing import NamedTuple, Protocol

from loopwarden.forges import generic
from loopwarden.forges.delivery import Context, Delivery, Found
from loopwarden.forges.gitea import webhook as gitea
from loopwarden.forges.github import webhook as github
from loopwarden.forges.gitlab import webhook as gitlab
from loopwarden.settings.webhooks import ProviderName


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


PROVIDERS: dict[ProviderName, Provider] = {
    "github": Provider(github),
    "gitlab": Provider(gitlab),
    "gitea": Provider(gitea),
    "forgejo": Provider(gitea),
    "generic": Provider(generic),
}
