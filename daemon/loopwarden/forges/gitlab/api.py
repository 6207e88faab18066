"""GitLab's REST API."""

from datetime import UTC, datetime

from loopwarden.forges import facts
from loopwarden.forges.api import Api, Posted, Revision, Said, State, in_order
from loopwarden.forges.gitlab import answers
from loopwarden.forges.gitlab.shapes import NOBODY, User, note
from loopwarden.forges.transport import ForgeRefused, Transport, parse, segment
from loopwarden.model.events import Check
from loopwarden.model.names import ForgeName

_FULL_PAGE = {"per_page": 100}
_DEVELOPER = 30
_STATES = {"success": "success", "failure": "failed"}
_REVIEWS = {"approved this merge request": "approved", "requested changes": "changes_requested"}


class GitLabApi(Api):
    """A job of a fork's pipeline lives in the fork, so its id is ``PROJECT:JOB``."""

    def __init__(self, root: str, token: str | None) -> None:
        self.http = Transport(root, token and f"Bearer {token}")

    async def login(self) -> str:
        return (await self.http.get("/user", User)).username

    async def repository(self, path: str) -> str:
        project = await self.http.get(f"/projects/{segment(path)}", answers.Project)
        return facts.repository_at(project.web_url, project.path_with_namespace)

    async def pulls(self, repository: str, closed_since: float) -> list[facts.Pull]:
        path, kind = f"{self._at(repository)}/merge_requests", list[answers.Request]
        since = datetime.fromtimestamp(closed_since, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        found = await self.http.all(path, kind, {"state": "opened", **_FULL_PAGE})
        changed = await self.http.all(path, kind, {"updated_after": since, **_FULL_PAGE})
        found += [each for each in changed if each.state in ("closed", "merged")]
        return [await self._as_pull(repository, each) for each in found if each.sha]

    async def pull(self, where: ForgeName) -> facts.Pull:
        request = await self.http.get(self._request(where), answers.Request)
        if not request.sha:
            raise ForgeRefused(f"merge request {request.iid} has no commit yet")
        return await self._as_pull(where.repository, request)

    async def revisions(self, where: ForgeName) -> list[Revision]:
        commits = await self.http.all(f"{self._request(where)}/commits", list[answers.Commit], _FULL_PAGE)
        return in_order([Revision(each.id, each.parent_ids or []) for each in reversed(commits)])

    async def with_parents(self, repository: str, revision: Revision) -> Revision:
        if revision.parents:
            return revision
        path = f"{self._at(repository)}/repository/commits/{segment(revision.sha)}"
        return revision._replace(parents=(await self.http.get(path, answers.Commit)).parent_ids or [])

    async def tip(self, repository: str, branch: str) -> str:
        return (
            await self.http.get(
                f"{self._at(repository)}/repository/branches/{segment(branch)}", answers.Branch
            )
        ).commit.id

    async def checks(self, where: ForgeName, sha: str) -> list[Check]:
        pipeline = await self._pipeline(where, sha) if where.number else None
        fork = pipeline.project_id if pipeline else None
        tested = pipeline.sha if pipeline else sha
        path = f"{self._at(where.repository, fork)}/repository/commits/{segment(tested)}/statuses"
        checks = []
        for status in await self.http.all(path, list[answers.Status], _FULL_PAGE):
            job = status.within(pipeline.status) if pipeline else status
            # Only recent versions say which pipeline it is of.
            suite = facts.Suite(status.pipeline_id or (pipeline.id if pipeline else None), "pipeline")
            check = job.as_check(where, sha, f"{self.http.root.scheme}://{where.repository}", suite)
            if status.is_foreign:
                check = facts.checked(
                    where, sha, check.name, check.result, run=status.id, url=status.target_url
                )
            elif fork:
                check.job, check.url = f"{fork}:{status.id}", None
            checks.append(check)
        return checks

    async def remarks(self, pull: facts.Pull) -> list[Said]:
        said = []
        for each in await self._notes(ForgeName(pull.repository, pull.number)):
            user, key, created = each.author or NOBODY, f"comment:{each.id}", facts.moment(each.created_at)
            if not each.system:
                said.append(Said(key, created, note(pull.loop, each.id, user, each.body, each.position)))
            elif review := facts.reviewed(
                pull.loop, pull.sha, user.username, user.bot, _REVIEWS.get(each.body, ""), ""
            ):
                said.append(Said(key, created, review))
        return said

    async def log(self, repository: str, job: str) -> bytes:
        return await self.http.download(f"{self._job(repository, job)}/trace", tail=True)

    async def test_report(self, repository: str, job: str) -> str | None:
        path = self._job(repository, job)
        found = await self.http.get(path, answers.Placed)
        report = await self.http.get(
            f"{path.rpartition('/jobs/')[0]}/pipelines/{found.pipeline.id}/test_report", answers.Report
        )
        # Parallel jobs, such as `rspec 1/3` and `test: [3.12]`, share one suite.
        own = [
            each
            for each in report.test_suites
            if f"{found.name} ".startswith((f"{each.name} ", f"{each.name}: "))
        ]
        failed = [
            case.as_xml() for suite in own for case in suite.test_cases if case.status in ("failed", "error")
        ]
        return f"<testsuites><testsuite>{''.join(failed)}</testsuite></testsuites>" if failed else None

    async def commit_diff(self, repository: str, sha: str) -> str:
        path = f"{self._at(repository)}/repository/commits/{segment(sha)}/diff"
        return "".join(each.as_text() for each in await self.http.all(path, list[answers.Change], _FULL_PAGE))

    async def range_diff(self, repository: str, before: str, shas: list[str]) -> str:
        path = f"{self._at(repository)}/repository/compare"
        comparison = await self.http.get(path, answers.Comparison, {"from": before, "to": shas[-1]})
        return "".join(each.as_text() for each in comparison.diffs)

    async def rerun(self, repository: str, job: str) -> None:
        await self.http.send("POST", f"{self._job(repository, job)}/retry")

    async def may_write(self, repository: str, login: str) -> bool:
        members = await self.http.all(
            f"{self._at(repository)}/members/all", list[answers.Member], {"query": login, **_FULL_PAGE}
        )
        return any(each.username == login and each.access_level >= _DEVELOPER for each in members)

    async def comments(self, where: ForgeName) -> list[Posted]:
        return [
            Posted(each.id, (each.author or NOBODY).username, each.body) for each in await self._notes(where)
        ]

    async def post_comment(self, where: ForgeName, body: str) -> int:
        return parse(
            await self.http.send("POST", f"{self._request(where)}/notes", {"body": body}), answers.Note
        ).id

    async def edit_comment(self, where: ForgeName, comment: int, body: str) -> None:
        await self.http.send("PUT", f"{self._request(where)}/notes/{comment}", {"body": body})

    async def set_status(self, where: ForgeName, sha: str, state: State, description: str) -> bool:
        """It joins the head's pipeline: one of its own would pass for the merge request's latest."""
        if (pipeline := await self._pipeline(where, sha)) is None:
            return False
        path = f"{self._at(where.repository, pipeline.project_id)}/statuses/{segment(pipeline.sha)}"
        status = {"name": facts.STATUS_NAME, "state": _STATES[state], "description": description}
        try:
            await self.http.send("POST", path, {**status, "pipeline_id": pipeline.id})
        except ForgeRefused as refusal:
            # It is in that state already.
            if "Cannot transition" not in str(refusal):
                raise
        return True

    async def set_label(self, where: ForgeName, label: str, present: bool) -> None:
        await self.http.send(
            "PUT", self._request(where), {"add_labels" if present else "remove_labels": label}
        )

    async def _pipeline(self, where: ForgeName, sha: str) -> answers.Pipeline | None:
        """The pipeline that judges this head. Its project is named only if that is a fork."""
        request = await self.http.get(self._request(where), answers.Request)
        if (pipeline := request.head_pipeline) is None or request.sha != sha:
            return None
        fork = None if pipeline.project_id == request.target_project_id else pipeline.project_id
        if pipeline.sha != sha:
            # With merged results it runs on a commit that merges the head into the base.
            path = f"{self._at(where.repository, fork)}/repository/commits/{segment(pipeline.sha)}"
            if sha not in ((await self.http.get(path, answers.Commit)).parent_ids or [])[1:]:
                return None
        return answers.Pipeline(pipeline.id, pipeline.sha, fork, pipeline.status)

    def _at(self, repository: str, fork: int | str | None = None) -> str:
        if fork:
            return f"/projects/{segment(fork)}"
        served_from = self.http.root.path.removesuffix("/api/v4").strip("/")
        path = repository.partition("/")[2]
        return f"/projects/{segment(path.removeprefix(f'{served_from}/'))}"

    def _request(self, where: ForgeName) -> str:
        return f"{self._at(where.repository)}/merge_requests/{where.number}"

    def _job(self, repository: str, job: str) -> str:
        fork, _, number = job.rpartition(":")
        return f"{self._at(repository, fork)}/jobs/{segment(number)}"

    async def _notes(self, where: ForgeName) -> list[answers.Note]:
        return await self.http.all(
            f"{self._request(where)}/notes", list[answers.Note], {"sort": "asc", **_FULL_PAGE}
        )

    async def _as_pull(self, repository: str, request: answers.Request) -> facts.Pull:
        author, branch = request.author or NOBODY, request.source_branch
        if request.source_project_id != request.target_project_id:
            try:
                fork = (
                    await self.http.get(f"/projects/{request.source_project_id}", answers.Project)
                ).path_with_namespace
            except ForgeRefused:
                fork = "ghost/"
            branch = f"{fork.rpartition('/')[0]}:{branch}"
        return facts.Pull(
            repository=repository,
            number=request.iid,
            sha=request.sha or "",
            branch=branch,
            base=request.target_branch,
            author=author.username or None,
            bot=author.bot,
            title=request.title,
            labels=tuple(request.labels),
            draft=request.draft,
            url=request.web_url,
            open=request.state in ("opened", "locked"),
            merged=request.state == "merged",
            updated=facts.moment(request.updated_at),
        )
