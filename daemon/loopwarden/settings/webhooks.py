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
    """Who sends the deliveries. `generic` takes loopwarden's own events from any script."""
    secret: SecretStr | None = None
    """The webhook's secret. Only a source that is `insecure`, or that merely polls, may have none."""
    previous_secret: SecretStr | None = None
    """Also accepted, so that no delivery is lost while the secret is being changed."""
    insecure: bool = False
    """With no `secret`, take unsigned deliveries from anyone who can reach the address."""
    token: SecretStr | None = None
    """An API token: to fetch logs and diffs, to poll, to check who may give commands, and to write back."""
    app_id: Annotated[str, Field(pattern=r"^[\w.-]+$", coerce_numbers_to_str=True)] | None = None
    """The App ID or client ID of a GitHub App, which then does all that a `token` would."""
    private_key: SecretStr | None = None
    """That App's private key: the text of the `.pem` file that GitHub generates."""
    api_url: str | None = None
    """The only origin that ever gets the token. By default github.com's or gitlab.com's."""
    poll: list[Annotated[str, Field(pattern=r"^[\w.+-]+(/[\w.+-]+)+$")]] = []
    """Repositories to poll, as `OWNER/REPO`: for a daemon with no public address, or missed deliveries."""
    poll_every: Duration = 60.0
    """The pause between two polls."""
    poll_branches: list[str] = []
    """Branches to poll besides those that open pull requests target."""
    bots: list[str] = []
    """Logins that are bots though the forge does not say so; `*` stands for any text."""
    maintainers: list[str] = []
    """Logins whose `/loopwarden` commands are obeyed without asking the forge about their access."""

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
