"""The provider for Gitea, and for Forgejo, which has kept Gitea's webhooks and API."""

import re
from typing import ClassVar

from msgspec import Struct
from msgspec.structs import replace

from loopwarden.forges import translation
from loopwarden.forges.delivery import Delivery, is_hex_hmac, parse_payload, without_fields
from loopwarden.forges.providers import Provider, Remark, Revision, github_like, oldest_first
from loopwarden.forges.providers.github_like import CommitStatus, Label, Payload, PullReview, run_in
from loopwarden.forges.providers.github_like_api import (
    ActionsJob,
    CombinedStatus,
    Commit,
    GitHubLikeApi,
    actions_path,
    issue_path,
    pull_path,
    repo_path,
)
from loopwarden.forges.translation import Lookup, SourceContext, Translated, WorkflowRun, epoch_seconds
from loopwarden.forges.transport import ForgeRefused, Query, Transport, parse, segment
from loopwarden.model.events import Check
from loopwarden.model.names import ForgeName

HEADERS = ("x-gitea-event", "x-gitea-delivery", "x-forgejo-event", "x-forgejo-delivery")

_JOB_URL = re.compile(r"/actions/runs/[0-9]+/jobs/[0-9]+(?:/attempt/[0-9]+)?$")
_JOB_STATUS_NAME = re.compile(r"(?:(.*?) / )?(.+) \((\w+)\)")
_CANCELLED_DESCRIPTIONS = ("Has been cancelled", "Has been skipped")
_RUN_REF = re.compile(r"@refs/(?:pull/([0-9]{1,18})/head|heads/(\S+))$")
_REVIEW_STATES = {"APPROVED": "approved", "REQUEST_CHANGES": "changes_requested", "COMMENT": "commented"}
_REVIEW_EVENTS = {
    "pull_request_approved": "approved",
    "pull_request_rejected": "changes_requested",
    "pull_request_comment": "commented",
}
_COMMIT_ALONE = {"stat": "false", "files": "false", "verification": "false"}
"""Without this query, Gitea works out the diff and checks the signature of each commit that it lists."""
_OWNED_BY_A_USER = 405
_LABEL_COLOUR = "#d93f0b"


def verify(delivery: Delivery, key: bytes, _arrived: float) -> bool:
    """Gitea signs the JSON inside a form, whereas GitHub signs the whole form."""
    return is_hex_hmac(_header(delivery, "signature"), key, delivery.payload)


def scrub(delivery: Delivery) -> bytes:
    """Old versions put the webhook's secret in every body."""
    return without_fields(delivery.payload, "secret")


def translate(delivery: Delivery, context: SourceContext) -> list[Translated]:
    kind = _header(delivery, "event")
    if kind in _REVIEW_EVENTS:
        return parse_payload(delivery.payload, _ReviewPayload).with_state(_REVIEW_EVENTS[kind])
    if kind not in _PAYLOADS:
        return translation.unused(kind)
    return parse_payload(delivery.payload, _PAYLOADS[kind]).translate(context)


def identify(delivery: Delivery) -> translation.RepositoryIdentity:
    if _PAYLOADS.get(_header(delivery, "event")) is _ForgejoRunPayload:
        return parse_payload(delivery.payload, _ForgejoRunPayload).run.repository.identity
    return github_like.identify(delivery)


def _header(delivery: Delivery, name: str) -> str:
    return delivery.headers.get(f"x-gitea-{name}") or delivery.headers.get(f"x-forgejo-{name}", "")


def _as_job(check: Check, status: CommitStatus) -> Check:
    """Actions also reports a job as a status named ``WORKFLOW / JOB (TRIGGER)``. This splits that name."""
    if not (_JOB_URL.search(status.target_url or "") and (match := _JOB_STATUS_NAME.fullmatch(check.name))):
        return check
    result = "cancelled" if status.description in _CANCELLED_DESCRIPTIONS else check.result
    (workflow, name, trigger), suite = match.groups(), run_in(status.target_url)
    # The run is left unknown, since a status's id cannot be compared with the job's own attempts.
    return replace(check, name=name, result=result, run=None, suite=suite, workflow=workflow, trigger=trigger)


class _StatusPayload(github_like.StatusPayload):
    def as_check(self, repository: str, sha: str, actor: str = "") -> Check:
        return _as_job(super().as_check(repository, sha, actor), self)


class _JobOrRun(github_like.CiResult, kw_only=True):
    name: str = ""
    path: str = ""
    run_attempt: int = 0
    started_at: str | None = None
    completed_at: str | None = None


