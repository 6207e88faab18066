"""GitHub's REST API. GitHub's webhooks carry the same check runs, jobs and workflow runs."""

from collections.abc import Iterable
from typing import ClassVar

from msgspec import Struct

from loopwarden.forges.providers import Remark, Revision, oldest_first
from loopwarden.forges.providers.github_like import (
    BranchRef,
    CiResult,
    CommitStatus,
    PullReview,
    RepositoryRef,
    run_in,
    run_number,
)
from loopwarden.forges.providers.github_like_api import (
    CombinedStatus,
    Commit,
    GitHubLikeApi,
    actions_path,
    issue_path,
    pull_path,
    repo_path,
)
from loopwarden.forges.translation import MOST_TEXT, PullRequest, WorkflowRun, amended, epoch_seconds
from loopwarden.forges.transport import ForgeBusy, Query, Transport, segment, suppress_status
from loopwarden.model.events import Check
from loopwarden.model.names import MERGE_QUEUE_PREFIX, ForgeName

ACTIONS = "github-actions"
_MOST_LISTED_COMMITS = 250
"""GitHub lists no more of a pull request's commits than this, however many pages are asked for."""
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
    path: str | None = None
    event: str | None = None
    run_attempt: int = 1
    head_branch: str | None = None
    head_repository: RepositoryRef | None = None
    pull_requests: list[LinkedPull] | None = None

    @property
    def suite(self) -> WorkflowRun:
        """A workflow is known by its file, since ``run-name`` can give each of its runs another name."""
        return WorkflowRun(self.id, self.path or self.name, self.event)

    @property
    def is_chore(self) -> bool:
        """GitHub starts ``dynamic`` runs itself, as for Dependabot. Only code scanning checks a commit."""
        return self.event == "dynamic" and "code-scanning" not in (self.path or "")

    def as_check(self, where: ForgeName, actor: str = "") -> Check:
        run = run_number(self.id, self.run_attempt)
        check = self.workflow_check(where, self.name or "workflow", run, self.suite, actor)
        return amended(check, chore=True) if self.is_chore else check


class _CheckRuns(Struct):
    check_runs: list[CheckRun]


class _Runs(Struct):
    workflow_runs: list[Run]


class _Jobs(Struct):
    jobs: list[Job]


class _Branch(Struct):
    commit: Commit


class _Comparison(Struct):
    commits: list[Commit]


class _RunStatus(Struct):
    status: str = ""
    run_attempt: int = 1


class _GitRef(Struct):
    ref: str
    object: Commit


class GitHubApi(GitHubLikeApi):
    FULL_PAGE: ClassVar[Query] = {"per_page": 100}
    LATEST_FIRST: ClassVar[Query] = {"sort": "updated", "direction": "desc"}

    def __init__(self, root: str, token: str | None) -> None:
        self.http = Transport(root, token and f"Bearer {token}", API_HEADERS)

    async def tip(self, repository: str, branch: str) -> str:
        path = f"{repo_path(repository)}/branches/{segment(branch)}"
        return (await self.http.get(path, _Branch)).commit.sha

    async def revision(self, repository: str, sha: str) -> Revision:
        path = f"{repo_path(repository)}/commits/{segment(sha)}"
        return (await self.http.get(path, Commit, {"per_page": 1})).as_revision()

    async def revisions(self, where: ForgeName) -> list[Revision]:
        commits = await self.http.all(f"{pull_path(where)}/commits", list[Commit], self.FULL_PAGE)
        if len(commits) >= _MOST_LISTED_COMMITS:
            pull = await self.pull(where)
            path = f"{repo_path(where.repository)}/compare/{segment(pull.base)}...{segment(pull.sha)}"
            pages = self.http.pages(path, _Comparison, self.FULL_PAGE)
            commits = [each async for page in pages for each in page.commits]
        return oldest_first([each.as_revision() for each in commits])

    async def statuses(self, repository: str, sha: str) -> list[CommitStatus]:
        path = f"{repo_path(repository)}/commits/{segment(sha)}/status"
        pages = self.http.pages(path, CombinedStatus, self.FULL_PAGE)
        return [status async for page in pages for status in page.statuses or ()]

    async def merge_queue(self, repository: str) -> dict[str, str]:
        path = f"{repo_path(repository)}/git/matching-refs/heads/{MERGE_QUEUE_PREFIX.rstrip('/')}"
        refs = await self.http.get(path, list[_GitRef])
        branches = {each.object.sha: each.ref.removeprefix("refs/heads/") for each in refs}
        return {sha: branch for sha, branch in branches.items() if branch.startswith(MERGE_QUEUE_PREFIX)}

    async def checks(self, where: ForgeName, sha: str) -> list[Check]:
        """This reads three lists: statuses leave out check runs, and check runs name no workflow."""
        runs = await self._runs(where.repository, sha)
        jobs = await self._jobs(where, sha, runs)
        statuses = await self.statuses(where.repository, sha)
        others = [status.as_check(where.repository, sha) for status in statuses]
        chores = {run.id for run in runs if run.is_chore}
        checks = [*jobs, *others, *(run.as_check(where) for run in runs)]
        return [check for check in checks if check.suite not in chores]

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
            job.job_check(where, job.name, job.id, run.suite, "")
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
        """All failed jobs of the run go together, since a new attempt makes the old one's ids useless."""
        found = await self.job(repository, job)
        path = f"{actions_path(repository)}/runs/{found.run_id}"
        run = await self.http.get(path, _RunStatus)
        if run.run_attempt > found.run_attempt:
            return
        if run.status != "completed":
            raise ForgeBusy("a job can be run again only once its workflow has ended")
        await self.http.send("POST", f"{path}/rerun-failed-jobs")

    async def set_label(self, where: ForgeName, label: str, present: bool) -> None:
        if present:
            await self.http.send("POST", f"{issue_path(where)}/labels", {"labels": [label]})
            return
        with suppress_status(404):
            await self.http.send("DELETE", f"{issue_path(where)}/labels/{segment(label)}")
