"""GitLab's deliveries."""

import re

from msgspec import Struct

from loopwarden.errors import BadInput
from loopwarden.forges import facts
from loopwarden.forges.delivery import Context, Delivery, Found, Lookup, decode, ignored, unused, without
from loopwarden.forges.gitlab.shapes import NOBODY, Job, Position, User, note, result_of
from loopwarden.forges.signatures import same, standard_signed
from loopwarden.model.names import ForgeName

HEADERS = ("x-gitlab-event", "idempotency-key")

_MERGE_REF = re.compile(r"refs/merge-requests/([0-9]{1,18})/\w+")


def verify(delivery: Delivery, key: bytes, arrived: float) -> bool:
    return same(delivery.headers.get("x-gitlab-token", ""), key) or standard_signed(delivery, key, arrived)


def scrub(delivery: Delivery) -> bytes:
    """A pipeline comes with the values of its variables."""
    return without(delivery.body, "variables", "inputs")


class _Kind(Struct):
    object_kind: str = ""


def translate(delivery: Delivery, context: Context) -> list[Found]:
    """The body names its kind also where the header does not, as with a system hook."""
    kind = decode(delivery.body, _Kind).object_kind
    if kind not in _READERS:
        return unused(kind or delivery.headers.get("x-gitlab-event", ""))
    return _READERS[kind](delivery, context)


class _Project(Struct):
    web_url: str | None = None
    homepage: str | None = None
    path_with_namespace: str | None = None


class _Payload(Struct, kw_only=True):
    project: _Project | None = None
    repository: _Project | None = None
    """All that an older job event has."""
    user: User | None = None

    @property
    def url(self) -> str:
        project = self.project or self.repository
        if not (url := project and (project.web_url or project.homepage)):
            raise BadInput("the body has no `project.web_url`")
        return url

    @property
    def name(self) -> str:
        return facts.repository_at(self.url, self.project.path_with_namespace if self.project else None)

    @property
    def actor(self) -> str:
        return (self.user or NOBODY).username


class _Push(_Payload, kw_only=True):
    ref: str
    before: str = ""
    after: str
    user_username: str | None = None


def _push(delivery: Delivery, _: Context) -> list[Found]:
    body = decode(delivery.body, _Push)
    return facts.pushed(body.name, body.ref, body.before, body.after, body.user_username or "")


class _Commit(Struct):
    id: str


class _Label(Struct):
    title: str


class _Request(Struct):
    iid: int
    source_branch: str
    target_branch: str
    last_commit: _Commit | None = None
    action: str = ""
    state: str = "opened"
    title: str = ""
    url: str | None = None
    author_id: int | None = None
    source_project_id: int | None = None
    target_project_id: int | None = None
    source: _Project | None = None
    draft: bool = False
    work_in_progress: bool = False
    updated_at: str | None = None
    oldrev: str | None = None


class _Relabelling(Struct):
    previous: list[_Label] = []
    current: list[_Label] = []


class _Changes(Struct):
    labels: _Relabelling | None = None
    reviewers: object = None


class _Reviewer(Struct):
    username: str = ""
    state: str | None = None


class _RequestPayload(_Payload, kw_only=True):
    object_attributes: _Request
    labels: list[_Label] | None = None
    changes: _Changes | None = None
    reviewers: list[_Reviewer] | None = None

    def as_pull(self, sha: str) -> facts.Pull:
        request, user = self.object_attributes, self.user or NOBODY
        # The author is given by number alone, so the name is known only when the author is who acted.
        author = user if request.action == "open" or (user.id and user.id == request.author_id) else NOBODY
        branch = request.source_branch
        if request.source_project_id != request.target_project_id:
            fork = (request.source and request.source.path_with_namespace) or "ghost/"
            branch = f"{fork.rpartition('/')[0]}:{branch}"
        return facts.Pull(
            repository=self.name,
            number=request.iid,
            sha=sha,
            branch=branch,
            base=request.target_branch,
            author=author.username or None,
            bot=author.bot,
            title=request.title,
            labels=tuple(label.title for label in self.labels or ()),
            draft=request.draft or request.work_in_progress,
            url=request.url,
            open=request.state in ("opened", "reopened", "locked"),
            merged=request.action == "merge" or request.state == "merged",
            updated=facts.moment(request.updated_at),
        )

    def review_state(self) -> str | None:
        if self.object_attributes.action in ("approval", "approved"):
            return "approved"
        objecting = [each.username for each in self.reviewers or () if each.state == "requested_changes"]
        return (
            "changes_requested"
            if self.changes and self.changes.reviewers and self.actor in objecting
            else None
        )


