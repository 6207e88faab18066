"""GitHub's REST API."""

from typing import ClassVar

from msgspec import Struct
from msgspec.structs import replace

from loopwarden.forges import facts
from loopwarden.forges.api import Said
from loopwarden.forges.github.shapes import CheckRun, Job, PullReview, Run
from loopwarden.forges.hub_api import HubApi
from loopwarden.forges.transport import ForgeBusy, ForgeRefused, Query, Transport, segment
from loopwarden.model.events import Check
from loopwarden.model.names import ForgeName

_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}


class _CheckRuns(Struct):
    check_runs: list[CheckRun]


class _Runs(Struct):
    workflow_runs: list[Run]


class _Jobs(Struct):
    jobs: list[Job]


class _Tip(Struct):
    sha: str


class _Branch(Struct):
    commit: _Tip


class _Run(Struct):
    status: str


class GitHubApi(HubApi):
    FULL_PAGE: ClassVar[Query] = {"per_page": 100}
    LATEST_FIRST: ClassVar[Query] = {"sort": "updated", "direction": "desc"}

    def __init__(self, root: str, token: str | None) -> None:
        self.http = Transport(root, token and f"Bearer {token}", _HEADERS)

    async def tip(self, repository: str, branch: str) -> str:
        return (await self.http.get(f"{self.at(repository)}/branches/{segment(branch)}", _Branch)).commit.sha

    async def checks(self, where: ForgeName, sha: str) -> list[Check]:
        """The combined status leaves out check runs, and they do not name their workflow."""
        runs = await self._runs(where.repository, sha)
        jobs = await self._jobs(where, sha, runs)
        statuses = [
            each.as_check(where.repository, sha) for each in await self.statuses(where.repository, sha)
        ]
        return [*jobs, *statuses, *(run.as_check(where) for run in runs)]

    async def _runs(self, repository: str, sha: str) -> list[Run]:
        pages = self.http.pages(
            f"{self.at(repository)}/actions/runs", _Runs, {"head_sha": sha, **self.FULL_PAGE}
        )
        try:
            return [run async for page in pages for run in page.workflow_runs]
        except ForgeRefused as refusal:
            # Actions is off, or the token is for another CI system's repository.
            if refusal.status not in (403, 404):
                raise
            return []

    async def _jobs(self, where: ForgeName, sha: str, runs: list[Run]) -> list[Check]:
        at, suites = self.at(where.repository), [run.suite for run in runs]
        try:
            pages = self.http.pages(f"{at}/commits/{segment(sha)}/check-runs", _CheckRuns, self.FULL_PAGE)
            return [each.as_check(where, suites=suites) async for page in pages for each in page.check_runs]
        except ForgeRefused as refusal:
            if refusal.status != 403:
                raise
        # A fine-grained token cannot be given the check runs of a private repository.
        return [
            replace(job.as_check(where), trigger=run.event)
            for run in runs
            async for page in self.http.pages(f"{at}/actions/runs/{run.id}/jobs", _Jobs, self.FULL_PAGE)
            for job in page.jobs
        ]

    async def remarks(self, pull: facts.Pull) -> list[Said]:
        where = ForgeName(pull.repository, pull.number)
        said = await self.said_at(f"{self.issue(where)}/comments", pull.loop)
        said += await self.said_at(f"{self.request(where)}/comments", pull.loop)
        for review in await self.http.all(f"{self.request(where)}/reviews", list[PullReview], self.FULL_PAGE):
            if event := review.as_event(pull):
                said.append(Said(f"review:{review.id}", facts.moment(review.submitted_at), event))
        return said

    async def commit_diff(self, repository: str, sha: str) -> str:
        return await self._diff(f"{self.at(repository)}/commits/{segment(sha)}")

    async def range_diff(self, repository: str, before: str, shas: list[str]) -> str:
        return await self._diff(f"{self.at(repository)}/compare/{segment(before)}...{segment(shas[-1])}")

    async def rerun(self, repository: str, job: str) -> None:
        actions, found = f"{self.at(repository)}/actions", await self.job(repository, job)
        if (await self.http.get(f"{actions}/runs/{found.run_id}", _Run)).status != "completed":
            raise ForgeBusy("a job can be run again only once its workflow has ended")
        await self.http.send("POST", f"{actions}/jobs/{found.id}/rerun")

    async def set_label(self, where: ForgeName, label: str, present: bool) -> None:
        if present:
            await self.http.send("POST", f"{self.issue(where)}/labels", {"labels": [label]})
            return
        try:
            await self.http.send("DELETE", f"{self.issue(where)}/labels/{segment(label)}")
        except ForgeRefused as refusal:
            if refusal.status != 404:
                raise

    async def _diff(self, path: str) -> str:
        return (await self.http.download(path, "application/vnd.github.diff")).decode(errors="replace")
