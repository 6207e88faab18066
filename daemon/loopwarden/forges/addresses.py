"""From the address of a pull request's page to the source that can follow it."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from pydantic import SecretStr, ValidationError

from loopwarden.errors import BadInput
from loopwarden.forges.facts import repository_at
from loopwarden.settings.webhooks import PROVIDERS, WebhookSettings

_PAGE = re.compile(
    r"(https?://[^/@\s]+)/(\S+?)/(pull|pulls|(?:-/)?merge_requests)/([0-9]{1,18})(?:[/?#]\S*)?"
)
_PROVIDERS = {"pull": "github", "pulls": "gitea"}
_TOKEN_VARIABLES = {
    PROVIDERS["github"].public_api: ("GH_TOKEN", "GITHUB_TOKEN"),
    PROVIDERS["gitlab"].public_api: ("GITLAB_TOKEN",),
}


class PullAddress(NamedTuple):
    source: WebhookSettings
    """It polls the one repository."""
    number: int


def target_at(
    url: str, sources: Iterable[WebhookSettings], environment: Mapping[str, str], token: str | None
) -> PullAddress:
    """A token is used only for the host that it was given for."""
    if not (page := _PAGE.fullmatch(url.strip())):
        raise BadInput(
            f"{url!r} is not the address of a pull request, such as https://github.com/acme/shop/pull/7"
        )
    origin, path, provider = page[1], page[2], _PROVIDERS.get(page[3], "gitlab")
    host = repository_at(f"{origin}/{path}").partition("/")[0]
    if provider == "gitea":
        *served_from, owner, name = path.split("/")
        root, path = "/".join([origin, *served_from]), f"{owner}/{name}"
    elif provider == "github":
        root = "https://api.github.com" if host == "github.com" else f"{origin}/api/v3"
    else:
        root = origin
    try:
        source = WebhookSettings(provider=provider, api_url=root, poll=[path])
        own = [
            each
            for each in sources
            if PROVIDERS[each.provider].module == PROVIDERS[provider].module and _serves(each, source)
        ]
        known = max(own, key=lambda each: each.token is not None, default=source)
        given = token or next(
            filter(None, map(environment.get, _TOKEN_VARIABLES.get(known.api_root or "", ()))), None
        )
        secret = SecretStr(given) if given and (token or not known.token) else known.token
        served = urlsplit(known.api_root or "").path.removesuffix("/api/v4").strip("/")
        values = {**dict(known), "token": secret, "poll": [path.removeprefix(f"{served}/")]}
        return PullAddress(WebhookSettings.model_validate(values), int(page[4]))
    except ValidationError as error:
        fault = error.errors()[0]
        raise BadInput(f"cannot follow {url}: `{fault['loc'][0]}`: {fault['msg']}") from None


def _serves(source: WebhookSettings, wanted: WebhookSettings) -> bool:
    return urlsplit(source.api_root or "").netloc.lower() == urlsplit(wanted.api_root or "").netloc.lower()
