"""The shapes that GitHub and Gitea share, in deliveries and in their APIs. Unnamed fields are skipped."""

import re

from msgspec import Struct

from loopwarden.forges import facts
from loopwarden.forges.delivery import Context, Delivery, Found, Relabelled, decode, ignored, unused
from loopwarden.model.events import Check, CheckResult, Comment
from loopwarden.model.names import ForgeName

_RUN_PAGE = re.compile(r"/actions/runs/([0-9]{1,18})(?:/|$)")
_PULL_CHANGES = {"opened", "synchronize", "synchronized", "edited", "converted_to_draft", "ready_for_review"}
_LABEL_CHANGES = {"labeled", "unlabeled", "label_updated", "label_cleared"}
_STATES: dict[str, CheckResult] = {
    "success": "pass",
    "failure": "fail",
    "error": "fail",
    "pending": "pending",
}
_CONCLUSIONS: dict[str, CheckResult] = {
    "success": "pass",
    "failure": "fail",
    "timed_out": "fail",
    "startup_failure": "fail",
}


class User(Struct, frozen=True):
    login: str = ""
    type: str = ""

    @property
    def bot(self) -> bool:
        return (
            self.type == "Bot"
            or self.login.endswith("[bot]")
            or self.login in ("gitea-actions", "forgejo-actions")
        )


NOBODY = User()


class Repository(Struct):
    html_url: str
    full_name: str
    id: int | None = None

    @property
    def name(self) -> str:
        return facts.repository_at(self.html_url, self.full_name)


class Label(Struct):
    name: str
    id: int = 0


class Home(Struct):
    id: int | None = None
    full_name: str = ""


class Side(Struct):
    ref: str
    sha: str = ""
    label: str = ""
    repo: Home | None = None


class PullRequest(Struct):
    number: int
    head: Side
    base: Side
    user: User | None = None
    title: str = ""
    state: str = "open"
    draft: bool = False
    merged: bool | None = None
    merged_at: str | None = None
    labels: list[Label] | None = None
    html_url: str | None = None
    updated_at: str | None = None

    def as_pull(self, repository: str) -> facts.Pull:
        user = self.user or NOBODY
        return facts.Pull(
            repository=repository,
            number=self.number,
            sha=self.head.sha,
            branch=self._branch(),
            base=self.base.ref,
            author=user.login or None,
            bot=user.bot,
            title=self.title,
            labels=tuple(label.name for label in self.labels or ()),
            draft=self.draft,
            url=self.html_url,
            open=self.state == "open",
            merged=bool(self.merged or self.merged_at),
            updated=facts.moment(self.updated_at),
        )

    def _branch(self) -> str:
        ours, theirs = self.base.repo, self.head.repo
        if ours is None or (theirs is not None and theirs.id == ours.id):
            return self.head.ref
        return f"{theirs.full_name.partition('/')[0] if theirs else 'ghost'}:{self.head.ref}"


class Remark(Struct):
    """A comment on a pull request, or on a line of its diff."""

    id: int
    body: str | None = None
    user: User | None = None
    created_at: str | None = None
    path: str | None = None
    line: int | None = None

    def as_comment(self, loop: str) -> Comment:
        user = self.user or NOBODY
        # GitHub numbers the two kinds apart.
        key = f"{'inline' if self.path else 'comment'}:{self.id}"
        place = f"{self.path}:{self.line}" if self.path and self.line else self.path or ""
        return facts.commented(loop, key, user.login, user.bot, self.body or "", place)


class CommitStatus(Struct, kw_only=True):
    id: int
    context: str
    state: str = ""
    status: str = ""
    """Gitea's API has this in place of ``state``."""
    description: str | None = None
    target_url: str | None = None

    def as_check(self, repository: str, sha: str, actor: str = "") -> Check:
        result = _STATES.get(self.state or self.status, "cancelled")
        where = ForgeName(repository)
        return facts.checked(where, sha, self.context, result, run=self.id, url=self.target_url, actor=actor)


class Payload(Struct, kw_only=True):
    repository: Repository
    sender: User | None = None
    action: str = ""

    @property
    def actor(self) -> str:
        return (self.sender or NOBODY).login


class StatusPayload(CommitStatus, kw_only=True):
    sha: str
    repository: Repository
    sender: User | None = None


class _Push(Payload, kw_only=True):
    ref: str
    before: str = ""
    after: str


class _Changes(Struct):
    added_labels: list[Label] | None = None
    removed_labels: list[Label] | None = None


class _PullPayload(Payload, kw_only=True):
    pull_request: PullRequest
    before: str | None = None
    label: Label | None = None
    changes: _Changes | None = None


class _Issue(Struct):
    number: int
    pull_request: dict[str, object] | None = None


class _CommentPayload(Payload, kw_only=True):
    issue: _Issue
    comment: Remark


def result_of(status: str, conclusion: str | None) -> CheckResult:
    if conclusion is None and status != "completed":
        return "pending"
    return _CONCLUSIONS.get(conclusion or "", "cancelled")


def run_in(url: str | None) -> int | None:
    """The Actions run that this is a page of."""
    return int(page[1]) if (page := _RUN_PAGE.search(url or "")) else None


def attempt_of(number: int, attempt: int) -> int:
    """One rising number, for a job or a run that keeps its id when it is run again."""
    return number * 1000 + min(attempt, 999)


def push(delivery: Delivery, _: Context) -> list[Found]:
    body = decode(delivery.payload, _Push)
    return facts.pushed(body.repository.name, body.ref, body.before, body.after, body.actor)


def pull_request(delivery: Delivery, context: Context) -> list[Found]:
    body = decode(delivery.payload, _PullPayload)
    pull = body.pull_request.as_pull(body.repository.name)
    if body.action == "closed":
        return [pull.closing(body.actor)]
    if body.action == "reopened":
        return [pull.reopening(body.actor), pull.head(body.actor)]
    if body.action in _LABEL_CHANGES:
        changes = body.changes or _Changes()
        labels = [body.label, *(changes.added_labels or ()), *(changes.removed_labels or ())]
        names = [label.name for label in labels if label]
        unnamed = [Relabelled(pull.loop)] if context.own_labels and not names else []
        return [*unnamed, *pull.changed(body.actor, names, context)]
    if body.action in _PULL_CHANGES:
        return pull.changed(body.actor, (), context, body.before)
    return unused("pull_request", body.action)


def issue_comment(delivery: Delivery, _: Context) -> list[Found]:
    body = decode(delivery.payload, _CommentPayload)
    if body.issue.pull_request is None:
        return ignored("the comment is on an issue, not on a pull request")
    return remark(str(ForgeName(body.repository.name, body.issue.number)), body.action, body.comment)


def remark(loop: str, action: str, comment: Remark) -> list[Found]:
    if action != "created":
        return facts.comment_changed(loop, comment.body or "", action)
    return [comment.as_comment(loop)]