def _merge_request(delivery: Delivery, context: Context) -> list[Found]:
    body = decode(delivery.body, _RequestPayload)
    request = body.object_attributes
    pull = body.as_pull(request.last_commit.id if request.last_commit else "")
    if request.action in ("close", "merge"):
        return [pull.closing(body.actor)]
    if not pull.sha:
        return ignored(f"merge request {pull.number} has no commit yet")
    if request.action == "reopen":
        return [pull.reopening(body.actor), pull.head(body.actor)]
    if (state := body.review_state()) and (
        review := facts.reviewed(pull.loop, pull.sha, body.actor, False, state, "")
    ):
        return [review]
    if request.action not in ("open", "update"):
        return unused("merge_request", request.action)
    labels = (
        body.changes.labels if body.changes and request.action == "update" and not request.oldrev else None
    )
    changed = (
        {each.title for each in labels.previous} ^ {each.title for each in labels.current} if labels else ()
    )
    return pull.changed(body.actor, changed, context, request.oldrev)


class _Note(Struct):
    id: int
    note: str = ""
    system: bool = False
    action: str = "create"
    position: Position | None = None


class _Numbered(Struct):
    iid: int


class _NotePayload(_Payload, kw_only=True):
    object_attributes: _Note
    merge_request: _Numbered | None = None


def _note(delivery: Delivery, _: Context) -> list[Found]:
    body = decode(delivery.body, _NotePayload)
    said = body.object_attributes
    if body.merge_request is None:
        return ignored("the comment is not on a merge request")
    if said.system:
        return ignored("the note is GitLab's own")
    loop = str(ForgeName(body.name, body.merge_request.iid))
    if said.action != "create":
        return facts.comment_changed(loop, said.note, "edited")
    return [note(loop, said.id, body.user or NOBODY, said.note, said.position)]


class _JobPayload(_Payload, kw_only=True):
    sha: str
    ref: str = ""
    pipeline_id: int | None = None
    build_id: int
    build_name: str
    build_status: str
    build_allow_failure: bool = False


def _job(delivery: Delivery, _: Context) -> list[Found]:
    body = decode(delivery.body, _JobPayload)
    job = Job(body.build_id, body.build_name, body.build_status, body.build_allow_failure)
    # A plain ref may be a tag or a fork's branch, so only the commit can place the job.
    number = int(ref[1]) if (ref := _MERGE_REF.fullmatch(body.ref)) else None
    return [
        job.as_check(
            ForgeName(body.name, number), body.sha, body.url, facts.Suite(body.pipeline_id), body.actor
        )
    ]


class _Pipeline(Struct):
    id: int
    sha: str
    status: str
    ref: str | None = None
    tag: bool = False
    source: str | None = None
    finished_at: str | None = None

    @property
    def suite(self) -> facts.Suite:
        """Child pipelines run side by side, often with jobs of one name. Others replace each other."""
        return facts.Suite(self.id, f"child {self.id}" if self.source == "parent_pipeline" else "pipeline")


class _PipelinePayload(_Payload, kw_only=True):
    object_attributes: _Pipeline
    merge_request: _Numbered | None = None
    builds: list[Job] | None = None


def _pipeline(delivery: Delivery, context: Context) -> list[Found]:
    body = decode(delivery.body, _PipelinePayload)
    pipeline, jobs = body.object_attributes, body.builds or []
    if pipeline.tag:
        return ignored("the pipeline is for a tag")
    number = body.merge_request.iid if body.merge_request else None
    where, result = ForgeName(body.name, number, None if number else pipeline.ref), result_of(pipeline.status)
    found: list[Found] = []
    if result != "pending":
        # Jobs that were skipped send no event of their own.
        ended_jobs = [job for each in jobs if (job := each.within(pipeline.status)).result != "pending"]
        found += [
            job.as_check(where, pipeline.sha, body.url, pipeline.suite, body.actor) for job in ended_jobs
        ]
        unexplained = result == "fail" and (jobs or pipeline.source == "external") and not _any_failed(jobs)
        if number or unexplained:
            # With merged results, the pipeline's commit is not the head that it judges.
            found.append(Lookup(str(where), "checks", pipeline.sha))
        if unexplained and context.has_token:
            # That may be loopwarden's own, which must not keep the head from the green that lifts a stop.
            return [*found, *ignored("a commit status failed the pipeline, and counts on its own")]
    if pipeline.source == "parent_pipeline":
        return found or ignored("a child pipeline counts by its jobs")
    url, ended = (
        f"{body.url}/-/pipelines/{pipeline.id}",
        0 if result == "pending" else facts.moment(pipeline.finished_at),
    )
    return [
        *found,
        facts.checked(
            where,
            pipeline.sha,
            "pipeline",
            result,
            run=ended,
            url=url,
            suite=pipeline.suite,
            summary=True,
            actor=body.actor,
        ),
    ]


def _any_failed(jobs: list[Job]) -> bool:
    return any(job.result == "fail" for job in jobs)


_READERS = {
    "build": _job,
    "merge_request": _merge_request,
    "note": _note,
    "pipeline": _pipeline,
    "push": _push,
}
