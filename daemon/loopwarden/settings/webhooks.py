"""The ``[webhooks.NAME]`` settings: one forge or script, and how its events get here."""

import re
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from loopwarden.settings.section import Duration, Section


class ProviderInfo(NamedTuple):
    module: str
    api_path: str | None = None
    """The path to append to an `api_url` that lacks it, or None if the provider has no API."""
    public_api: str | None = None
    """The default `api_url`."""


# To add a provider, list a module that defines a `PROVIDER` (see `forges/providers/`).
PROVIDERS = {
    "github": ProviderInfo("loopwarden.forges.providers.github", "", "https://api.github.com"),
    "gitlab": ProviderInfo("loopwarden.forges.providers.gitlab", "/api/v4", "https://gitlab.com/api/v4"),
    "gitea": ProviderInfo("loopwarden.forges.providers.gitea", "/api/v1"),
    "forgejo": ProviderInfo("loopwarden.forges.providers.gitea", "/api/v1"),
    "generic": ProviderInfo("loopwarden.forges.providers.generic"),
}


if TYPE_CHECKING:
    ProviderName = str
else:
    ProviderName = Literal[*PROVIDERS]


class WebhookSettings(Section):
    provider: ProviderName
    """`github`, `gitlab`, `gitea`, `forgejo`, or `generic` for loopwarden's own events."""
    secret: SecretStr | None = None
    """The webhook's secret. It is required unless the source only polls."""
    previous_secret: SecretStr | None = None
    """An old secret that is still accepted."""
    insecure: bool = False
    """With no `secret`, accept unsigned deliveries from anyone."""
    token: SecretStr | None = None
    """An API token, to fetch logs and diffs, poll, check access and write back."""
    app_id: Annotated[str, Field(pattern=r"^[\w.-]+$", coerce_numbers_to_str=True)] | None = None
    """A GitHub App's ID or client ID, in place of `token`."""
    private_key: SecretStr | None = None
    """That App's private key, in PEM form."""
    api_url: str | None = None
    """The only origin that gets the token. By default, github.com's or gitlab.com's."""
    poll: list[Annotated[str, Field(pattern=r"^[\w.+-]+(/[\w.+-]+)+$")]] = []
    """Repositories to poll, as `OWNER/REPO`."""
    poll_every: Duration = 60.0
    """The pause between two polls."""
    poll_branches: list[str] = []
    """Branches to poll besides those that open pull requests target."""
    bots: list[str] = []
    """Logins to treat as bots; `*` matches any text."""
    maintainers: list[str] = []
    """Logins that may give `/loopwarden` commands, whatever their access."""

    @property
    def signing_keys(self) -> list[bytes]:
        """The keys that a delivery may be signed with, the current one first."""
        return [each.get_secret_value().encode() for each in (self.secret, self.previous_secret) if each]

    @property
    def receives(self) -> bool:
        return bool(self.secret) or self.insecure

    @property
    def has_credentials(self) -> bool:
        """True if the source can call the API as someone: with a token, or as a GitHub App."""
        return bool(self.token or self.app_id)

    @property
    def api_root(self) -> str | None:
        if self.api_url is None:
            return PROVIDERS[self.provider].public_api
        root, path = self.api_url.rstrip("/"), PROVIDERS[self.provider].api_path or ""
        return root if root.endswith(path) else root + path

    @field_validator("api_url")
    @classmethod
    def _is_a_plain_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("it must be an address such as https://git.example.com/api/v1")
        if parts.username is not None or parts.query or parts.fragment:
            raise ValueError("it must hold no user, password or query; the credential goes in `token`")
        return url

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token is not None and not re.fullmatch(r"[!-~]+", token.get_secret_value()):
            raise ValueError("it is empty, or holds a space or a character that no token has")
        return token

    @model_validator(mode="after")
    def _names_a_whole_app(self) -> Self:
        if self.app_id is None and self.private_key is None:
            return self
        if self.provider != "github":
            raise ValueError(f"`app_id` and `private_key` are for a GitHub App, not for {self.provider}")
        if not (self.app_id and self.private_key):
            raise ValueError("a GitHub App needs both `app_id` and `private_key` (or `private_key_file`)")
        if self.token:
            raise ValueError("set `token` or `app_id`, not both")
        return self

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if PROVIDERS[self.provider].api_path is None and (self.token or self.poll or self.api_url):
            keys = "`token`, `api_url` or `poll`"
            raise ValueError(f"a {self.provider} source has no API, so it takes no {keys}")
        if self.previous_secret and not self.secret:
            raise ValueError("`previous_secret` needs a `secret`")
        if not (self.receives or self.poll):
            raise ValueError("it has no `secret`; set one, or `insecure = true` to take unsigned deliveries")
        if (self.token or self.poll) and self.api_root is None:
            raise ValueError("`token` and `poll` need `api_url`, such as https://git.example.com/api/v1")
        return self
