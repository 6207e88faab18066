"""GitLab's REST API."""

from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from loopwarden.forges import translation
from loopwarden.forges.providers import ForgeApi, PostedComment, Remark, Revision, StatusState, oldest_first
from loopwarden.forges.providers import gitlab_shapes as shapes
from loopwarden.forges.providers.gitlab_shapes import NOBODY, Commit, MergeRequest, Note, Pipeline, Project
from loopwarden.forges.translation import PullRequest, WorkflowRun, check_event
from loopwarden.forges.transport import ForgeRefused, Query, Transport, parse, segment, suppress_status
from loopwarden.model.events import Check, ReportedFailure
from loopwarden.model.names import ForgeName

_FULL_PAGE = {"per_page": 100}
_DEVELOPER = 30
_MOST_NESTED = 2
"""GitLab allows this many levels of child pipelines."""
_STATES = {"success": "success", "failure": "failed"}
_REVIEW_NOTES = {"approved this merge request": "approved", "requested changes": "changes_requested"}


class GitLabApi(ForgeApi):
    """A job of a fork's pipeline lives in the fork, so this client writes its id as ``PROJECT:JOB``."""

    def __init__(self, root: str, token: str | None) -> None:
        self.http = Transport(root, token and f"Bearer {token}")

    async def login(self) -> str:
        return (await self.http.get("/user", shapes.User)).username

    async def identity(self, path: str) -> translation.RepositoryIdentity:
        project = await self.http.get(f"/projects/{segment(path)}", Project)
        name = translation.repository_name(project.web_url, project.path_with_namespace)
        return translation.RepositoryIdentity(name, project.id)

    async def pulls(self, repository: str, closed_since: float) -> list[PullRequest]:
        path = f"{self._project_path(repository)}/merge_requests"
        since = datetime.fromtimestamp(closed_since, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        found = await self.http.all(path, list[MergeRequest], {"state": "opened", **_FULL_PAGE})
        changed = await self.http.all(path, list[MergeRequest], {"updated_after": since, **_FULL_PAGE})
        found += [each for each in changed if each.state in ("closed", "merged")]
        return [await self._as_pull(repository, each, each.sha) for each in found if each.sha]

    async def pull(self, where: ForgeName) -> PullRequest:
        request = await self.http.get(self._request_path(where), MergeRequest)
        if not request.sha:
            raise ForgeRefused(f"merge request {request.iid} has no commit yet")
        return await self._as_pull(where.repository, request, request.sha)

    async def revisions(self, where: ForgeName) -> list[Revision]:
        commits = await self.http.all(f"{self._request_path(where)}/commits", list[Commit], _FULL_PAGE)
        return oldest_first([each.as_revision() for each in reversed(commits)])

    async def revision(self, repository: str, sha: str) -> Revision:
        return (await self.http.get(self._commit_path(repository, sha), Commit)).as_revision()

    async def pusher(self, where: ForgeName, sha: str) -> str:
        """GitLab's commits name no login, but a push starts its pipeline in the pusher's name."""
        pipeline = await self._head_pipeline(where, sha)
        return pipeline.user.username if pipeline and pipeline.user else ""

    async def with_parents(self, repository: str, revision: Revision) -> Revision:
        return revision._replace(parents=revision.parents or await self._parents(repository, revision.sha))

    async def tip(self, repository: str, branch: str) -> str:
        path = f"{self._project_path(repository)}/repository/branches/{segment(branch)}"
        return (await self.http.get(path, shapes.Branch)).commit.id

    async def checks(self, where: ForgeName, sha: str) -> list[Check]:
        pipeline = await (
            self._head_pipeline(where, sha) if where.number else self._last_pipeline(where, sha)
        )
        tested, fork = (pipeline.sha, pipeline.project_id) if pipeline else (sha, None)
        statuses = await self._statuses(where.repository, tested, fork)
        checks = []
        for status in statuses:
            job = status.in_pipeline(pipeline.status) if pipeline else status
            # Only recent versions of GitLab say which pipeline a status belongs to.
            suite = WorkflowRun(status.pipeline_id or (pipeline.id if pipeline else None), "pipeline")
            check = self._job_check(where, sha, job, suite, fork)
            if status.is_external:
                check = check_event(
                    where, sha, check.name, check.result, run=status.id, url=status.target_url
                )
            checks.append(check)
        if pipeline is None:
            return checks
        triggered = await self._triggered(where, sha, pipeline, WorkflowRun(pipeline.id, "pipeline"))
        # A trigger job is also listed as a status, but with nothing to say that it has no log.
        checks = list({(each.run, each.name): each for each in (*checks, *triggered)}.values())
        members = [each for each in statuses if each.pipeline_id in (None, pipeline.id)]
        return [*checks, *_summary(where, sha, pipeline, members)]

    async def _triggered(
        self, where: ForgeName, sha: str, pipeline: Pipeline, suite: WorkflowRun, depth: int = 0
    ) -> list[Check]:
        """Lists a pipeline's trigger jobs, and the jobs of its child pipelines, which no status tells of."""
        fork, checks = pipeline.project_id, []
        path = f"{self._project_path(where.repository, fork)}/pipelines"
        for trigger in await self._trigger_jobs(f"{path}/{pipeline.id}"):
            child, below = trigger.downstream_pipeline, []
            # A pipeline on another commit is another project's. Only the trigger job speaks for that.
            if child and child.sha == pipeline.sha and not trigger.allow_failure and depth < _MOST_NESTED:
                child = replace(child, project_id=fork)
                child_suite = WorkflowRun(child.id, f"{suite.workflow} > {trigger.name}")
                jobs = await self.http.all(f"{path}/{child.id}/jobs", list[shapes.Job], _FULL_PAGE)
                below = [
                    *(
                        self._job_check(where, sha, job.in_pipeline(child.status), child_suite, fork)
                        for job in jobs
                    ),
                    *await self._triggered(where, sha, child, child_suite, depth + 1),
                ]
            result = trigger.in_pipeline(pipeline.status).result
            if result == "fail" and any(each.result == "fail" for each in below):
                result = "cancelled"  # The child's job is the failure, and must not count twice.
            url = child.web_url if child else None
            check = check_event(where, sha, trigger.name, result, run=trigger.id, url=url, suite=suite)
            if result == "fail":
                reason = (trigger.failure_reason or "GitLab gives no reason").replace("_", " ")
                check.output = f"The pipeline that this job triggers failed, or could not start: {reason}"
            checks += [check, *below]
        return checks

    async def _trigger_jobs(self, pipeline_path: str) -> list[shapes.TriggerJob]:
        """GitLab 19.2 deprecated the first of these routes, and added the second."""
        for route in ("bridges", "trigger_jobs"):
            with suppress_status(403, 404):
                return await self.http.all(f"{pipeline_path}/{route}", list[shapes.TriggerJob], _FULL_PAGE)
        return []

    def _job_check(
        self, where: ForgeName, sha: str, job: shapes.Job, suite: WorkflowRun, fork: int | None
    ) -> Check:
        check = job.as_check(where, sha, f"{self.http.root.scheme}://{where.repository}", suite)
        return replace(check, job=f"{fork}:{job.id}", url=None) if fork else check

    async def _statuses(self, repository: str, sha: str, fork: int | None) -> list[shapes.CommitStatus]:
        path = f"{self._commit_path(repository, sha, fork)}/statuses"
        return await self.http.all(path, list[shapes.CommitStatus], _FULL_PAGE)

    async def remarks(self, pull: PullRequest) -> list[Remark]:
        remarks = []
        for note in await self._notes(pull.where):
            user, state = note.author or NOBODY, _REVIEW_NOTES.get(note.body, "")
            # A review shows only as a system note.
            if note.system:
                event = translation.review_event(pull.loop, pull.sha, user.username, user.bot, state, "")
            else:
                event = note.as_event(pull.loop, user, note.body)
            if event:
                remarks.append(
                    Remark(f"comment:{note.id}", translation.epoch_seconds(note.created_at), event)
                )
        return remarks

    async def log(self, repository: str, job: str) -> bytes:
        return await self.http.download(f"{self._job_path(repository, job)}/trace", tail=True)

    async def test_report(self, repository: str, job: str) -> str | None:
        found = await self.http.get(self._job_path(repository, job), shapes.JobDetails)
        project = self._project_path(repository, fork=job.rpartition(":")[0])
        report = await self.http.get(
            f"{project}/pipelines/{found.pipeline.id}/test_report", shapes.PipelineReport
        )
        failed = [
            case.as_xml()
            for suite in report.test_suites
            # Parallel jobs, such as `rspec 1/3` and `test: [3.12]`, share one suite.
            if f"{found.name} ".startswith((f"{suite.name} ", f"{suite.name}: "))
            for case in suite.test_cases
            if case.status in ("failed", "error")
        ]
        return f"<testsuites><testsuite>{''.join(failed)}</testsuite></testsuites>" if failed else None

    async def commit_diff(self, repository: str, sha: str) -> str:
        path = f"{self._commit_path(repository, sha)}/diff"
        return "".join(
            each.as_text() for each in await self.http.all(path, list[shapes.ChangedFile], _FULL_PAGE)
        )

    async def range_diff(self, repository: str, before: str, shas: list[str]) -> str:
        path = f"{self._project_path(repository)}/repository/compare"
        comparison = await self.http.get(path, shapes.Comparison, {"from": before, "to": shas[-1]})
        if comparison.compare_timeout:
            raise ForgeRefused("GitLab finds the push too large to compare")
        return "".join(each.as_text() for each in comparison.diffs)

    async def rerun(self, repository: str, job: str) -> None:
        await self.http.send("POST", f"{self._job_path(repository, job)}/retry")

    async def may_write(self, repository: str, login: str) -> bool:
        path = f"{self._project_path(repository)}/members/all"
        members = await self.http.all(path, list[shapes.Member], {"query": login, **_FULL_PAGE})
        return any(each.username == login and each.access_level >= _DEVELOPER for each in members)

    async def comments(self, where: ForgeName) -> list[PostedComment]:
        notes = await self._notes(where)
        return [PostedComment(note.id, (note.author or NOBODY).username, note.body) for note in notes]

    async def post_comment(self, where: ForgeName, body: str) -> int:
        answer = await self.http.send("POST", f"{self._request_path(where)}/notes", {"body": body})
        return parse(answer, Note).id

    async def edit_comment(self, where: ForgeName, comment: int, body: str) -> None:
        await self.http.send("PUT", f"{self._request_path(where)}/notes/{comment}", {"body": body})

    async def set_status(self, where: ForgeName, sha: str, state: StatusState, description: str) -> bool:
        """The status joins the head's pipeline, or GitLab would take it for a newer pipeline."""
        if (pipeline := await self._head_pipeline(where, sha)) is None:
            return False
        if state == "success" and pipeline.status in ("failed", "canceled", "skipped"):
            # A status counts as a job. As the only one, it would turn a pipeline that never ran green.
            statuses = await self._statuses(where.repository, pipeline.sha, pipeline.project_id)
            members = {each.name for each in statuses if each.pipeline_id in (None, pipeline.id)}
            if members <= {translation.STATUS_NAME}:
                return False
        path = f"{self._project_path(where.repository, pipeline.project_id)}/statuses/{segment(pipeline.sha)}"
        status = {"name": translation.STATUS_NAME, "state": _STATES[state], "description": description}
        try:
            await self.http.send("POST", path, {**status, "pipeline_id": pipeline.id})
        except ForgeRefused as refusal:
            # GitLab answers so if the status is in that state already.
            if "Cannot transition" not in refusal.forge_message:
                raise
        return True

    async def set_label(self, where: ForgeName, label: str, present: bool) -> None:
        change = {"add_labels" if present else "remove_labels": label}
        await self.http.send("PUT", self._request_path(where), change)

    async def _head_pipeline(self, where: ForgeName, sha: str) -> Pipeline | None:
        """Returns the pipeline that tests this head. Its ``project_id`` is set only if it runs in a fork."""
        request = await self.http.get(self._request_path(where), MergeRequest)
        if (pipeline := request.head_pipeline) is None or request.sha != sha:
            return None
        fork = None if pipeline.project_id == request.target_project_id else pipeline.project_id
        # A merged-results pipeline runs on a commit that merges the head into the base.
        if pipeline.sha != sha and sha not in (await self._parents(where.repository, pipeline.sha, fork))[1:]:
            return None
        return replace(pipeline, project_id=fork)

    async def _last_pipeline(self, where: ForgeName, sha: str) -> Pipeline | None:
        """Returns the newest pipeline of a branch's commit."""
        path = f"{self._project_path(where.repository)}/pipelines"
        query: Query = {"sha": sha, "per_page": 1, **({"ref": where.branch} if where.branch else {})}
        with suppress_status(403, 404):
            if listed := await self.http.get(path, list[Pipeline], query):
                return replace(await self.http.get(f"{path}/{listed[0].id}", Pipeline), project_id=None)
        return None

    async def _parents(self, repository: str, sha: str, fork: int | None = None) -> list[str]:
        return (await self.http.get(self._commit_path(repository, sha, fork), Commit)).parent_ids or []

    async def _notes(self, where: ForgeName) -> list[Note]:
        path = f"{self._request_path(where)}/notes"
        return await self.http.all(path, list[Note], {"sort": "asc", **_FULL_PAGE})

    async def _as_pull(self, repository: str, request: MergeRequest, sha: str) -> PullRequest:
        fork = None
        if request.from_fork:
            with suppress(ForgeRefused):
                project = await self.http.get(f"/projects/{request.source_project_id}", Project)
                fork = project.path_with_namespace
        return request.as_pull(
            repository,
            sha,
            request.author or NOBODY,
            request.labels,
            request.web_url,
            fork,
            request.assignees or (),
        )

    def _project_path(self, repository: str, fork: int | str | None = None) -> str:
        sub_path = self.http.root.path.removesuffix("/api/v4").strip("/")
        path = repository.partition("/")[2].removeprefix(f"{sub_path}/")
        return f"/projects/{segment(fork or path)}"

    def _commit_path(self, repository: str, sha: str, fork: int | None = None) -> str:
        return f"{self._project_path(repository, fork)}/repository/commits/{segment(sha)}"

    def _request_path(self, where: ForgeName) -> str:
        return f"{self._project_path(where.repository)}/merge_requests/{where.number}"

    def _job_path(self, repository: str, job: str) -> str:
        fork, _, number = job.rpartition(":")
        return f"{self._project_path(repository, fork)}/jobs/{segment(number)}"


def _summary(
    where: ForgeName, sha: str, pipeline: Pipeline, members: list[shapes.CommitStatus]
) -> list[Check]:
    """Gives the result of a pipeline that has ended, as it would be without loopwarden's own status in it."""
    jobs = [each.result for each in members if each.name != translation.STATUS_NAME]
    result = shapes.result_of(pipeline.status)
    if result == "fail" and jobs and "fail" not in jobs and len(jobs) < len(members):
        result = "cancelled" if any(each.status == "canceled" for each in members) else "pass"
    if result == "pending" or (result == "pass" and not jobs):
        return []
    ended, suite = translation.epoch_seconds(pipeline.finished_at), WorkflowRun(pipeline.id, "pipeline")
    check = check_event(
        where, sha, "pipeline", result, run=ended, url=pipeline.web_url, suite=suite, summary=True
    )
    if not (errors := (pipeline.yaml_errors or "")[: translation.MOST_TEXT]):
        return [check]
    return [translation.amended(check, output=errors, failures=[ReportedFailure(".gitlab-ci.yml", errors)])]