class _JobPayload(Payload, kw_only=True):
    workflow_job: _JobOrRun

    def translate(self, _: SourceContext, /) -> list[Translated]:
        job = self.workflow_job
        # Gitea counts an attempt when the job starts. A queued job still has the previous attempt's number.
        ran = job.status == "in_progress" or job.conclusion in ("success", "failure")
        attempt = job.run_attempt if ran or epoch_seconds(job.started_at) else job.run_attempt + 1
        run, suite = github_like.run_number(job.id, attempt), WorkflowRun(run_in(job.html_url))
        return [job.job_check(ForgeName(self.repository.name), job.name, run, suite, self.actor)]


class _RunPayload(Payload, kw_only=True):
    workflow_run: _JobOrRun
    workflow: github_like.Workflow | None = None

    def translate(self, _: SourceContext, /) -> list[Translated]:
        run = self.workflow_run
        number, branch = ref.groups() if (ref := _RUN_REF.search(run.path)) else (None, None)
        where = ForgeName(self.repository.name, int(number) if number else None, branch)
        name = (self.workflow and self.workflow.name) or run.path.partition("@")[0]
        # A run keeps its id and counts no attempts, so only its end time tells a re-run from a redelivery.
        ended, suite = epoch_seconds(run.completed_at), WorkflowRun(run_in(run.html_url), name)
        return [run.workflow_check(where, name, ended, suite, self.actor)]


class _ForgejoRun(Struct):
    repository: github_like.Repository
    commit_sha: str
    workflow_id: str
    status: str
    html_url: str | None = None
    stopped: str | None = None


class _ForgejoRunPayload(Struct):
    run: _ForgejoRun

    def translate(self, _: SourceContext, /) -> list[Translated]:
        """Forgejo reports only the end of a run, so its jobs are looked up."""
        run, sha, ended = self.run, self.run.commit_sha, epoch_seconds(self.run.stopped)
        where, result = ForgeName(run.repository.name), github_like.result_of(run.status)
        return [
            translation.check_event(
                where, sha, run.workflow_id, result, run=ended, url=run.html_url, summary=True
            ),
            Lookup(str(where), "checks", sha),
        ]


class _DeletePayload(Payload, kw_only=True):
    ref: str
    ref_type: str

    def translate(self, _: SourceContext, /) -> list[Translated]:
        if self.ref_type != "branch":
            return translation.ignored("what was deleted is not a branch")
        return translation.push_events(self.repository.name, f"refs/heads/{self.ref}", "", "", self.actor)


class _ReviewText(Struct):
    content: str = ""


class _ReviewPayload(Payload, kw_only=True):
    pull_request: github_like.Pull
    review: _ReviewText

    def with_state(self, state: str) -> list[Translated]:
        """The delivery leaves out the review's comments on lines, so they are looked up."""
        pull, user = self.pull_request.as_pull(self.repository.name), self.sender or github_like.NOBODY
        event = translation.review_event(
            pull.loop, pull.sha, user.login, user.bot, state, self.review.content
        )
        return [*github_like.review_or_ignored(event), Lookup(pull.loop, "remarks")]


_PAYLOADS: dict[str, type[translation.WebhookPayload]] = {
    "action_run_failure": _ForgejoRunPayload,
    "action_run_recover": _ForgejoRunPayload,
    "action_run_success": _ForgejoRunPayload,
    "delete": _DeletePayload,
    "issue_comment": github_like.CommentPayload,
    "pull_request": github_like.PullPayload,
    "push": github_like.PushPayload,
    "status": _StatusPayload,
    "workflow_job": _JobPayload,
    "workflow_run": _RunPayload,
}


class _Tip(Struct):
    id: str


class _Branch(Struct):
    commit: _Tip


class _ListedRun(Struct):
    id: int
    head_sha: str = ""
    html_url: str | None = None


class _Runs(Struct):
    workflow_runs: list[_ListedRun] | None = None


class _Jobs(Struct):
    jobs: list[ActionsJob] | None = None


