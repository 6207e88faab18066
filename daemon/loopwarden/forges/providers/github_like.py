"""The JSON objects and webhook payloads that Gitea has copied from GitHub. Other fields are skipped."""

import re

from msgspec import Struct

from loopwarden.forges import translation
from loopwarden.forges.delivery import Delivery, parse_payload
from loopwarden.forges.translation import (
    LabelChange,
    PullRequest,
    SourceContext,
    Translated,
    WorkflowRun,
    check_event,
    ignored,
)
from loopwarden.model.events import Check, CheckResult, Comment, Review
from loopwarden.model.names import ForgeName

_RUN_URL = re.compile(r"/actions/runs/([0-9]{1,18})(?:/|$)")
_PUSH_ACTIONS = {"opened", "synchronize", "synchronized"}
_UPDATE_ACTIONS = {"edited", "converted_to_draft", "ready_for_review", "assigned", "unassigned"}
_LABEL_ACTIONS = {"labeled", "unlabeled", "label_updated", "label_cleared"}
_ACTIONS_USERS = ("gitea-actions", "forgejo-actions")
_PASS_OR_FAIL: dict[str, CheckResult] = {"success": "pass", "failure": "fail"}
_STATES: dict[str, CheckResult] = {**_PASS_OR_FAIL, "error": "fail", "pending": "pending"}
NEEDS_APPROVAL = "action_required"
_CONCLUSIONS: dict[str, CheckResult] = {
    **_PASS_OR_FAIL,
    "timed_out": "fail",
    "startup_failure": "fail",
    NEEDS_APPROVAL: "pending",
}


class User(Struct, frozen=True):
    login: str = ""
    type: str = ""

    @property
    def bot(self) -> bool:
        return self.type == "Bot" or self.login.endswith("[bot]") or self.login in _ACTIONS_USERS


NOBODY = User()


class Repository(Struct):
    html_url: str
    full_name: str
    id: int | None = None

    @property
    def name(self) -> str:
        return translation.repository_name(self.html_url, self.full_name)

    @property
    def identity(self) -> translation.RepositoryIdentity:
        return translation.RepositoryIdentity(self.name, self.id)


class Label(Struct):
    name: str
    id: int = 0


class RepositoryRef(Struct):
    id: int | None = None
    full_name: str = ""


class BranchRef(Struct):
    """The head or the base of a pull request."""

    ref: str
    sha: str = ""
    repo: RepositoryRef | None = None


class Pull(Struct):
    number: int
    head: BranchRef
    base: BranchRef
    user: User | None = None
    title: str = ""
    state: str = "open"
    draft: bool = False
    merged: bool | None = None
    merged_at: str | None = None
    labels: list[Label] | None = None
    html_url: str | None = None
    updated_at: str | None = None
    assignee: User | None = None
    assignees: list[User] | None = None

    def as_pull(self, repository: str) -> PullRequest:
        user, branch, head_repo = self.user or NOBODY, self.head.ref, self.head.repo
        if self.base.repo is not None and (head_repo is None or head_repo.id != self.base.repo.id):
            branch = translation.fork_branch(head_repo.full_name if head_repo else None, branch)
        return PullRequest(
            repository=repository,
            number=self.number,
            sha=self.head.sha,
            branch=branch,
            base=self.base.ref,
            author=user.login or None,
            bot=user.bot,
            title=self.title,
            labels=tuple(label.name for label in self.labels or ()),
            draft=self.draft,
            url=self.html_url,
            open=self.state == "open",
            merged=bool(self.merged or self.merged_at),
            updated=translation.epoch_seconds(self.updated_at),
            assignees=tuple(
                each.login
                for each in self.assignees or [self.assignee or NOBODY]
                if each.login and not each.bot
            ),
        )


class PullComment(Struct):
    """A comment on a pull request, or on a line of its diff."""

    id: int
    body: str | None = None
    user: User | None = None
    created_at: str | None = None
    path: str | None = None
    line: int | None = None

    def as_event(self, loop: str) -> Comment:
        user = self.user or NOBODY
        # GitHub numbers the two kinds of comment separately, so their ids can collide.
        key = f"{'inline' if self.path else 'comment'}:{self.id}"
        place = f"{self.path}:{self.line}" if self.path and self.line else self.path or ""
        return translation.comment_event(loop, key, user.login, user.bot, self.body or "", place)

    def after_action(self, action: str, where: ForgeName) -> list[Translated]:
        if action != "created":
            return translation.dismiss_changed_comment(str(where), self.body or "", action)
        return [self.as_event(str(where))]


class PullReview(Struct):
    id: int
    state: str
    body: str | None = None
    user: User | None = None
    commit_id: str | None = None
    submitted_at: str | None = None
    comments_count: int = 0
    """Only Gitea sends this."""

    def as_event(self, pull: PullRequest, state: str) -> Review | Comment | None:
        user, sha = self.user or NOBODY, self.commit_id or pull.sha
        return translation.review_event(pull.loop, sha, user.login, user.bot, state, self.body or "")


