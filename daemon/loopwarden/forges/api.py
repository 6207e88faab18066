"""What loopwarden asks of a forge. Every call raises ``Busy`` or ``Refused`` when it cannot be served."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

from loopwarden.forges.facts import Pull
from loopwarden.forges.transport import Transport
from loopwarden.model.events import Check, Comment, Review
from loopwarden.model.names import ForgeName

State = Literal["success", "failure"]


class Revision(NamedTuple):
    sha: str
    parents: list[str]


class Said(NamedTuple):
    """A comment or a review."""

    key: str
    created: int
    event: Comment | Review


class Posted(NamedTuple):
    id: int
    author: str
    body: str


class Api(ABC):
    """A ``repository`` is ``HOST/OWNER/REPO``. Only its path is used: the host is the API's own."""

    http: Transport

    async def close(self) -> None:
        await self.http.close()

    @abstractmethod
    async def login(self) -> str:
        """Whose the token is."""

    @abstractmethod
    async def repository(self, path: str) -> str:
        """The name that deliveries give to ``OWNER/REPO``."""

    @abstractmethod
    async def pulls(self, repository: str, closed_since: float) -> list[Pull]:
        """The open ones, and the closed ones that have changed since."""

    @abstractmethod
    async def pull(self, where: ForgeName) -> Pull: ...

    @abstractmethod
    async def revisions(self, where: ForgeName) -> list[Revision]:
        """A pull request's own commits, oldest first."""

    async def with_parents(self, repository: str, revision: Revision) -> Revision:
        """For a forge that leaves them out of its list."""
        return revision

    @abstractmethod
    async def tip(self, repository: str, branch: str) -> str: ...

    @abstractmethod
    async def checks(self, where: ForgeName, sha: str) -> list[Check]:
        """The latest result of each job and status."""

    @abstractmethod
    async def remarks(self, pull: Pull) -> list[Said]: ...

    async def job_of(self, where: ForgeName, sha: str, name: str, suite: int | None = None) -> str | None:
        """The id of a job that is known by its name."""
        named = [check for check in await self.checks(where, sha) if check.name == name and check.job]
        return next((check.job for check in named if suite in (None, check.suite)), None)

    @abstractmethod
    async def log(self, repository: str, job: str) -> bytes: ...

    @abstractmethod
    async def test_report(self, repository: str, job: str) -> str | None:
        """The job's failing tests as JUnit XML, if it left a report that has any."""

    @abstractmethod
    async def commit_diff(self, repository: str, sha: str) -> str: ...

    async def range_diff(self, repository: str, before: str, shas: list[str]) -> str:
        """What the commits, which follow one another from ``before``, change together."""
        return "".join([await self.commit_diff(repository, sha) for sha in shas])

    @abstractmethod
    async def rerun(self, repository: str, job: str) -> None: ...

    @abstractmethod
    async def may_write(self, repository: str, login: str) -> bool: ...

    @abstractmethod
    async def comments(self, where: ForgeName) -> list[Posted]: ...

    @abstractmethod
    async def post_comment(self, where: ForgeName, body: str) -> int: ...

    @abstractmethod
    async def edit_comment(self, where: ForgeName, comment: int, body: str) -> None: ...

    @abstractmethod
    async def set_status(self, where: ForgeName, sha: str, state: State, description: str) -> bool:
        """False if the commit cannot take one yet."""

    @abstractmethod
    async def set_label(self, where: ForgeName, label: str, present: bool) -> None: ...


def in_order(revisions: list[Revision]) -> list[Revision]:
    """Oldest first, whichever way the forge lists them."""
    return revisions[::-1] if len(revisions) > 1 and revisions[1].sha in revisions[0].parents else revisions
