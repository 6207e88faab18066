"""What a provider supplies: a reader of its webhooks, and a client of its API.

Each module that ``settings/webhooks.py`` lists has a ``PROVIDER``, and is loaded on first use.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import Literal, NamedTuple

from loopwarden.forges.delivery import Delivery
from loopwarden.forges.translation import PullRequest, RepositoryIdentity, SourceContext, Translated
from loopwarden.forges.transport import Transport
from loopwarden.model.events import Check, Comment, Review
from loopwarden.model.names import ForgeName
from loopwarden.settings.webhooks import PROVIDERS, WebhookSettings

StatusState = Literal["success", "failure"]


class Revision(NamedTuple):
    sha: str
    parents: list[str]
    pusher: str = ""
    """The login of who made the commit, where the forge says."""
    authored: int = 0
    """When the change was first made. A commit keeps this time when it is rebased or amended."""


class Remark(NamedTuple):
    """A comment or a review. ``key`` identifies it from one poll to the next."""

    key: str
    created: int
    event: Comment | Review


class PostedComment(NamedTuple):
    id: int
    author: str
    body: str


class ForgeApi(ABC):
    """A call that fails raises ``ForgeBusy`` or ``ForgeRefused``.

    A ``repository`` is ``HOST/OWNER/REPO``. Its host is ignored: every call goes to the API's root.
    """

    http: Transport

    async def close(self) -> None:
        await self.http.close()

    @abstractmethod
    async def login(self) -> str:
        """Returns the name of the user who owns the token, or of the App's bot."""

    @abstractmethod
    async def identity(self, path: str) -> RepositoryIdentity:
        """Returns the id and the current name of ``OWNER/REPO``, which may be a former name."""

    async def repository(self, path: str) -> str:
        """Returns the full name that deliveries give to ``OWNER/REPO``."""
        return (await self.identity(path)).name

    @abstractmethod
    async def pulls(self, repository: str, closed_since: float) -> list[PullRequest]:
        """Lists the open pull requests, and the closed ones that have changed since that time."""

    @abstractmethod
    async def pull(self, where: ForgeName) -> PullRequest: ...

    @abstractmethod
    async def revisions(self, where: ForgeName) -> list[Revision]:
        """Lists a pull request's own commits, oldest first."""

    @abstractmethod
    async def revision(self, repository: str, sha: str) -> Revision: ...

    async def pusher(self, where: ForgeName, sha: str) -> str:
        """Says who pushed a pull request's head. The login is empty if the forge does not say."""
        return (await self.revision(where.repository, sha)).pusher

    async def with_parents(self, repository: str, revision: Revision) -> Revision:
        """Fills in a commit's parents, if the forge left them out of ``revisions``."""
        return revision

    @abstractmethod
    async def tip(self, repository: str, branch: str) -> str: ...

    async def merge_queue(self, repository: str) -> dict[str, str]:
        """Returns the branch of each commit that waits in a merge queue."""
        return {}

    @abstractmethod
    async def checks(self, where: ForgeName, sha: str) -> list[Check]:
        """Lists the latest result of each job and commit status."""

    @abstractmethod
    async def remarks(self, pull: PullRequest) -> list[Remark]: ...

    async def job_of(self, where: ForgeName, sha: str, name: str, suite: int | None = None) -> str | None:
        """Finds a job's id by its name."""
        named = [check for check in await self.checks(where, sha) if check.name == name and check.job]
        return next((check.job for check in named if suite in (None, check.suite)), None)

    @abstractmethod
    async def log(self, repository: str, job: str) -> bytes: ...

    @abstractmethod
    async def test_report(self, repository: str, job: str) -> str | None:
        """Returns the job's failing tests as JUnit XML, or None if no report holds any."""

    @abstractmethod
    async def commit_diff(self, repository: str, sha: str) -> str: ...

    async def range_diff(self, repository: str, before: str, shas: list[str]) -> str:
        """Returns the diff of consecutive commits, the first of which has ``before`` as its parent."""
        return "".join([await self.commit_diff(repository, sha) for sha in shas])

    @abstractmethod
    async def rerun(self, repository: str, job: str) -> None: ...

    @abstractmethod
    async def may_write(self, repository: str, login: str) -> bool: ...

    @abstractmethod
    async def comments(self, where: ForgeName) -> list[PostedComment]: ...

    @abstractmethod
    async def post_comment(self, where: ForgeName, body: str) -> int: ...

    @abstractmethod
    async def edit_comment(self, where: ForgeName, comment: int, body: str) -> None: ...

    @abstractmethod
    async def set_status(self, where: ForgeName, sha: str, state: StatusState, description: str) -> bool:
        """Returns False if the commit cannot take a status yet."""

    @abstractmethod
    async def set_label(self, where: ForgeName, label: str, present: bool) -> None: ...


def oldest_first(revisions: list[Revision]) -> list[Revision]:
    return revisions[::-1] if len(revisions) > 1 and revisions[1].sha in revisions[0].parents else revisions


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
    identify: Callable[[Delivery], RepositoryIdentity] | None = None
    """Says which repository a delivery is about. Raises BadInput if it names none."""


def provider_of(name: str) -> Provider:
    provider: Provider = import_module(PROVIDERS[name].module).PROVIDER
    return provider


def open_api(source: WebhookSettings) -> ForgeApi | None:
    """Returns None for a source that does not use the API. Nothing connects until the first call."""
    make = provider_of(source.provider).api
    if make is None or source.api_root is None or not (source.has_credentials or source.poll):
        return None
    if source.app_id and source.private_key:
        from loopwarden.forges.providers.github_app import GitHubAppApi

        return GitHubAppApi(source.api_root, source.app_id, source.private_key.get_secret_value())
    return make(source.api_root, source.token.get_secret_value() if source.token else None)
