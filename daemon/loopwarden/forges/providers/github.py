"""The provider for GitHub and GitHub Enterprise Server, with one class for each kind of webhook."""

import re

from msgspec import Struct

from loopwarden.forges.delivery import Delivery, has_github_signature, parse_payload, without_fields
from loopwarden.forges.providers import Provider, github_like
from loopwarden.forges.providers.github_api import ACTIONS, App, CheckRun, GitHubApi, Job, LinkedPull, Run
from loopwarden.forges.providers.github_like import Payload, Pull, Repository
from loopwarden.forges.translation import (
    SourceContext,
    Translated,
    WebhookPayload,
    amended,
    check_event,
    comment_event,
    epoch_seconds,
    ignored,
    unused,
)
from loopwarden.model.events import Check, Commit
from loopwarden.model.names import ForgeName

HEADERS = ("x-github-event", "x-github-delivery")
QUEUE_BRANCH = re.compile(r"gh-readonly-queue/.+/pr-([0-9]{1,18})-[0-9a-f]+$")


def verify(delivery: Delivery, key: bytes, _arrived: float) -> bool:
    return has_github_signature(delivery, key)


def scrub(delivery: Delivery) -> bytes:
    """These two events carry the webhook's own settings, and its URL may hold a password."""
    if delivery.headers.get("x-github-event") in ("ping", "meta"):
        return without_fields(delivery.payload, "config")
    return delivery.body


def translate(delivery: Delivery, context: SourceContext) -> list[Translated]:
    kind = delivery.headers.get("x-github-event", "")
    if kind not in _PAYLOADS:
        return unused(kind)
    return parse_payload(delivery.payload, _PAYLOADS[kind]).translate(context)


class _CheckRunPayload(Payload, kw_only=True):
    check_run: CheckRun

    def translate(self, _: SourceContext, /) -> list[Translated]:
        if self.action not in ("created", "completed"):
            return unused("check_run", self.action)
        run = self.check_run
        branch = run.check_suite.head_branch if run.check_suite else None
        loops = _loops(self.repository, run.pull_requests, branch)
        checks = [run.as_check(where, self.actor) for where in loops]
        return [*checks, *_merge_queue_feedback(checks[0], self.repository, branch)]


class _JobPayload(Payload, kw_only=True):
    workflow_job: Job

    def translate(self, _: SourceContext, /) -> list[Translated]:
        # The payload does not say whether the branch is a fork's, so the check is routed by its commit.
        check = self.workflow_job.as_check(ForgeName(self.repository.name), self.actor)
        return [check, *_merge_queue_feedback(check, self.repository, self.workflow_job.head_branch)]


class _RunPayload(Payload, kw_only=True):
    workflow_run: Run
    workflow: github_like.Workflow | None = None

    def translate(self, _: SourceContext, /) -> list[Translated]:
        run = self.workflow_run
        from_fork = run.head_repository is None or run.head_repository.id != self.repository.id
        run.name = run.name or (self.workflow.name if self.workflow else None)
        loops = _loops(self.repository, run.pull_requests, None if from_fork else run.head_branch)
        return [run.as_check(where, self.actor) for where in loops]


class _CheckSuite(Struct):
    head_sha: str
    app: App
    conclusion: str | None = None
    head_branch: str | None = None
    updated_at: str | None = None
    pull_requests: list[LinkedPull] | None = None


class _CheckSuitePayload(Payload, kw_only=True):
    check_suite: _CheckSuite

    def translate(self, _: SourceContext, /) -> list[Translated]:
        suite = self.check_suite
        # GitHub requests a suite from every installed app, and most of them never answer.
        if self.action != "completed":
            return unused("check_suite", self.action)
        if suite.app.slug == ACTIONS:
            return ignored("an Actions check suite only repeats its workflow run")
        result, run = github_like.result_of(suite.conclusion), epoch_seconds(suite.updated_at)
        checks = [
            check_event(
                where, suite.head_sha, suite.app.name, result, run=run, summary=True, actor=self.actor
            )
            for where in _loops(self.repository, suite.pull_requests, suite.head_branch)
        ]
        blocked = suite.conclusion == github_like.NEEDS_APPROVAL
        return [amended(check, blocked=True) if blocked else check for check in checks]


class _MergeGroup(Struct):
    head_sha: str
    head_ref: str


class _MergeGroupPayload(Payload, kw_only=True):
    merge_group: _MergeGroup

    def translate(self, _: SourceContext, /) -> list[Translated]:
        if self.action != "checks_requested":
            return unused("merge_group", self.action)
        branch, sha = self.merge_group.head_ref.removeprefix("refs/heads/"), self.merge_group.head_sha
        loop = str(ForgeName(self.repository.name, branch=branch))
        return [Commit(loop=loop, id=f"queued:{sha}", actor=self.actor, sha=sha, branch=branch)]


class _ReviewPayload(Payload, kw_only=True):
    pull_request: Pull
    review: github_like.PullReview

    def translate(self, _: SourceContext, /) -> list[Translated]:
        if self.action != "submitted":
            return unused("pull_request_review", self.action)
        pull = self.pull_request.as_pull(self.repository.name)
        return github_like.review_or_ignored(self.review.as_event(pull, self.review.state.lower()))


class _ReviewCommentPayload(Payload, kw_only=True):
    pull_request: Pull
    comment: github_like.PullComment

    def translate(self, _: SourceContext, /) -> list[Translated]:
        where = ForgeName(self.repository.name, self.pull_request.number)
        return self.comment.after_action(self.action, where)


def _loops(repository: Repository, pulls: list[LinkedPull] | None, branch: str | None) -> list[ForgeName]:
    """Returns the pull requests that a result belongs to, or else its branch.

    GitHub also lists the pull requests of other repositories that were opened from this branch.
    """
    own = [pull for pull in pulls or () if pull.base.repo and pull.base.repo.id == repository.id]
    name = repository.name
    return [ForgeName(name, pull.number) for pull in own] or [ForgeName(name, branch=branch)]


def _merge_queue_feedback(check: Check, repository: Repository, branch: str | None) -> list[Translated]:
    """A failure in the merge queue is no iteration, so it reaches the pull request's agent as a comment."""
    if check.result != "fail" or not (queued := QUEUE_BRANCH.match(branch or "")):
        return []
    text = f"{check.name} failed in the merge queue, on top of the base branch: {check.url or check.sha}"
    loop = str(ForgeName(repository.name, int(queued[1])))
    return [comment_event(loop, f"queue:{check.id}", "merge queue", False, text)]


_PAYLOADS: dict[str, type[WebhookPayload]] = {
    "check_run": _CheckRunPayload,
    "check_suite": _CheckSuitePayload,
    "issue_comment": github_like.CommentPayload,
    "merge_group": _MergeGroupPayload,
    "pull_request": github_like.PullPayload,
    "pull_request_review": _ReviewPayload,
    "pull_request_review_comment": _ReviewCommentPayload,
    "push": github_like.PushPayload,
    "status": github_like.StatusPayload,
    "workflow_job": _JobPayload,
    "workflow_run": _RunPayload,
}

PROVIDER = Provider(
    HEADERS, verify, scrub, translate, GitHubApi, owner_is_login=True, identify=github_like.identify
)
