"""The provider for GitLab, hosted or self-managed, with one class for each kind of webhook."""

import re

from msgspec import Struct
from msgspec.structs import replace

from loopwarden.errors import BadInput
from loopwarden.forges import translation
from loopwarden.forges.delivery import (
    Delivery,
    equals_secret,
    has_standard_signature,
    parse_payload,
    without_fields,
)
from loopwarden.forges.providers import Provider
from loopwarden.forges.providers.gitlab_api import GitLabApi
from loopwarden.forges.providers.gitlab_shapes import NOBODY, BaseMergeRequest, BaseNote, Job, User, result_of
from loopwarden.forges.translation import Lookup, SourceContext, Translated, WorkflowRun, check_event, ignored
from loopwarden.model.names import ForgeName

HEADERS = ("x-gitlab-event", "idempotency-key")

_MERGE_REF = re.compile(r"refs/merge-requests/([0-9]{1,18})/\w+")


def verify(delivery: Delivery, key: bytes, arrived: float) -> bool:
    token = delivery.headers.get("x-gitlab-token", "")
    return equals_secret(token, key) or has_standard_signature(delivery, key, arrived)


def scrub(delivery: Delivery) -> bytes:
    """A pipeline event carries the values of the pipeline's variables."""
    return without_fields(delivery.body, "variables", "inputs")


class _Kind(Struct):
    object_kind: str = ""


def translate(delivery: Delivery, context: SourceContext) -> list[Translated]:
    """The kind is read from the body, since the header of a system hook does not name it."""
    kind = parse_payload(delivery.body, _Kind).object_kind
    if kind not in _PAYLOADS:
        return translation.unused(kind or delivery.headers.get("x-gitlab-event", ""))
    return parse_payload(delivery.body, _PAYLOADS[kind]).translate(context)


def identify(delivery: Delivery) -> translation.RepositoryIdentity:
    payload = parse_payload(delivery.body, _Payload)
    return translation.RepositoryIdentity(
        payload.name, (payload.project and payload.project.id) or payload.project_id
    )


class _Project(Struct):
    id: int | None = None
    web_url: str | None = None
    homepage: str | None = None
    path_with_namespace: str | None = None


class _Payload(Struct, kw_only=True):
    project: _Project | None = None
    repository: _Project | None = None
    """An older job event has this in place of ``project``."""
    project_id: int | None = None
    user: User | None = None

    @property
    def url(self) -> str:
        project = self.project or self.repository
        if not (url := project and (project.web_url or project.homepage)):
            raise BadInput("the body has no `project.web_url`")
        return url

    @property
    def name(self) -> str:
        return translation.repository_name(
            self.url, self.project.path_with_namespace if self.project else None
        )

    @property
    def actor(self) -> str:
        return (self.user or NOBODY).username


class _PushPayload(_Payload, kw_only=True):
    ref: str
    before: str = ""
    after: str
    user_username: str | None = None

    def translate(self, _: SourceContext, /) -> list[Translated]:
        return translation.push_events(self.name, self.ref, self.before, self.after, self.user_username or "")


class _Commit(Struct):
    id: str


class _Label(Struct):
    title: str


class _MergeRequest(BaseMergeRequest, kw_only=True):
    last_commit: _Commit | None = None
    action: str = ""
    url: str | None = None
    author_id: int | None = None
    source: _Project | None = None
    work_in_progress: bool = False
    oldrev: str | None = None


class _LabelLists(Struct):
    previous: list[_Label] = []
    current: list[_Label] = []


class _Changes(Struct):
    labels: _LabelLists | None = None
    reviewers: object = None


class _Reviewer(Struct):
    username: str = ""
    state: str | None = None


class _MergeRequestPayload(_Payload, kw_only=True):
    object_attributes: _MergeRequest
    labels: list[_Label] | None = None
    changes: _Changes | None = None
    reviewers: list[_Reviewer] | None = None
    assignees: list[User] | None = None

    def translate(self, context: SourceContext, /) -> list[Translated]:
        request, pull = self.object_attributes, self._as_pull()
        if request.action in ("close", "merge"):
            return [pull.close_event(self.actor)]
        if not pull.sha:
            return ignored(f"merge request {pull.number} has no commit yet")
        if request.action == "reopen":
            return [pull.reopen_event(self.actor), pull.head_event()]
        if review := translation.review_event(
            pull.loop, pull.sha, self.actor, False, self._review_state(), ""
        ):
            return [review]
        if request.action not in ("open", "update"):
            return translation.unused("merge_request", request.action)
        pusher = self.actor if request.action == "open" or request.oldrev else ""
        return pull.update_events(pusher, self._changed_labels(), context, request.oldrev)

    def _as_pull(self) -> translation.PullRequest:
        request, user = self.object_attributes, self.user or NOBODY
        # The payload has only the author's id, so the name is known only when the author caused the event.
        author = user if request.action == "open" or (user.id and user.id == request.author_id) else NOBODY
        sha = request.last_commit.id if request.last_commit else ""
        fork = (request.source and request.source.path_with_namespace) or None
        labels = [label.title for label in self.labels or ()]
        pull = request.as_pull(self.name, sha, author, labels, request.url, fork, self.assignees or ())
        draft, merged = pull.draft or request.work_in_progress, pull.merged or request.action == "merge"
        return replace(pull, draft=draft, merged=merged)

    def _review_state(self) -> str:
        """Returns an empty string if the event is no review."""
        if self.object_attributes.action in ("approval", "approved"):
            return "approved"
        objectors = [each.username for each in self.reviewers or () if each.state == "requested_changes"]
        reviewers_changed = self.changes and self.changes.reviewers
        return "changes_requested" if reviewers_changed and self.actor in objectors else ""

    def _changed_labels(self) -> set[str]:
        request, labels = self.object_attributes, self.changes.labels if self.changes else None
        if labels is None or request.action != "update" or request.oldrev:
            return set()
        return {each.title for each in labels.previous} ^ {each.title for each in labels.current}