class GiteaApi(GitHubLikeApi):
    FULL_PAGE: ClassVar[Query] = {"limit": 50}
    LATEST_FIRST: ClassVar[Query] = {"sort": "recentupdate", "limit": 10}

    def __init__(self, root: str, token: str | None) -> None:
        self.http = Transport(root, token and f"token {token}")

    async def tip(self, repository: str, branch: str) -> str:
        return (await self.http.get(f"{repo_path(repository)}/branches/{segment(branch)}", _Branch)).commit.id

    async def revision(self, repository: str, sha: str) -> Revision:
        path = f"{repo_path(repository)}/git/commits/{segment(sha)}"
        return (await self.http.get(path, Commit, _COMMIT_ALONE)).as_revision()

    async def revisions(self, where: ForgeName) -> list[Revision]:
        query = {**self.FULL_PAGE, **_COMMIT_ALONE}
        commits = await self.http.all(f"{pull_path(where)}/commits", list[Commit], query)
        return oldest_first([each.as_revision() for each in commits])

    async def statuses(self, repository: str, sha: str) -> list[CommitStatus]:
        path = f"{repo_path(repository)}/commits/{segment(sha)}/status"
        return await self.http.all_by_count(
            path, CombinedStatus, lambda page: page.statuses or [], self.FULL_PAGE
        )

    async def checks(self, where: ForgeName, sha: str) -> list[Check]:
        checks = []
        for status in await self.statuses(where.repository, sha):
            check, url = _as_job(status.as_check(where.repository, sha), status), status.target_url or ""
            # The API gives an Actions job's URL without the host.
            if url.startswith("/") and _JOB_URL.search(url):
                check.url = f"{self.http.root.scheme}://{where.repository.partition('/')[0]}{url[:1000]}"
            checks.append(check)
        return checks

    async def job_of(self, where: ForgeName, sha: str, name: str, suite: int | None = None) -> str | None:
        """A status does not give the job's id, so this lists the runs. Only the repository's owner may."""
        path = f"{actions_path(where.repository)}/runs"
        runs = (await self.http.get(path, _Runs, {"head_sha": sha, **self.FULL_PAGE})).workflow_runs or []
        ids = [run.id for run in runs if run.head_sha == sha and suite in (None, run_in(run.html_url))]
        for run_id in sorted(ids, reverse=True):
            async for page in self.http.pages(f"{path}/{run_id}/jobs", _Jobs, self.FULL_PAGE):
                if named := [job for job in page.jobs or () if job.name == name]:
                    return str(named[0].id)
        return None

    async def remarks(self, pull: translation.PullRequest) -> list[Remark]:
        path = f"{pull_path(pull.where)}/reviews"
        remarks = await self.remarks_at(f"{issue_path(pull.where)}/comments", pull.loop)
        for review in await self.http.all(path, list[PullReview], self.FULL_PAGE):
            if (state := _REVIEW_STATES.get(review.state)) is None:
                continue
            submitted = epoch_seconds(review.submitted_at)
            if event := review.as_event(pull, state):
                remarks.append(Remark(f"review:{review.id}", submitted, event))
            if review.comments_count:
                inline = await self.remarks_at(f"{path}/{review.id}/comments", pull.loop)
                remarks += [each._replace(created=max(each.created, submitted)) for each in inline]
        return remarks

    async def may_write(self, repository: str, login: str) -> bool:
        """Only an administrator may read a user's permission. Other tokens fall back on the assignees."""
        try:
            return await super().may_write(repository, login)
        except ForgeRefused as refusal:
            # Assignees all have write access, unless the repository has teams, which can add readers.
            if refusal.status != 403 or await self._has_teams(repository):
                raise
        users = await self.http.all(f"{repo_path(repository)}/assignees", list[github_like.User])
        return any(each.login == login for each in users)

    async def _has_teams(self, repository: str) -> bool:
        try:
            await self.http.get(f"{repo_path(repository)}/teams", object)
        except ForgeRefused as refusal:
            return refusal.status != _OWNED_BY_A_USER
        return True

    async def commit_diff(self, repository: str, sha: str) -> str:
        diff = await self.http.download(f"{repo_path(repository)}/git/commits/{segment(sha)}.diff")
        return diff.decode(errors="replace")

    async def rerun(self, repository: str, job: str) -> None:
        raise ForgeRefused("Gitea 1.25 has no API to run a job again")

    async def set_label(self, where: ForgeName, label: str, present: bool) -> None:
        path = f"{issue_path(where)}/labels"
        if not present:
            for each in await self.http.all(path, list[Label]):
                if each.name == label:
                    await self.http.send("DELETE", f"{path}/{each.id}")
            return
        # Gitea silently skips a label that neither the repository nor its organisation has defined.
        labels = parse(await self.http.send("POST", path, {"labels": [label]}), list[Label])
        if all(each.name != label for each in labels):
            definition = {"name": label, "color": _LABEL_COLOUR}
            await self.http.send("POST", f"{repo_path(where.repository)}/labels", definition)
            await self.http.send("POST", path, {"labels": [label]})


PROVIDER = Provider(HEADERS, verify, scrub, translate, GiteaApi, owner_is_login=True, identify=identify)
