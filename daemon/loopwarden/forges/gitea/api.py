"""Gitea's API."""

from typing import ClassVar

from msgspec import Struct

from loopwarden.forges import facts, hub
from loopwarden.forges.api import Said
from loopwarden.forges.gitea import statuses
from loopwarden.forges.hub_api import HubApi, Job
from loopwarden.forges.transport import ForgeRefused, Query, Transport, parse, segment
from loopwarden.model.events import Check
from loopwarden.model.names import ForgeName

_REVIEWS = {"APPROVED": "approved", "REQUEST_CHANGES": "changes_requested", "COMMENT": "commented"}
_OWNED_BY_A_USER = 405
_LABEL_COLOUR = "#d93f0b"


class _Tip(Struct):
    id: str


class _Branch(Struct):
    commit: _Tip


class _Review(Struct):
    id: int
    state: str
    body: str = ""
    user: hub.User | None = None
    commit_id: str = ""
    comments_count: int = 0
    submitted_at: str | None = None


class _Run(Struct):
    id: int
    head_sha: str = ""
    html_url: str | None = None


class _Runs(Struct):
    workflow_runs: list[_Run] | None = None


class _Jobs(Struct):
    jobs: list[Job] | None = None


class GiteaApi(HubApi):
    FULL_PAGE: ClassVar[Query] = {"limit": 50}
    LATEST_FIRST: ClassVar[Query] = {"sort": "recentupdate", "limit": 10}

    def __init__(self, root: str, token: str | None) -> None:
        self.http = Transport(root, token and f"token {token}")

    async def tip(self, repository: str, branch: str) -> str:
        return (await self.http.get(f"{self.at(repository)}/branches/{segment(branch)}", _Branch)).commit.id

    async def checks(self, where: ForgeName, sha: str) -> list[Check]:
        found = await self.statuses(where.repository, sha)
        checks = [statuses.as_check(each, where.repository, sha) for each in found]
        for check, status in zip(checks, found, strict=True):
            # An Actions job's address is given without the host.
            if (
                check.url is None
                and statuses.JOB_PAGE.search(page := status.target_url or "")
                and page[0] == "/"
            ):
                check.url = f"{self.http.root.scheme}://{where.repository.partition('/')[0]}{page[:1000]}"
        return checks

    async def job_of(self, where: ForgeName, sha: str, name: str, suite: int | None = None) -> str | None:
        """A status does not give the job's id. Only the repository's owner may list runs."""
        actions = f"{self.at(where.repository)}/actions"
        runs = (
            await self.http.get(f"{actions}/runs", _Runs, {"head_sha": sha, **self.FULL_PAGE})
        ).workflow_runs
        for run in sorted(
            each.id
            for each in runs or ()
            if each.head_sha == sha and suite in (None, hub.run_in(each.html_url))
        )[::-1]:
            async for page in self.http.pages(f"{actions}/runs/{run}/jobs", _Jobs, self.FULL_PAGE):
                if named := [job for job in page.jobs or () if job.name == name]:
                    return str(named[0].id)
        return None

    async def remarks(self, pull: facts.Pull) -> list[Said]:
        where = ForgeName(pull.repository, pull.number)
        said = await self.said_at(f"{self.issue(where)}/comments", pull.loop)
        for review in await self.http.all(f"{self.request(where)}/reviews", list[_Review], self.FULL_PAGE):
            if (state := _REVIEWS.get(review.state)) is None:
                continue
            user, submitted = review.user or hub.NOBODY, facts.moment(review.submitted_at)
            if event := facts.reviewed(
                pull.loop, review.commit_id or pull.sha, user.login, user.bot, state, review.body
            ):
                said.append(Said(f"review:{review.id}", submitted, event))
            if review.comments_count:
                inline = await self.said_at(f"{self.request(where)}/reviews/{review.id}/comments", pull.loop)
                said += [each._replace(created=max(each.created, submitted)) for each in inline]
        return said

    async def may_write(self, repository: str, login: str) -> bool:
        """Only an administrator may ask outright."""
        try:
            return await super().may_write(repository, login)
        except ForgeRefused as refusal:
            # Those who can be assigned are those who may write, unless teams add some who only read.
            if refusal.status != 403 or await self._has_teams(repository):
                raise
        users = await self.http.all(f"{self.at(repository)}/assignees", list[hub.User])
        return any(each.login == login for each in users)

    async def _has_teams(self, repository: str) -> bool:
        try:
            await self.http.get(f"{self.at(repository)}/teams", object)
        except ForgeRefused as refusal:
            return refusal.status != _OWNED_BY_A_USER
        return True

    async def commit_diff(self, repository: str, sha: str) -> str:
        diff = await self.http.download(f"{self.at(repository)}/git/commits/{segment(sha)}.diff")
        return diff.decode(errors="replace")

    async def rerun(self, repository: str, job: str) -> None:
        raise ForgeRefused("Gitea 1.25 has no API to run a job again")

    async def set_label(self, where: ForgeName, label: str, present: bool) -> None:
        if not present:
            for each in await self.http.all(f"{self.issue(where)}/labels", list[hub.Label]):
                if each.name == label:
                    await self.http.send("DELETE", f"{self.issue(where)}/labels/{each.id}")
            return
        # A name that is neither the repository's nor its organisation's is passed over in silence.
        now = parse(
            await self.http.send("POST", f"{self.issue(where)}/labels", {"labels": [label]}), list[hub.Label]
        )
        if all(each.name != label for each in now):
            await self.http.send(
                "POST", f"{self.at(where.repository)}/labels", {"name": label, "color": _LABEL_COLOUR}
            )
            await self.http.send("POST", f"{self.issue(where)}/labels", {"labels": [label]})
