"""GitHub's REST API. GitHub's webhooks carry the same check runs, jobs and workflow runs."""

from collections.abc import Iterable
from typing import ClassVar

from msgspec import Struct
from msgspec.structs import replace

from loopwarden.forges.providers import Remark
from loopwarden.forges.providers.github_like import (
    BranchRef,
    CiResult,
    PullReview,
    RepositoryRef,
    run_in,
    run_number,
)
from loopwarden.forges.providers.github_like_api import (
    Commit,
    GitHubLikeApi,
    actions_path,
    issue_path,
    pull_path,
    repo_path,
)
from loopwarden.forges.translation import MOST_TEXT, PullRequest, WorkflowRun, epoch_seconds
from loopwarden.forges.transport import ForgeBusy, Query, Transport, segment, suppress_status
from loopwarden.model.events import Check
from loopwarden.model.names import ForgeName

ACTIONS = "github-actions"
API_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}


class App(Struct):
    name: str = ""
    slug: str = ""


class LinkedPull(Struct):
    """A pull request whose head is the commit that was checked."""

    number: int
    base: BranchRef


class CheckSuiteRef(Struct):
    head_branch: str | None = None


class Output(Struct):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class CheckRun(CiResult, kw_only=True):
    name: str
    output: Output | None = None
    app: App | None = None
    check_suite: CheckSuiteRef | None = None
    pull_requests: list[LinkedPull] | None = None

    def as_check(self, where: ForgeName, actor: str = "", suites: Iterable[WorkflowRun] = ()) -> Check:
        number = run_in(self.html_url)
        suite = next((each for each in suites if each.number == number), WorkflowRun(number))
        check = self.job_check(where, self.name, self.id, suite, actor)
        # An Actions job is also a check run with the same id. Another app has no job, only its output.
        if self.app and self.app.slug != ACTIONS:
            check.job = None
            if (output := self.output) and check.result == "fail":
                texts = filter(None, (output.title, output.summary, output.text))
                check.output = "\n".join(texts)[:MOST_TEXT]
        return check


class Job(CiResult, kw_only=True):
    name: str
    head_branch: str | None = None
    workflow_name: str | None = None

    def as_check(self, where: ForgeName, actor: str = "") -> Check:
        # The run's number is read from the URL, as it must be for the check run that mirrors this job.
        suite = WorkflowRun(run_in(self.html_url), self.workflow_name)
        return self.job_check(where, self.name, self.id, suite, actor)


class Run(CiResult, kw_only=True):
    name: str | None = None
    event: str | None = None
    run_attempt: int = 1
    head_branch: str | None = None
    head_repository: RepositoryRef | None = None
    pull_requests: list[LinkedPull] | None = None

    @property
    def suite(self) -> WorkflowRun:
        return WorkflowRun(self.id, self.name, self.event)

    def as_check(self, where: ForgeName, actor: str = "") -> Check:
        run = run_number(self.id, self.run_attempt)
        return self.workflow_check(where, self.name or "workflow", run, self.suite, actor)


class _CheckRuns(Struct):
    check_runs: list[CheckRun]


class _Runs(Struct):
    workflow_runs: list[Run]


class _Jobs(Struct):
    jobs: list[Job]


class _Branch(Struct):
    commit: Commit


class _RunStatus(Struct):
    status: str


class GitHubApi(GitHubLikeApi):
    FULL_PAGE: ClassVar[Query] = {"per_page": 100}
    LATEST_FIRST: ClassVar[Query] = {"sort": "updated", "direction": "desc"}

    def __init__(self, root: str, token: str | None) -> None:
        self.http = Transport(root, token and f"Bearer {token}", API_HEADERS)

    async def tip(self, repository: str, branch: str) -> str:
        path = f"{repo_path(repository)}/branches/{segment(branch)}"
        return (await self.http.get(path, _Branch)).commit.sha

    async def checks(self, where: ForgeName, sha: str) -> list[Check]:
        """This reads three lists: statuses leave out check runs, and check runs name no workflow."""
        runs = await self._runs(where.repository, sha)
        jobs = await self._jobs(where, sha, runs)
        statuses = await self.statuses(where.repository, sha)
        others = [status.as_check(where.repository, sha) for status in statuses]
        return [*jobs, *others, *(run.as_check(where) for run in runs)]

    async def _runs(self, repository: str, sha: str) -> list[Run]:
        pages = self.http.pages(
            f"{actions_path(repository)}/runs", _Runs, {"head_sha": sha, **self.FULL_PAGE}
        )
        # A repository that uses another CI system may have Actions off, or a token that cannot read it.
        with suppress_status(403, 404):
            return [run async for page in pages for run in page.workflow_runs]
        return []

    async def _jobs(self, where: ForgeName, sha: str, runs: list[Run]) -> list[Check]:
        repo, suites = repo_path(where.repository), [run.suite for run in runs]
        with suppress_status(403):
            pages = self.http.pages(f"{repo}/commits/{segment(sha)}/check-runs", _CheckRuns, self.FULL_PAGE)
            return [each.as_check(where, suites=suites) async for page in pages for each in page.check_runs]
        # A fine-grained token cannot read the check runs of a private repository.
        return [
            replace(job.as_check(where), trigger=run.event)
            for run in runs
            async for page in self.http.pages(f"{repo}/actions/runs/{run.id}/jobs", _Jobs, self.FULL_PAGE)
            for job in page.jobs
        ]

    async def remarks(self, pull: PullRequest) -> list[Remark]:
        path = pull_path(pull.where)
        remarks = await self.remarks_at(f"{issue_path(pull.where)}/comments", pull.loop)
        remarks += await self.remarks_at(f"{path}/comments", pull.loop)
        for review in await self.http.all(f"{path}/reviews", list[PullReview], self.FULL_PAGE):
            if event := review.as_event(pull, review.state.lower()):
                remarks.append(Remark(f"review:{review.id}", epoch_seconds(review.submitted_at), event))
        return remarks

    async def commit_diff(self, repository: str, sha: str) -> str:
        return await self._diff(f"{repo_path(repository)}/commits/{segment(sha)}")

    async def range_diff(self, repository: str, before: str, shas: list[str]) -> str:
        return await self._diff(f"{repo_path(repository)}/compare/{segment(before)}...{segment(shas[-1])}")

    async def _diff(self, path: str) -> str:
        return (await self.http.download(path, "application/vnd.github.diff")).decode(errors="replace")

    async def rerun(self, repository: str, job: str) -> None:
        actions, found = actions_path(repository), await self.job(repository, job)
        if (await self.http.get(f"{actions}/runs/{found.run_id}", _RunStatus)).status != "completed":
            raise ForgeBusy("a job can be run again only once its workflow has ended")
        await self.http.send("POST", f"{actions}/jobs/{found.id}/rerun")

    async def set_label(self, where: ForgeName, label: str, present: bool) -> None:
        if present:
            await self.http.send("POST", f"{issue_path(where)}/labels", {"labels": [label]})
            return
        with suppress_status(404):
            await self.http.send("DELETE", f"{issue_path(where)}/labels/{segment(label)}")
