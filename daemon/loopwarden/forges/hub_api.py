"""The calls in which Gitea's API follows GitHub's."""

import asyncio
from typing import ClassVar

from msgspec import Struct

from loopwarden.forges import artifacts, facts, hub
from loopwarden.forges.api import Api, Posted, Revision, Said, State, in_order
from loopwarden.forges.transport import ForgeRefused, Query, parse, segment
from loopwarden.model.names import ForgeName


class _Sha(Struct):
    sha: str


class _Commit(Struct):
    sha: str
    parents: list[_Sha] | None = None


class _Combined(Struct):
    statuses: list[hub.CommitStatus] | None = None


class Job(Struct):
    id: int
    name: str
    run_id: int


class _Artifact(Struct):
    id: int
    name: str
    expired: bool = False


class _Artifacts(Struct):
    artifacts: list[_Artifact] | None = None


class _Permission(Struct):
    permission: str


class HubApi(Api):
    FULL_PAGE: ClassVar[Query]
    LATEST_FIRST: ClassVar[Query]

    def at(self, repository: str) -> str:
        return "/repos/" + "/".join(map(segment, repository.split("/")[-2:]))

    def issue(self, where: ForgeName) -> str:
        return f"{self.at(where.repository)}/issues/{where.number}"

    def request(self, where: ForgeName) -> str:
        return f"{self.at(where.repository)}/pulls/{where.number}"

    async def login(self) -> str:
        return (await self.http.get("/user", hub.User)).login

    async def repository(self, path: str) -> str:
        return (await self.http.get(self.at(path), hub.Repository)).name

    async def pulls(self, repository: str, closed_since: float) -> list[facts.Pull]:
        path, kind = f"{self.at(repository)}/pulls", list[hub.PullRequest]
        listed = await self.http.all(path, kind, {"state": "open", **self.FULL_PAGE})
        found = [each.as_pull(repository) for each in listed]
        async for page in self.http.pages(path, kind, {"state": "closed", **self.LATEST_FIRST}):
            recent = [pull for each in page if (pull := each.as_pull(repository)).updated >= closed_since]
            found += recent
            if len(recent) < len(page):
                break
        return found

    async def pull(self, where: ForgeName) -> facts.Pull:
        return (await self.http.get(self.request(where), hub.PullRequest)).as_pull(where.repository)

    async def revisions(self, where: ForgeName) -> list[Revision]:
        commits = await self.http.all(f"{self.request(where)}/commits", list[_Commit], self.FULL_PAGE)
        return in_order(
            [Revision(each.sha, [parent.sha for parent in each.parents or ()]) for each in commits]
        )

    async def statuses(self, repository: str, sha: str) -> list[hub.CommitStatus]:
        pages = self.http.pages(
            f"{self.at(repository)}/commits/{segment(sha)}/status", _Combined, self.FULL_PAGE
        )
        return [status async for page in pages for status in page.statuses or ()]

    async def said_at(self, path: str, loop: str) -> list[Said]:
        remarks = await self.http.all(path, list[hub.Remark], self.FULL_PAGE)
        events = [each.as_comment(loop) for each in remarks]
        return [
            Said(event.id, facts.moment(each.created_at), event)
            for each, event in zip(remarks, events, strict=True)
        ]

    async def log(self, repository: str, job: str) -> bytes:
        return await self.http.download(f"{self.at(repository)}/actions/jobs/{segment(job)}/logs", tail=True)

    async def job(self, repository: str, job: str) -> Job:
        return await self.http.get(f"{self.at(repository)}/actions/jobs/{segment(job)}", Job)

    async def test_report(self, repository: str, job: str) -> str | None:
        actions, found = f"{self.at(repository)}/actions", await self.job(repository, job)
        pages = self.http.pages(f"{actions}/runs/{found.run_id}/artifacts", _Artifacts, self.FULL_PAGE)
        names = {
            each.id: each.name async for page in pages for each in page.artifacts or () if not each.expired
        }
        chosen = artifacts.likely_reports(names, found.name)
        archives = [await self.http.download(f"{actions}/artifacts/{each}/zip") for each in chosen]
        return await asyncio.to_thread(artifacts.junit_in, archives)

    async def may_write(self, repository: str, login: str) -> bool:
        try:
            access = await self.http.get(
                f"{self.at(repository)}/collaborators/{segment(login)}/permission", _Permission
            )
        except ForgeRefused as refusal:
            if refusal.status == 404:
                return False
            raise
        return access.permission in ("write", "admin", "owner")

    async def comments(self, where: ForgeName) -> list[Posted]:
        remarks = await self.http.all(f"{self.issue(where)}/comments", list[hub.Remark], self.FULL_PAGE)
        return [Posted(each.id, (each.user or hub.NOBODY).login, each.body or "") for each in remarks]

    async def post_comment(self, where: ForgeName, body: str) -> int:
        return parse(
            await self.http.send("POST", f"{self.issue(where)}/comments", {"body": body}), hub.Remark
        ).id

    async def edit_comment(self, where: ForgeName, comment: int, body: str) -> None:
        await self.http.send(
            "PATCH", f"{self.at(where.repository)}/issues/comments/{comment}", {"body": body}
        )

    async def set_status(self, where: ForgeName, sha: str, state: State, description: str) -> bool:
        status = {"context": facts.STATUS_NAME, "state": state, "description": description}
        await self.http.send("POST", f"{self.at(where.repository)}/statuses/{segment(sha)}", status)
        return True
