"""GitHub's API, called as a GitHub App. The App's key obtains a short-lived token for each installation."""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from msgspec import Struct
from yarl import URL

from loopwarden.forges.providers.github_api import API_HEADERS, GitHubApi
from loopwarden.forges.translation import epoch_seconds
from loopwarden.forges.transport import (
    Call,
    Credential,
    ForgeBusy,
    ForgeRefused,
    ForgeResponse,
    NoAccess,
    Transport,
    parse,
)

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

_CLOCK_SLACK = 60
_JWT_SECONDS = 480
"""GitHub allows ten minutes by its own clock, which may be behind ours."""
_RENEW_EARLY_SECONDS = 300.0
_INSTALLATION_CALL = re.compile(r"/repos/([^/]+/[^/]+)(?!/installation$)(?:/.*)?")
_MEND_KEY = "Check `app_id`, that `private_key` is a current key of that App, and this machine's clock"


class AppAccount(Struct):
    login: str | None = None


class AppProfile(Struct):
    slug: str = ""
    permissions: dict[str, str] | None = None
    events: list[str] | None = None


class AppInstallation(Struct):
    id: int
    account: AppAccount | None = None
    permissions: dict[str, str] | None = None
    suspended_at: str | None = None

    @property
    def name(self) -> str:
        owner = self.account and self.account.login
        return f"the installation on {owner}" if owner else f"installation {self.id}"


class _IssuedToken(Struct):
    token: str
    expires_at: str
    permissions: dict[str, str] | None = None


@dataclass
class InstallationToken(Credential):
    """It is renewed in place, because the rate limit belongs to the installation and outlasts a token."""

    permissions: dict[str, str] | None = None
    renew_at: float = 0.0
    expires_at: float = 0.0
    renewing: asyncio.Lock = field(default_factory=asyncio.Lock)


class _AppState:
    """What all of a process's clients of one App share: its key, its installations and their tokens."""

    def __init__(self, app_id: str, private_key: str) -> None:
        self._app_id = app_id
        self._pem = private_key
        self._credential = Credential()
        self.installations: dict[str, AppInstallation] = {}
        """The keys are ``OWNER/REPO``."""
        self.tokens: dict[int, InstallationToken] = {}

    def own_credential(self) -> Credential:
        import jwt

        now = int(time.time())
        claims = {"iss": self._app_id, "iat": now - _CLOCK_SLACK, "exp": now + _JWT_SECONDS}
        self._credential.authorization = f"Bearer {jwt.encode(claims, self._key, 'RS256')}"
        return self._credential

    @cached_property
    def _key(self) -> "RSAPrivateKey":
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        with suppress(ValueError, TypeError, UnsupportedAlgorithm):
            # A key that is kept in an environment variable often has its line breaks escaped.
            key = load_pem_private_key(self._pem.replace("\\n", "\n").encode(), password=None)
            if isinstance(key, RSAPrivateKey):
                return key
        raise NoAccess(
            "`private_key` is not an RSA private key in PEM form, without a passphrase",
            "Set `private_key_file` to the .pem file that GitHub generated for the App",
        )


_APPS: WeakValueDictionary[tuple[str, str, str], _AppState] = WeakValueDictionary()


class AppTransport(Transport):
    """Calls a repository with its installation's token, and all other paths as the App itself."""

    def __init__(self, root: str, app_id: str, private_key: str) -> None:
        super().__init__(root, None, API_HEADERS)
        self._app_id = app_id
        self._app = _APPS.setdefault((root, app_id, private_key), _AppState(app_id, private_key))

    async def profile(self) -> AppProfile:
        """GitHub answers this only if the key is the App's."""
        try:
            return await self.get("/app", AppProfile)
        except ForgeRefused as error:
            if error.status != 404:
                raise
            cause = f"there is no App {self._app_id}: {error}"
            raise NoAccess(cause, "Check `app_id` and `api_url`") from None

    async def installation_of(self, repository: str) -> AppInstallation:
        """Asks GitHub afresh. ``repository`` is ``OWNER/REPO``."""
        try:
            found = await self.get(f"/repos/{repository}/installation", AppInstallation)
        except ForgeRefused as error:
            if error.status != 404:
                raise
            self._app.installations.pop(repository, None)
            await self.profile()  # GitHub also answers 404 to an App that it does not know.
            cause = f"the App is not installed on {repository}, or its installation was revoked"
            raise NoAccess(cause, f"Install the App on {repository}, or check that name") from None
        known = self._app.installations.get(repository, found)
        if known != found and (token := self._app.tokens.get(found.id)):
            token.renew_at = token.expires_at = 0.0  # A token keeps the permissions that it was issued with.
        self._app.installations[repository] = found
        return found

    async def token_of(self, installation: AppInstallation) -> InstallationToken:
        token = self._app.tokens.setdefault(installation.id, InstallationToken(owner=installation.name))
        async with token.renewing:
            if time.time() >= token.renew_at:
                try:
                    await self._renew(installation, token)
                except ForgeBusy:
                    if time.time() >= token.expires_at:
                        raise
        return token

    async def _renew(self, installation: AppInstallation, token: InstallationToken) -> None:
        try:
            answer = await self.send("POST", f"/app/installations/{installation.id}/access_tokens")
        except ForgeRefused as error:
            if error.status not in (403, 404):
                raise
            # An App that is installed again gets a new id, so the next call must look it up.
            known = self._app.installations.items()
            self._app.installations = {name: each for name, each in known if each.id != installation.id}
            state = "is suspended" if error.status == 403 else "was revoked"
            mend = "Unsuspend or install the App in that account's settings on GitHub"
            raise NoAccess(f"{installation.name} {state}: {error}", mend) from None
        issued = parse(answer, _IssuedToken)
        token.authorization, token.permissions = f"Bearer {issued.token}", issued.permissions
        token.expires_at = epoch_seconds(issued.expires_at)
        token.renew_at = token.expires_at - min(_RENEW_EARLY_SECONDS, (token.expires_at - time.time()) / 2)

    async def _authorized(self, url: URL, call: Call) -> ForgeResponse:
        path = url.raw_path.removeprefix(self.root.raw_path.rstrip("/"))
        if not (match := _INSTALLATION_CALL.fullmatch(path)):
            return await self._as_app(call)
        repository = match[1]
        installation = self._app.installations.get(repository) or await self.installation_of(repository)
        sent = None
        try:
            token = await self.token_of(installation)
            sent = token.authorization
            return await call(token)
        except ForgeRefused as error:
            if error.status not in (401, 403, 404):
                raise
            # The installation may have been revoked, suspended, replaced or given other permissions.
            current = await self.installation_of(repository)
            if current == installation and (sent is None or error.status != 401) and not current.suspended_at:
                raise
            if sent and token.authorization == sent:
                token.renew_at = token.expires_at = 0.0
        return await call(await self.token_of(current))

    async def _as_app(self, call: Call) -> ForgeResponse:
        try:
            return await call(self._app.own_credential())
        except ForgeRefused as error:
            if error.status != 401 or isinstance(error, NoAccess):
                raise
            raise NoAccess(f"the private key of App {self._app_id} was refused: {error}", _MEND_KEY) from None


class GitHubAppApi(GitHubApi):
    http: AppTransport

    def __init__(self, root: str, app_id: str, private_key: str) -> None:
        super().__init__(root, None)
        self.http = AppTransport(root, app_id, private_key)

    async def login(self) -> str:
        return f"{(await self.http.profile()).slug}[bot]"
