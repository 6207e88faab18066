"""The API calls that Gitea has copied from GitHub."""

import asyncio
import re
from collections.abc import Iterable, Mapping
from typing import ClassVar

from msgspec import Struct

from loopwarden.errors import BadInput
from loopwarden.evidence.archives import unpack
from loopwarden.forges.providers import ForgeApi, PostedComment, Remark, Revision, StatusState
from loopwarden.forges.providers.github_like import NOBODY, CommitStatus, Pull, PullComment, Repository, User
from loopwarden.forges.translation import STATUS_NAME, PullRequest, RepositoryIdentity, epoch_seconds
from loopwarden.forges.transport import Query, parse, segment, suppress_status
from loopwarden.model.names import ForgeName
from loopwarden.text import decode

MOST_ARTIFACTS = 3

_WEB_COMMITTER = "web-flow"
"""GitHub commits under this login for whoever uses its pages or its API, as with "Update branch"."""
_MOST_XML_BYTES = 8 * 1024 * 1024
_REPORT_NAME = re.compile(r"junit|xunit|surefire|test|spec|report|result", re.IGNORECASE)
_XML_WRAPPER = re.compile(r"<\?xml[^>]*>|</?testsuites\b[^>]*>")


class _Authorship(Struct):
    date: str | None = None


class _GitCommit(Struct):
    author: _Authorship | None = None


class _Parent(Struct):
    sha: str


class Commit(Struct):
    sha: str
    parents: list[_Parent] | None = None
    author: User | None = None
    committer: User | None = None
    commit: _GitCommit | None = None

    def as_revision(self) -> Revision:
        logins = [user.login for user in (self.committer, self.author) if user]
        pusher = next((login for login in logins if login not in ("", _WEB_COMMITTER)), "")
        authored = epoch_seconds(self.commit.author.date) if self.commit and self.commit.author else 0
        return Revision(self.sha, [parent.sha for parent in self.parents or ()], pusher, authored)


class CombinedStatus(Struct):
    statuses: list[CommitStatus] | None = None


class ActionsJob(Struct):
    id: int
    name: str
    run_id: int
    run_attempt: int = 1


class _RunArtifact(Struct):
    id: int
    name: str
    expired: bool = False


class _RunArtifacts(Struct):
    artifacts: list[_RunArtifact] | None = None


class _Permission(Struct):
    permission: str


class GitHubLikeApi(ForgeApi):
    FULL_PAGE: ClassVar[Query]
    """The query that asks for the largest page."""
    LATEST_FIRST: ClassVar[Query]
    """The query that sorts pull requests by their last change."""

    async def login(self) -> str:
        return (await self.http.get("/user", User)).login

    async def identity(self, path: str) -> RepositoryIdentity:
        return (await self.http.get(repo_path(path), Repository)).identity

    async def pulls(self, repository: str, closed_since: float) -> list[PullRequest]:
        path = f"{repo_path(repository)}/pulls"
        listed = await self.http.all(path, list[Pull], {"state": "open", **self.FULL_PAGE})
        found = [each.as_pull(repository) for each in listed]
        async for page in self.http.pages(path, list[Pull], {"state": "closed", **self.LATEST_FIRST}):
            recent = [pull for each in page if (pull := each.as_pull(repository)).updated >= closed_since]
            found += recent
            if len(recent) < len(page):
                break
        return found

    async def pull(self, where: ForgeName) -> PullRequest:
        return (await self.http.get(pull_path(where), Pull)).as_pull(where.repository)

    async def remarks_at(self, path: str, loop: str) -> list[Remark]:
        return [
            Remark((event := comment.as_event(loop)).id, epoch_seconds(comment.created_at), event)
            for comment in await self.http.all(path, list[PullComment], self.FULL_PAGE)
        ]

    async def log(self, repository: str, job: str) -> bytes:
        return await self.http.download(f"{actions_path(repository)}/jobs/{segment(job)}/logs", tail=True)

    async def job(self, repository: str, job: str) -> ActionsJob:
        return await self.http.get(f"{actions_path(repository)}/jobs/{segment(job)}", ActionsJob)

    async def test_report(self, repository: str, job: str) -> str | None:
        actions, found = actions_path(repository), await self.job(repository, job)
        pages = self.http.pages(f"{actions}/runs/{found.run_id}/artifacts", _RunArtifacts, self.FULL_PAGE)
        artifacts = [each async for page in pages for each in page.artifacts or ()]
        chosen = likely_reports({each.id: each.name for each in artifacts if not each.expired}, found.name)
        archives = [await self.http.download(f"{actions}/artifacts/{each}/zip") for each in chosen]
        return await asyncio.to_thread(junit_in, archives)

    async def may_write(self, repository: str, login: str) -> bool:
        path = f"{repo_path(repository)}/collaborators/{segment(login)}/permission"
        with suppress_status(404):
            return (await self.http.get(path, _Permission)).permission in ("write", "admin", "owner")
        return False

    async def comments(self, where: ForgeName) -> list[PostedComment]:
        comments = await self.http.all(f"{issue_path(where)}/comments", list[PullComment], self.FULL_PAGE)
        return [PostedComment(each.id, (each.user or NOBODY).login, each.body or "") for each in comments]

    async def post_comment(self, where: ForgeName, body: str) -> int:
        answer = await self.http.send("POST", f"{issue_path(where)}/comments", {"body": body})
        return parse(answer, PullComment).id

    async def edit_comment(self, where: ForgeName, comment: int, body: str) -> None:
        path = f"{repo_path(where.repository)}/issues/comments/{comment}"
        await self.http.send("PATCH", path, {"body": body})

    async def set_status(self, where: ForgeName, sha: str, state: StatusState, description: str) -> bool:
        status = {"context": STATUS_NAME, "state": state, "description": description}
        await self.http.send("POST", f"{repo_path(where.repository)}/statuses/{segment(sha)}", status)
        return True


def repo_path(repository: str) -> str:
    return "/repos/" + "/".join(map(segment, repository.split("/")[-2:]))


def actions_path(repository: str) -> str:
    return f"{repo_path(repository)}/actions"


def issue_path(where: ForgeName) -> str:
    return f"{repo_path(where.repository)}/issues/{where.number}"


def pull_path(where: ForgeName) -> str:
    return f"{repo_path(where.repository)}/pulls/{where.number}"


def likely_reports(artifacts: Mapping[int, str], job: str) -> list[int]:
    """Picks the artifacts that are named like a test report and share the most words with the job's name."""
    reports = {key: name for key, name in artifacts.items() if _REPORT_NAME.search(name)}
    shared = {key: len(_words(name) & _words(job)) for key, name in reports.items()}
    return [key for key, count in shared.items() if count == max(shared.values())][:MOST_ARTIFACTS]


def junit_in(archives: Iterable[bytes]) -> str | None:
    """Joins the JUnit files that hold a failure into one document. Nothing is unpacked to disk."""
    suites = [
        _XML_WRAPPER.sub("", text)
        for archive in archives
        for text in _xml_files(archive)
        if "<testsuite" in text and ("<failure" in text or "<error" in text)
    ]
    return f"<testsuites>{''.join(suites)}</testsuites>" if suites else None


def _xml_files(archive: bytes) -> list[str]:
    try:
        texts = [decode(file).lstrip() for file in unpack(archive)]
    except BadInput:
        return []  # The job's log still says what failed.
    return [text for text in texts if text.startswith("<") and len(text) <= _MOST_XML_BYTES]


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))
