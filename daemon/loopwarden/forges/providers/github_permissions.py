"""Compares what a source's settings need of GitHub with what its App or token was granted, for ``doctor``."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec import Struct

from loopwarden.forges.providers.github_api import GitHubApi
from loopwarden.forges.providers.github_app import AppInstallation, AppProfile, AppTransport
from loopwarden.forges.providers.github_like_api import repo_path
from loopwarden.forges.transport import ForgeRefused, NoAccess, Transport, suppress_status
from loopwarden.settings import Settings
from loopwarden.settings.sinks import ForgeSinkSettings
from loopwarden.settings.webhooks import WebhookSettings


class AccessFault(NamedTuple):
    cause: str
    mend: str
    certain: bool = True
    """False if the source may work well enough as it is."""


class Permission(NamedTuple):
    name: str
    """The name in GitHub's API."""
    level: Literal["read", "write"]
    purpose: str

    def __str__(self) -> str:
        return f"`{self.name}: {self.level}` ({_TITLES[self.name]}, to {self.purpose})"

    def is_in(self, granted: Mapping[str, str]) -> bool:
        return granted.get(self.name) in (self.level, "write", "admin")


class _RepositoryAccess(Struct):
    full_name: str
    permissions: dict[str, bool] | None = None


# The names on GitHub's settings pages.
_TITLES = {
    "actions": "Actions",
    "checks": "Checks",
    "contents": "Contents",
    "issues": "Issues",
    "pull_requests": "Pull requests",
    "statuses": "Commit statuses",
}
# A call that a fine-grained token may make only with that permission. It cannot be given `checks`.
_PROBES = {
    "actions": "actions/runs",
    "contents": "commits",
    "pull_requests": "pulls",
    "statuses": "commits/HEAD/status",
}
_EVENTS = (
    "check_run",
    "issue_comment",
    "pull_request",
    "pull_request_review",
    "pull_request_review_comment",
    "push",
    "status",
    "workflow_job",
    "workflow_run",
)
_FOR_COMMENT_EVENTS = Permission("issues", "read", "be sent comments")
_MEND_APP = "Add that in the App's settings under Permissions & events, and accept it for each installation."
_MEND_TOKEN = "Add that to the token in GitHub's developer settings."


def needed_permissions(settings: Settings) -> list[Permission]:
    sinks = [sink for sink in settings.sinks.values() if isinstance(sink, ForgeSinkSettings)]
    needed = [
        Permission("actions", "read", "fetch logs"),
        Permission("checks", "read", "read check runs"),
        Permission("contents", "read", "fetch diffs"),
        Permission("pull_requests", "read", "read pull requests"),
        Permission("statuses", "read", "read statuses"),
    ]
    if settings.rules.forge.reruns:
        needed.append(Permission("actions", "write", "run a job again"))
    if any(sink.comment or sink.label for sink in sinks):
        needed.append(Permission("pull_requests", "write", "write the comment and the label"))
    if any(sink.status for sink in sinks):
        needed.append(Permission("statuses", "write", "set the status"))
    return list({each.name: each for each in needed}.values())


async def access_faults(api: GitHubApi, source: WebhookSettings, settings: Settings) -> list[AccessFault]:
    """Nothing is written to a repository, so GitHub does not tell whether a fine-grained token may write."""
    needed = needed_permissions(settings)
    if isinstance(api.http, AppTransport):
        return await _app_faults(api.http, source, needed)
    return await _token_faults(api.http, source, needed)


async def _app_faults(
    http: AppTransport, source: WebhookSettings, needed: list[Permission]
) -> list[AccessFault]:
    profile = await http.profile()
    faults = list(_event_faults(profile)) if source.receives else []
    installations: dict[int, AppInstallation] = {}
    for repository in source.poll:
        with suppress(NoAccess):  # The caller reads each polled repository, and reports this.
            found = await http.installation_of(repository)
            installations[found.id] = found
    if source.receives:
        with suppress_status(404):
            listed = await http.all("/app/installations", list[AppInstallation], GitHubApi.FULL_PAGE)
            installations |= {each.id: each for each in listed}
            if not listed:
                cause = "the App is not installed anywhere, or its installation was revoked"
                faults.append(AccessFault(cause, "Choose Install App in the App's settings."))
    for installation in installations.values():
        try:
            token = await http.token_of(installation)
        except NoAccess as error:
            faults.append(AccessFault(str(error), f"{error.mend}."))
            continue
        granted = token.permissions or installation.permissions or profile.permissions or {}
        if missing := [each for each in needed if not each.is_in(granted)]:
            faults.append(AccessFault(f"{installation.name} lacks {_listed(missing)}", _MEND_APP))
    return faults


def _event_faults(profile: AppProfile) -> Iterator[AccessFault]:
    """An App that subscribes to nothing only calls the API, and a repository's webhook sends the events."""
    if profile.events and (missing := [each for each in _EVENTS if each not in profile.events]):
        cause = f"the App does not subscribe to {_listed(missing)}"
        if "issue_comment" in missing and not _FOR_COMMENT_EVENTS.is_in(profile.permissions or {}):
            cause += f", and lacks {_FOR_COMMENT_EVENTS}"
        yield AccessFault(cause, _MEND_APP, certain=False)


async def _token_faults(
    http: Transport, source: WebhookSettings, needed: list[Permission]
) -> list[AccessFault]:
    faults, scopes, repositories = [], None, []
    with suppress_status(403, 404):
        scopes = await http.header("/user", "X-OAuth-Scopes")  # Only a classic token has scopes.
    if scopes is not None and "repo" not in (granted := {each.strip() for each in scopes.split(",")}):
        for_public = "public_repo" in granted or all(each.level == "read" for each in needed)
        cause = f"the token lacks the scope `repo`{', which private repositories need' if for_public else ''}"
        faults.append(AccessFault(cause, _MEND_TOKEN, certain=not for_public))
    for path in source.poll:
        with suppress_status(403, 404):  # The caller reports a repository that cannot be read.
            repositories.append(await http.get(repo_path(path), _RepositoryAccess))
    if source.poll:
        faults += _role_faults(repositories, needed)
    else:
        # A fine-grained token has the same permissions on all its repositories. A private one shows them.
        with suppress_status(403, 404, 422):
            query: dict[str, str | int] = {"visibility": "private", "per_page": 1}
            repositories = await http.get("/user/repos", list[_RepositoryAccess], query)
    for name in (each.full_name for each in repositories if scopes is None):
        if missing := [each for each in needed if await _is_refused(http, name, each)]:
            faults.append(AccessFault(f"on {name}, the token lacks {_listed(missing)}", _MEND_TOKEN))
    return faults


def _role_faults(repositories: list[_RepositoryAccess], needed: list[Permission]) -> Iterator[AccessFault]:
    """A token can do no more than its user, and anyone who can read a pull request can comment on it."""
    writes = [each for each in needed if each.level == "write" and each.name != "pull_requests"]
    for repository in repositories:
        if writes and (repository.permissions or {}).get("push") is False:
            cause = f"the token's user may not write to {repository.full_name}, so it lacks {_listed(writes)}"
            yield AccessFault(cause, "Give that user the Write role.")


async def _is_refused(http: Transport, repository: str, permission: Permission) -> bool:
    try:
        if probe := _PROBES.get(permission.name):
            await http.get(f"{repo_path(repository)}/{probe}", object, {"per_page": 1})
    except ForgeRefused as error:
        return error.status == 403
    return False


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))