class _Note(BaseNote, kw_only=True):
    note: str = ""
    action: str = "create"


class _MergeRequestRef(Struct):
    iid: int


class _NotePayload(_Payload, kw_only=True):
    object_attributes: _Note
    merge_request: _MergeRequestRef | None = None

    def translate(self, _: SourceContext, /) -> list[Translated]:
        note = self.object_attributes
        if self.merge_request is None:
            return ignored("the comment is not on a merge request")
        if note.system:
            return ignored("the note is GitLab's own")
        loop = str(ForgeName(self.name, self.merge_request.iid))
        if note.action != "create":
            return translation.dismiss_changed_comment(loop, note.note, "edited")
        return [note.as_event(loop, self.user or NOBODY, note.note)]


class _JobPayload(_Payload, kw_only=True):
    sha: str
    ref: str = ""
    pipeline_id: int | None = None
    build_id: int
    build_name: str
    build_status: str
    build_allow_failure: bool = False

    def translate(self, _: SourceContext, /) -> list[Translated]:
        job = Job(self.build_id, self.build_name, self.build_status, self.build_allow_failure)
        # Any other ref may be a tag or a fork's branch, so the check is then routed by its commit.
        where = ForgeName(self.name, int(ref[1]) if (ref := _MERGE_REF.fullmatch(self.ref)) else None)
        return [job.as_check(where, self.sha, self.url, WorkflowRun(self.pipeline_id), self.actor)]


class _Pipeline(Struct):
    id: int
    sha: str
    status: str
    ref: str | None = None
    tag: bool = False
    source: str | None = None
    finished_at: str | None = None


class _PipelinePayload(_Payload, kw_only=True):
    object_attributes: _Pipeline
    merge_request: _MergeRequestRef | None = None
    builds: list[Job] | None = None

    def translate(self, context: SourceContext, /) -> list[Translated]:
        pipeline = self.object_attributes
        if pipeline.tag:
            return ignored("the pipeline is for a tag")
        number = self.merge_request.iid if self.merge_request else None
        where = ForgeName(self.name, number, None if number else pipeline.ref)
        sha, result, is_child = pipeline.sha, result_of(pipeline.status), pipeline.source == "parent_pipeline"
        # Child pipelines run side by side, often with jobs of one name. Other pipelines replace each other.
        suite = WorkflowRun(pipeline.id, f"child {pipeline.id}" if is_child else "pipeline")
        events: list[Translated] = []
        if result != "pending":
            # Skipped jobs send no event of their own.
            jobs = [job.in_pipeline(pipeline.status) for job in self.builds or ()]
            ended = [job for job in jobs if job.result != "pending"]
            events += [job.as_check(where, sha, self.url, suite, self.actor) for job in ended]
            unexplained = result == "fail" and all(job.result != "fail" for job in jobs)
            failed_by_a_status = unexplained and (jobs or pipeline.source == "external")
            if number or unexplained:
                # A merged-results pipeline runs on a merge commit, and the API maps its jobs to the head.
                # Only the API tells of trigger jobs, and of errors in the pipeline's configuration.
                events.append(Lookup(str(where), "checks", sha))
            if failed_by_a_status and context.has_token:
                # The status may be loopwarden's own. If that kept the head red, a stop could never be lifted.
                return [
                    *events,
                    *ignored("a commit status or a trigger job failed the pipeline, and counts on its own"),
                ]
        if is_child:
            return events or ignored("a child pipeline counts by its jobs")
        run = 0 if result == "pending" else translation.epoch_seconds(pipeline.finished_at)
        url = f"{self.url}/-/pipelines/{pipeline.id}"
        summary = check_event(
            where, sha, "pipeline", result, run=run, url=url, suite=suite, summary=True, actor=self.actor
        )
        return [*events, summary]


_PAYLOADS: dict[str, type[translation.WebhookPayload]] = {
    "build": _JobPayload,
    "merge_request": _MergeRequestPayload,
    "note": _NotePayload,
    "pipeline": _PipelinePayload,
    "push": _PushPayload,
}

PROVIDER = Provider(HEADERS, verify, scrub, translate, GitLabApi, identify=identify)
