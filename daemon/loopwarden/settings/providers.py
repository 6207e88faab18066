"""Every provider. To add one, list a module that has a ``PROVIDER`` (see ``forges/provider.py``)."""

from typing import NamedTuple


class Listing(NamedTuple):
    module: str
    api_path: str | None = None
    """What is added to an `api_url` that lacks it. None for a provider that has no API."""
    public_api: str | None = None
    """The `api_url` by default."""


PROVIDERS = {
    "github": Listing("loopwarden.forges.github", "", "https://api.github.com"),
    "gitlab": Listing("loopwarden.forges.gitlab", "/api/v4", "https://gitlab.com/api/v4"),
    "gitea": Listing("loopwarden.forges.gitea", "/api/v1"),
    "forgejo": Listing("loopwarden.forges.gitea", "/api/v1"),
    "generic": Listing("loopwarden.forges.generic"),
}