class CommitStatus(Struct, kw_only=True):
    id: int
    context: str
    state: str = ""
    status: str = ""
    """Gitea's API has this in place of ``state``."""
    description: str | None = None
    target_url: str | None = None

    def as_check(self, repository: str, sha: str, actor: str = "") -> Check:
        where, result = ForgeName(repository), _STATES.get(self.state or self.status, "cancelled")
        return check_event(where, sha, self.context, result, run=self.id, url=self.target_url, actor=actor)


class CiResult(Struct, kw_only=True):
    """The fields that a job, a check run and a workflow run all have."""

    id: int
    head_sha: str
    status: str = ""
    conclusion: str | None = None
    html_url: str | None = None

    @property
    def result(self) -> CheckResult:
        return result_of(self.conclusion) if self.conclusion or self.status == "completed" else "pending"

    def job_check(self, where: ForgeName, name: str, run: int, suite: WorkflowRun, actor: str) -> Check:
        sha, url = self.head_sha, self.html_url
        return check_event(
            where, sha, name, self.result, run=run, job=self.id, url=url, suite=suite, actor=actor
        )

    def workflow_check(self, where: ForgeName, name: str, run: int, suite: WorkflowRun, actor: str) -> Check:
        sha, url = self.head_sha, self.html_url
        check = check_event(
            where, sha, name, self.result, run=run, url=url, suite=suite, summary=True, actor=actor
        )
        awaits_approval = NEEDS_APPROVAL in (self.status, self.conclusion)
        return translation.amended(check, blocked=True) if awaits_approval else check


class Workflow(Struct):
    name: str = ""


def result_of(conclusion: str | None) -> CheckResult:
    return _CONCLUSIONS.get(conclusion or "", "cancelled")


def run_in(url: str | None) -> int | None:
    """Returns the number of the Actions run that a URL belongs to."""
    return int(match[1]) if (match := _RUN_URL.search(url or "")) else None


def run_number(run_id: int, attempt: int) -> int:
    """Returns a number that rises with each attempt, for a job or run that keeps its id when it is re-run."""
    return run_id * 1000 + min(attempt, 999)


def review_or_ignored(event: Review | Comment | None) -> list[Translated]:
    return [event] if event else ignored("the review has no verdict and no text of its own")


class Payload(Struct, kw_only=True):
    repository: Repository
    sender: User | None = None
    action: str = ""

    @property
    def actor(self) -> str:
        return (self.sender or NOBODY).login


def identify(delivery: Delivery) -> translation.RepositoryIdentity:
    return parse_payload(delivery.payload, Payload).repository.identity


class StatusPayload(CommitStatus, kw_only=True):
    sha: str
    repository: Repository
    sender: User | None = None

    def translate(self, _: SourceContext, /) -> list[Translated]:
        return [self.as_check(self.repository.name, self.sha, (self.sender or NOBODY).login)]


class PushPayload(Payload, kw_only=True):
    ref: str
    before: str = ""
    after: str

    def translate(self, _: SourceContext, /) -> list[Translated]:
        return translation.push_events(self.repository.name, self.ref, self.before, self.after, self.actor)


class _Changes(Struct):
    added_labels: list[Label] | None = None
    removed_labels: list[Label] | None = None


class PullPayload(Payload, kw_only=True):
    pull_request: Pull
    before: str | None = None
    label: Label | None = None
    changes: _Changes | None = None

    def translate(self, context: SourceContext, /) -> list[Translated]:
        pull = self.pull_request.as_pull(self.repository.name)
        if self.action == "closed":
            return [pull.close_event(self.actor)]
        if self.action == "reopened":
            return [pull.reopen_event(self.actor), pull.head_event()]
        if self.action in _LABEL_ACTIONS:
            changes = self.changes or _Changes()
            labels = [self.label, *(changes.added_labels or ()), *(changes.removed_labels or ())]
            names = [label.name for label in labels if label]
            unnamed = [LabelChange(pull.loop)] if context.own_labels and not names else []
            return [*unnamed, *pull.update_events("", names, context)]
        if self.action in _PUSH_ACTIONS:
            return pull.update_events(self.actor, (), context, self.before)
        if self.action in _UPDATE_ACTIONS:
            return pull.update_events("", (), context)
        return translation.unused("pull_request", self.action)


class _Issue(Struct):
    number: int
    pull_request: dict[str, object] | None = None


class CommentPayload(Payload, kw_only=True):
    issue: _Issue
    comment: PullComment

    def translate(self, _: SourceContext, /) -> list[Translated]:
        if self.issue.pull_request is None:
            return ignored("the comment is on an issue, not on a pull request")
        return self.comment.after_action(self.action, ForgeName(self.repository.name, self.issue.number))
